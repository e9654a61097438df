// Memory, a queue of work and a clock, the same on the CPU and on a GPU.
#pragma once

#include <kreg/kreg.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <stdexcept>
#include <vector>

namespace kreg::harness {

// A kernel has faulted. Nothing more can run on that GPU in this process.
class DeviceFault : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

enum class Side { device, host };  // host memory is pinned where there is a GPU

using Memory = std::shared_ptr<std::byte>;
using Work = std::function<void()>;  // enqueues on the machine's stream

class Machine {
 public:
  static constexpr size_t allocation_alignment = 256;

  // On a GPU, makes its primary context current on this thread, which must be the only one to use the machine.
  static std::unique_ptr<Machine> open(const kreg_device& device);

  Machine() = default;
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;
  virtual ~Machine() = default;

  [[nodiscard]] virtual Memory allocate(Side side, size_t bytes) = 0;
  [[nodiscard]] virtual void* stream() const = 0;

  // Both enqueue. A copy may go between any two sides; a fill is for device memory.
  virtual void copy(std::byte* to, const std::byte* from, size_t bytes) = 0;
  virtual void fill(std::byte* to, std::byte value, size_t bytes) = 0;
  virtual void synchronize() = 0;

  // On a GPU, captures `work` in a graph and returns its launch. The CPU has no graphs, and returns `work`.
  [[nodiscard]] virtual Work record(const Work& work) = 0;
  // On a GPU, the launch of a tiny kernel that overlaps neither of its neighbours, as a framework's elementwise kernels
  // do not. Empty on the CPU, where calls never overlap.
  [[nodiscard]] virtual Work foreign_kernel() = 0;
  // On a GPU, the launch of a kernel that reads `bytes` of its own, and so leaves a cache cold and clean.
  [[nodiscard]] virtual Work cache_flush(size_t bytes) = 0;
  // Runs the items back to back, and returns the microseconds of each.
  virtual std::vector<double> time(std::span<const Work> items) = 0;
};

std::unique_ptr<Machine> open_cuda_machine(int ordinal);

}  // namespace kreg::harness
