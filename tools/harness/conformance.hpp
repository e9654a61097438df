// The checks that every kernel of every plugin must pass.
#pragma once

#include "harness/checker.hpp"

namespace kreg::harness {

enum class Thoroughness {
  full,
  quick,  // one small problem
};

struct Breach {
  std::string problem;  // its words; empty if the kernel as a whole is at fault
  KernelName name;
  std::string what;
};

struct Conformance {
  size_t served = 0;
  size_t declined = 0;
  std::vector<Breach> breaches;
  std::string under_way;  // the latest problem
};

// The built kernels that can run on the device, helpers aside. An empty `plugin` means all that serve unasked,
// `reference` excepted; `kernels` is a glob.
std::vector<KernelInfo> kernels_to_check(const Registry& registry, const Device& device, const std::string& plugin = {},
                                         const std::string& kernels = "*");

// Checks every variant of the kernel on its edge cases. `result` is kept up to date, so that it can still be
// reported after a fault or a hang.
void check_kernel(Rig& rig, Checker& checker, const KernelInfo& kernel, Thoroughness thoroughness, Conformance& result);

}  // namespace kreg::harness
