#pragma once

#include <cstdint>
#include <span>

namespace kreg::core {

struct Axis {
  int64_t count;
  int64_t stride;
};

// Whether two elements of a strided array may share an offset. The answer is exact, but for strides so entangled that
// a bounded search cannot clear them. The array's extent must be under 2^62. Reorders `axes`.
bool may_coincide(std::span<Axis> axes);

}  // namespace kreg::core
