#pragma once

#include "common/sdk/compute.hpp"
#include "gemm_quantized/rows.hpp"

namespace kreg {

void offer_quantized(const kreg_problem& problem, const kreg_device& device, Offers& offers);
std::unique_ptr<Plan> plan_quantized(const kreg_problem& problem, const kreg_device& device,
                                     const kreg_candidate& candidate);

}  // namespace kreg
