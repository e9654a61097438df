// The kernel table that gen writes for each plugin from its rows in configs/plugins.
#pragma once

#include <kreg/plugin.h>

#include <span>

namespace kreg {

// Machine code also runs on later GPUs of its major version, but never to or from a Tegra.
constexpr bool machine_code_runs(int code_arch, int gpu_arch) {
  const auto is_tegra = [](int arch) { return arch == 87 || arch == 88 || arch == 101 || arch == 110; };
  if (is_tegra(code_arch) || is_tegra(gpu_arch)) return code_arch == gpu_arch;
  return code_arch / 10 == gpu_arch / 10 && code_arch <= gpu_arch;
}

// Kernels that are compiled and loaded together.
struct Shard {
  const unsigned char* archive;  // the plugin's
  std::span<const int> machine_archs;
  int ptx_arch;   // the oldest that it holds PTX for; 0: none
  int index = 0;  // among the archive's shards
};

struct Kernel {
  kreg_kernel_info info;
  const Shard* shard;  // null if this build holds no code for it

  // Whether the row is meant for the device, built or not.
  [[nodiscard]] constexpr bool serves(const kreg_device& device) const {
    return device.kind == info.device_kind && device.arch >= info.min_arch &&
           (info.max_arch == 0 || device.arch <= info.max_arch);
  }

  // PTX runs on any later GPU.
  [[nodiscard]] constexpr bool built_for(const kreg_device& device) const {
    if (shard == nullptr) return false;
    for (const int arch : shard->machine_archs) {
      if (machine_code_runs(arch, device.arch)) return true;
    }
    return shard->ptx_arch != 0 && shard->ptx_arch <= device.arch;
  }
};

// A kernel with the value of its template argument, so that host and device derive their figures from one config.
template <class Config>
struct Row {
  const Kernel* kernel;
  Config config;
};

template <class Config>
using Rows = std::span<const Row<Config>>;

extern const std::span<const Kernel> all_kernels;

inline const kreg_kernel_info* generated_kernel_at(size_t index) {
  return index < all_kernels.size() ? &all_kernels[index].info : nullptr;
}

// The row that a candidate names, or null if it is of another form.
template <class Config>
const Row<Config>* find_row(Rows<Config> rows, const kreg_candidate& candidate) {
  for (const Row<Config>& row : rows) {
    if (row.kernel->info.name == candidate.kernel) return &row;
  }
  return nullptr;
}

}  // namespace kreg
