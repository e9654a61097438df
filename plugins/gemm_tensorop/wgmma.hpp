// GEMM on Hopper: the host's side.
#pragma once

#include "common/plan/gemm/product.hpp"
#include "common/sdk/compute.hpp"
#include "gemm_tensorop/rows.hpp"

namespace kreg {

void offer_wgmma(const kreg_problem& problem, const Product& product, const kreg_device& device, Offers& offers);

std::unique_ptr<Plan> plan_wgmma(const kreg_problem& problem, const Product& product, const kreg_device& device,
                                 const Row<WgmmaConfig>& row, const kreg_candidate& candidate);

}  // namespace kreg
