// The wgrad that reads planes where they lie: the host's side.
#pragma once

#include "common/sdk/compute.hpp"
#include "conv/lowering/geometry.hpp"

namespace kreg {

void offer_planes(const ConvProblem& problem, const kreg_device& device, Offers& offers);
// Null if the candidate is of another form.
std::unique_ptr<Plan> plan_planes(const ConvProblem& problem, const kreg_device& device,
                                  const kreg_candidate& candidate);

}  // namespace kreg
