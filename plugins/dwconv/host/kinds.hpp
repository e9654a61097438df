// The kinds of kernel.
#pragma once

#include <array>

#include "common/sdk/compute.hpp"
#include "dwconv/host/geometry.hpp"

namespace kreg::dwconv {

using OfferKind = void(const DepthwiseShape& geometry, const kreg_device& device, Offers& offers);
// Null for a candidate of another kind.
using PlanKind = std::unique_ptr<Plan>(const DepthwiseShape& geometry, const kreg_device& device,
                                       const kreg_candidate& candidate);
// The variant in words; empty for a candidate of another kind.
using DescribeKind = std::string(const kreg_candidate& candidate);

OfferKind offer_planes, offer_sliding, offer_direct, offer_lines, offer_sequences, offer_general;
PlanKind plan_planes, plan_sliding, plan_direct, plan_lines, plan_sequences, plan_general;
DescribeKind describe_planes, describe_sliding, describe_direct, describe_lines, describe_sequences, describe_general;

struct Kind {
  OfferKind* offer;
  PlanKind* plan;
  DescribeKind* describe;
};

inline constexpr std::array kinds{
    Kind{offer_planes, plan_planes, describe_planes},          Kind{offer_sliding, plan_sliding, describe_sliding},
    Kind{offer_direct, plan_direct, describe_direct},          Kind{offer_lines, plan_lines, describe_lines},
    Kind{offer_sequences, plan_sequences, describe_sequences}, Kind{offer_general, plan_general, describe_general},
};

}  // namespace kreg::dwconv
