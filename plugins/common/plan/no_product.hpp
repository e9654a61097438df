// With alpha = 0 or an empty sum, the inputs are not read and the epilogue alone makes the output.
#pragma once

#include "common/plan/output.hpp"
#include "common/sdk/compute.hpp"

namespace kreg {

void offer_no_product(const kreg_problem& problem, const OutputShape& shape, const kreg_device& device, Offers& offers);
std::unique_ptr<Plan> plan_no_product(const kreg_problem& problem, const OutputShape& shape, const kreg_device& device);

}  // namespace kreg
