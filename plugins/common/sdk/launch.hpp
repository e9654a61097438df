#pragma once

#include <cstdint>

#include "common/sdk/table.hpp"

struct CUkern_st;

namespace kreg {

// Grids have one axis: only that one reaches past 65535.
struct LaunchShape {
  int64_t blocks = 0;
  int threads = 0;
  int shared_bytes = 0;
  int cluster = 1;
  // On sm_90 and later, may start before the previous kernel ends. Such a kernel calls wait_for_prior_grid() in every
  // block, before it touches memory.
  bool dependent = true;
};

inline constexpr int64_t max_blocks = INT32_MAX;

// Memory that a launch reads once, so that its lines are the first to leave L2. That spares the code and the data of
// the kernels around it. It is for cp.async, whose own cache hint some releases of ptxas miscompile.
struct StreamedRange {
  const void* data = nullptr;
  int64_t bytes = 0;
};

// The most bytes that such a range may have. It is 0 before sm_80.
int64_t max_streamed_bytes(const kreg_device& device);

// A kernel whose code is on the device, with its launch shape.
class Launch {
 public:
  Launch() = default;
  Launch(const Kernel& kernel, const kreg_device& device, const LaunchShape& shape);

  explicit operator bool() const { return handle_ != nullptr; }

  // How many of its clusters run at once on the SMs that the stream may use.
  [[nodiscard]] int resident_clusters(void* stream) const;

  // Every kernel takes one struct, by value.
  template <class Params>
  void operator()(const Params& params, void* stream, const StreamedRange& streamed = {}) const {
    enqueue(&params, stream, streamed);
  }

 private:
  void enqueue(const void* params, void* stream, const StreamedRange& streamed) const;

  CUkern_st* handle_ = nullptr;
  LaunchShape shape_;
};

}  // namespace kreg
