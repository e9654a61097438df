// The rows of a form whose kernels run on the CPU.
#pragma once

#include "common/sdk/table.hpp"

namespace kreg {

template <class Config>
struct HostRow {
  const Kernel* kernel;
  Config config;
  void (*run)(const typename Config::Params&) = nullptr;  // null if this build holds no code for it
};

template <class Config>
using HostRows = std::span<const HostRow<Config>>;

}  // namespace kreg
