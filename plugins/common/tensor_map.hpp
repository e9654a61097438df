#pragma once

#include <cstdint>

namespace kreg {

// The storage of a CUtensorMap, so that device code and portable host code need no cuda.h.
struct alignas(64) TensorMap {
  uint64_t opaque[16];
};

}  // namespace kreg
