// The three kinds of kernel. `plan` gives null for a candidate of another kind.
#pragma once

#include "common/sdk/compute.hpp"
#include "dwconv/host/geometry.hpp"

namespace kreg::dwconv {

void offer_planes(const DepthwiseShape& geometry, const kreg_device& device, Offers& offers);
void offer_sliding(const DepthwiseShape& geometry, const kreg_device& device, Offers& offers);
void offer_general(const DepthwiseShape& geometry, const kreg_device& device, Offers& offers);

std::unique_ptr<Plan> plan_planes(const DepthwiseShape& geometry, const kreg_device& device,
                                  const kreg_candidate& candidate);
std::unique_ptr<Plan> plan_sliding(const DepthwiseShape& geometry, const kreg_device& device,
                                   const kreg_candidate& candidate);
std::unique_ptr<Plan> plan_general(const DepthwiseShape& geometry, const kreg_device& device,
                                   const kreg_candidate& candidate);

// A variant in words; empty for a candidate of another kind.
std::string describe_planes(const kreg_candidate& candidate);
std::string describe_sliding(const kreg_candidate& candidate);

}  // namespace kreg::dwconv
