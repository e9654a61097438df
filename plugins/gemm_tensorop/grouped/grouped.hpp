// Grouped, gated and block-scaled products: the host's side.
#pragma once

#include "common/sdk/compute.hpp"

#define KREG_KEYS_GROUPED " ragged=none,m,k a_rows gate=none,halves,pairs scale_type=none,f32 group_size group_columns "

namespace kreg {

constexpr bool needs_grouped_kernel(const kreg_problem& problem) {
  return problem.ragged != KREG_RAGGED_NONE || problem.gate != KREG_GATE_NONE || problem.scale_type != KREG_TYPE_NONE;
}

void offer_grouped(const kreg_problem& problem, const kreg_device& device, Offers& offers);

std::unique_ptr<Plan> plan_grouped(const kreg_problem& problem, const kreg_device& device,
                                   const kreg_candidate& candidate);

}  // namespace kreg
