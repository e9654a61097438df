#pragma once

#include "cpu/kernels/special_job.hpp"
#include "cpu/plan/schedule.hpp"

namespace kreg::cpu {

// Whether it has quantised weights, block scales, a gate or experts, or is a gemm of fp8, which no other kernel reads.
bool is_special(const kreg_problem& problem);

Schedule<SpecialJob> schedule_special(const kreg_problem& problem, const SpecialConfig& config,
                                      const Processor& processor);

}  // namespace kreg::cpu
