// Where to put Infs and NaNs among a problem's inputs, so that a kernel which spreads or loses one shows it.
#pragma once

#include "harness/tensor.hpp"

namespace kreg::harness {

struct Plant {
  kreg_operand operand;
  size_t slot;
  uint64_t code;
};

// The plants of one run.
using Planting = std::vector<Plant>;

// One planting, or two where `a` and `b` together would leave few outputs finite. None if every input is an integer,
// or if the problem is so large that computing its sums again term by term would take long. `problem` is resolved.
std::vector<Planting> plantings(const Problem& problem);

}  // namespace kreg::harness
