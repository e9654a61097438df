// The problems on which a kernel is most likely to be wrong, derived from what it serves and from its tile.
#pragma once

#include <kreg/kreg.hpp>
#include <string>
#include <vector>

#include "harness/checker.hpp"

namespace kreg::harness {

struct EdgeCase {
  std::string words;
  // Of a case that bundles features: a problem for each, lest one that the kernel lacks hide those that it claims.
  std::vector<std::string> one_feature_each;
  Scrutiny scrutiny = Scrutiny::close;
};

// The small but telling ones come first. Some may be invalid, as a bias is with a complex type, and the kernel may
// decline others.
std::vector<EdgeCase> edge_cases(const kreg_kernel_info& kernel, const kreg_device& device);

}  // namespace kreg::harness
