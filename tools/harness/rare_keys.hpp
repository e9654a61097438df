// The keys and values that do not depend on a kernel's tile, packed into few problems of one small shape.
#pragma once

#include <kreg/kreg.hpp>
#include <string>
#include <vector>

namespace kreg::harness {

// A feature is the words of one key, with any other that it needs.
using Features = std::vector<std::string>;

// The features of each problem. `shape` is resolved and packed. A convolution's has channels for every blocked layout.
std::vector<Features> rare_keys(const Problem& shape);

}  // namespace kreg::harness
