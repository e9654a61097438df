// The inputs as the kernels load them. The codes are always read where they lie. The others go through the workspace if
// their lines are not whole, aligned units of 16 bytes.
#pragma once

#include "common/plan/steps.hpp"
#include "gemm_quantized/params.hpp"

namespace kreg {

// Batches of lines. Strides count elements, and a `batch_stride` of 0 broadcasts.
struct InputLines {
  kreg_type type = KREG_TYPE_NONE;
  int64_t length = 0, lines = 0, batches = 1;
  int64_t stride = 0, batch_stride = 0;
};

struct QuantizedInputs {
  int64_t depth;  // 0 also if alpha is: the inputs are then not read
  Format format;  // but for the zero, which a run may change
  InputLines tokens, codes, scales, offsets;

  // Adds the steps that copy them. Throws std::length_error if one is too large for that.
  QuantizedInputs(const kreg_problem& problem, const kreg_device& device, Steps& steps);
};

}  // namespace kreg
