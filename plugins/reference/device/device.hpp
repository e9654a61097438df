#pragma once

#include "common/sdk/compute.hpp"

namespace kreg::reference {

// A candidate's variant is its number of slices.
void offer_on_device(const kreg_problem& problem, const kreg_device& device, Offers& offers);
std::unique_ptr<Plan> plan_on_device(const kreg_problem& problem, const kreg_device& device,
                                     const kreg_candidate& candidate);

}  // namespace kreg::reference
