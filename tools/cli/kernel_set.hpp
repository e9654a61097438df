// The file that `kreg trim` writes and -Dkernel_set reads. It is also a workload.
#pragma once

#include <map>
#include <set>

#include "cli/selection.hpp"

namespace kreg::cli {

using KernelNames = std::set<std::string>;

struct KernelSet {
  struct Kernels {
    KernelNames chosen;
    KernelNames any_shape;  // some may be chosen too
  };

  std::map<int, Kernels> by_arch;
};

// Those that it has a list for. None if `path` names a plain workload, a set of one list for all, or no file.
std::set<int> archs_of_kernel_set(const std::string& path);

void write_kernel_set(const std::string& path, const KernelSet& set, const std::vector<Item>& items);

}  // namespace kreg::cli
