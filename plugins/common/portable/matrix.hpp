#pragma once

#include "common/types.hpp"
#include "common/view.hpp"

namespace kreg {

// A batch of plain matrices, as MatrixReader takes it: `rows` by `depth`, with strides in real numbers, or for b1
// in bytes. Those within a matrix have 32 bits, which makes a unit's address one instruction.
struct StridedMatrix {
  const void* data = nullptr;
  int64_t outer_stride = 0, inner_stride = 0, imaginary_offset = 0;
  uint32_t row_stride = 0, depth_stride = 0;
  int rows = 0, depth = 0;
  kreg_type type = KREG_TYPE_NONE;
  bool conjugate = false;
};

struct MatrixPair {
  StridedMatrix a, b;
};

}  // namespace kreg
