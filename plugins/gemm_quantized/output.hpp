// Which of the kernels and the finish helper applies the epilogue, and what the kernels are told of it.
#pragma once

#include "common/plan/output.hpp"
#include "gemm_quantized/params.hpp"

namespace kreg {

// One of the two always holds.
bool kernel_finishes(const kreg_problem& problem);
bool helper_can_finish(const kreg_problem& problem);

QuantizedOutput finished_output(const kreg_problem& problem, const kreg_operands& operands);
// The bare sums, where the helper looks for them.
QuantizedOutput partial_output(const kreg_problem& problem, const OutputShape& shape, const Partials& partials);

}  // namespace kreg
