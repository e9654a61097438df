// GEMM on the narrow kernels: the host's side.
#pragma once

#include "common/plan/gemm/product.hpp"
#include "common/sdk/compute.hpp"
#include "gemm_tensorop/narrow_params.hpp"

namespace kreg {

void offer_narrow(const kreg_problem& problem, const Product& product, const kreg_device& device, Offers& offers);

std::unique_ptr<Plan> plan_narrow(const Row<NarrowConfig>& row, const kreg_problem& problem, const Product& product,
                                  const kreg_device& device, int64_t variant);

}  // namespace kreg
