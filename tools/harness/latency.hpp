// What a host pays on its own side of the bus.
#pragma once

#include <functional>

#include <vector>

#include "harness/contender.hpp"

namespace kreg::harness {

struct Latency {
  KernelName name;
  // From a live context to the first finished result, opening the registry included.
  double first_ms = 0;
  double first_resident_mb = 0;
  // Medians of host time.
  double run_us = 0;
  double plan_us = 0;  // of a shape not seen before; NaN if the problem has no valid neighbours
};

// Meaningful only in a process that has opened no registry yet.
Latency measure_latency(const Problem& problem, const Device& device, const std::function<Registry()>& open_registry);

}  // namespace kreg::harness
