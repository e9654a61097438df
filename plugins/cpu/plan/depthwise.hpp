// Cuts a depthwise convolution into tasks.
#pragma once

#include "cpu/plan/schedule.hpp"

namespace kreg::cpu {

// The packed kernels serve any other dwconv, as a grouped conv.
bool suits_depthwise(const kreg_problem& dwconv);

// Whether the direct kernel serves it too.
bool can_go_direct(const kreg_problem& dwconv);

Schedule<DepthwiseJob> schedule_depthwise(const kreg_problem& dwconv, const DepthwiseConfig& config,
                                          const Processor& processor);

}  // namespace kreg::cpu
