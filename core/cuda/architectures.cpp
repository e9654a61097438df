#include "cuda/architectures.hpp"

#include <algorithm>
#include <array>
#include <cstdio>

#include "src/support/error.hpp"

namespace kreg::core::cuda {
namespace {

struct Model {
  int arch;
  const char* name;
  int processors;
  int shared_kib_per_block;
  int shared_kib_per_processor;
  int threads_per_processor;
  int clock_mhz;
  int l2_mib;
  int memory_gb_per_s;
};

// Oldest first.
constexpr std::array<Model, 11> models{{
    {75, "T4", 40, 64, 64, 1024, 1590, 4, 320},
    {80, "A100 SXM", 108, 163, 164, 2048, 1410, 40, 2039},
    {86, "RTX 3090", 82, 99, 100, 1536, 1695, 6, 936},
    {87, "Jetson AGX Orin", 16, 163, 164, 1536, 1300, 4, 205},
    {89, "RTX 4090", 128, 99, 100, 1536, 2520, 72, 1008},
    {90, "H100 SXM", 132, 227, 228, 2048, 1980, 50, 3352},
    {100, "B200", 148, 227, 228, 2048, 1965, 126, 7672},
    {103, "B300", 148, 227, 228, 2048, 2032, 126, 7672},
    {110, "Jetson AGX Thor", 20, 227, 228, 1536, 1575, 32, 273},
    {120, "RTX 5090", 170, 99, 100, 1536, 2407, 96, 1792},
    {121, "GB10", 48, 99, 100, 1536, 2418, 24, 273},
}};

kreg_device figures_of(const Model& model) {
  return {.kind = KREG_DEVICE_CUDA,
          .ordinal = -1,
          .arch = model.arch,
          .processors = model.processors,
          .shared_bytes_per_block = model.shared_kib_per_block << 10,
          .shared_bytes_per_processor = model.shared_kib_per_processor << 10,
          .threads_per_processor = model.threads_per_processor,
          .clock_mhz = model.clock_mhz,
          .l2_bytes = int64_t{model.l2_mib} << 20,
          .memory_bytes_per_us = int64_t{model.memory_gb_per_s} * 1000};
}

const Model& nearest_model(int arch) {
  return *std::find_if(models.rbegin(), models.rend() - 1, [&](const Model& model) { return model.arch <= arch; });
}

}  // namespace

kreg_device describe_architecture(std::string_view name) {
  std::vector<std::string> known;
  for (const Model& model : models) {
    known.push_back(concat("sm_", model.arch));
    if (name != known.back() && name != known.back() + "a") continue;
    kreg_device device = figures_of(model);
    std::snprintf(device.name, sizeof device.name, "sm_%d (%s)", model.arch, model.name);
    return device;
  }
  fail(KREG_INVALID, "device: expected one of ", join(known, ", "), ", not \"", name, "\"");
}

void fill_unknown_figures(kreg_device& gpu) {
  const kreg_device typical = figures_of(nearest_model(gpu.arch));
  for (const auto figure :
       {&kreg_device::shared_bytes_per_processor, &kreg_device::threads_per_processor, &kreg_device::clock_mhz}) {
    if (gpu.*figure <= 0) gpu.*figure = typical.*figure;
  }
  if (gpu.shared_bytes_per_block <= 0) {
    gpu.shared_bytes_per_block = std::min(typical.shared_bytes_per_block, gpu.shared_bytes_per_processor);
  }
  // A smaller chip, or a slice of one, has a share of these.
  for (const auto figure : {&kreg_device::l2_bytes, &kreg_device::memory_bytes_per_us}) {
    if (gpu.*figure <= 0) gpu.*figure = typical.*figure * gpu.processors / typical.processors;
  }
}

}  // namespace kreg::core::cuda
