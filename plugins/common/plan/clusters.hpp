// A cluster's blocks must run at once within one GPC. How many SMs those have differs between cards of one model, and
// in a partition such as MIG or a green context. Estimates go by a typical card, and the driver has the last word.
#pragma once

#include <array>
#include <functional>

#include "common/plan/variant.hpp"
#include "common/sdk/compute.hpp"
#include "common/sdk/table.hpp"

namespace kreg {

inline constexpr int max_cluster = 8;

// Larger clusters leave more SMs idle. These are a typical H100's counts.
inline int sms_for_clusters(const kreg_device& device, int cluster) {
  constexpr std::array<int, max_cluster + 1> usable_of_132{0, 132, 132, 117, 120, 110, 102, 105, 120};
  return device.processors * usable_of_132.at(cluster) / 132;
}

using VariantPlanner = std::function<std::unique_ptr<Plan>(const Variant&)>;

// Plans a candidate of a tiled kernel. Unless its variant is pinned, it is refused if its clusters do not all fit the
// current context at once. On a stream whose partition cannot hold even one, the plan runs with clusters of two.
std::unique_ptr<Plan> plan_within_clusters(const kreg_problem& problem, const kreg_device& device, const Kernel& kernel,
                                           const kreg_candidate& candidate, const VariantPlanner& plan_variant);

}  // namespace kreg
