// Which kernel serves a call, and in how many lanes.
#pragma once

#include "collectives/rows.hpp"
#include "common/exchange/window.hpp"
#include "common/sdk/compute.hpp"

namespace kreg::collectives {

// It may have been trimmed.
const Kernel& kernel_for(kreg_op op, kreg_reduction reduction, kreg_type type);

// Lanes wait for each other, so all those on one GPU must be resident at once: each gets an SM.
// `sms_per_rank` is the least, over the GPUs, of the SMs divided by the ranks on it.
WindowShape geometry_for(int ranks, int sms_per_rank);

// Estimates for ranks that all share the device.
void offer_kernel(const kreg_problem& problem, const kreg_device& device, Offers& offers);

}  // namespace kreg::collectives
