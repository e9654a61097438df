// The problems on which a kernel is most likely to be wrong, derived from what it serves and from its tile.
#pragma once

#include <kreg/kreg.hpp>
#include <string>
#include <vector>

namespace kreg::harness {

// Each is one problem's words. The small but telling ones come first. Some may be invalid, as a bias is with a
// complex type, and the kernel may decline others.
std::vector<std::string> edge_cases(const kreg_kernel_info& kernel, const kreg_device& device);

}  // namespace kreg::harness
