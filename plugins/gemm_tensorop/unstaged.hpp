// GEMM on the unstaged kernels: the host's side.
#pragma once

#include "common/plan/gemm/product.hpp"
#include "common/sdk/compute.hpp"
#include "gemm_tensorop/unstaged_config.hpp"

namespace kreg {

void offer_unstaged(const kreg_problem& problem, const Product& product, const kreg_device& device, Offers& offers);

std::unique_ptr<Plan> plan_unstaged(const Row<UnstagedConfig>& row, const kreg_problem& problem, const Product& product,
                                    const kreg_device& device);

}  // namespace kreg
