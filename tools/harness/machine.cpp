#include "harness/machine.hpp"

#include <algorithm>
#include <kreg/kreg.hpp>
#include <new>
#include <string>

#include "harness/stopwatch.hpp"

namespace kreg::harness {
namespace {

class CpuMachine final : public Machine {
 public:
  Memory allocate(Side /*side*/, size_t bytes) override {
    static constexpr std::align_val_t alignment{allocation_alignment};
    void* memory = ::operator new(bytes, alignment, std::nothrow);
    if (memory == nullptr) throw Error(KREG_OUT_OF_MEMORY, "cannot allocate " + std::to_string(bytes) + " bytes");
    return {static_cast<std::byte*>(memory), [](std::byte* held) { ::operator delete(held, alignment); }};
  }
  [[nodiscard]] void* stream() const override { return nullptr; }

  void copy(std::byte* to, const std::byte* from, size_t bytes) override { std::copy_n(from, bytes, to); }
  void fill(std::byte* to, std::byte value, size_t bytes) override { std::fill_n(to, bytes, value); }
  void synchronize() override {}

  Work record(const Work& work) override { return work; }
  Work foreign_kernel() override { return {}; }
  Work cache_flush(size_t /*bytes*/) override {
    return [] {};
  }

  std::vector<double> time(std::span<const Work> items) override {
    std::vector<double> times;
    for (const Work& item : items) {
      const Stopwatch stopwatch;
      item();
      times.push_back(stopwatch.us());
    }
    return times;
  }
};

}  // namespace

std::unique_ptr<Machine> Machine::open(const kreg_device& device) {
  if (device.kind == KREG_DEVICE_CPU) return std::make_unique<CpuMachine>();
  if (device.ordinal < 0) {
    throw Error(KREG_INVALID, "sm_" + std::to_string(device.arch) +
                                  " only describes a device, so nothing can run on it: name cpu or cuda[:N]");
  }
  return open_cuda_machine(device.ordinal);
}

}  // namespace kreg::harness
