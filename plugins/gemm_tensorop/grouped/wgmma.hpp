// Grouped, gated and block-scaled products on Hopper: the host's side.
#pragma once

#include "common/sdk/compute.hpp"
#include "gemm_tensorop/grouped/params.hpp"

namespace kreg {

void offer_grouped_wgmma(const kreg_problem& problem, const kreg_device& device, Offers& offers);

std::unique_ptr<Plan> plan_grouped_wgmma(const Row<WgmmaConfig>& row, const kreg_problem& problem,
                                         const kreg_device& device, const kreg_candidate& candidate);

}  // namespace kreg
