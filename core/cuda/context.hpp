// Real GPUs, and the state of the calling thread while kreg works on one.
#pragma once

#include <kreg/kreg.h>

#include <array>
#include <atomic>
#include <mutex>

#include "cuda/driver.hpp"

namespace kreg::core::cuda {

class Gpu {
 public:
  explicit Gpu(int ordinal);

  [[nodiscard]] DeviceHandle handle() const { return handle_; }
  // Both are fetched once. The context is never released.
  kreg_device description();
  Context primary_context();

  // Throws KREG_INVALID if the stream is another GPU's, where a launch would go. Needs a context of this GPU.
  void require_own_stream(void* stream) const;
  // Throws KREG_INVALID, with `name`, if the driver maps nothing at this address for kernels on `stream`. Needs a
  // context of this GPU.
  void require_reach(const char* name, uintptr_t address, void* stream);

 private:
  bool cannot_reach(uintptr_t address, void* stream);

  int ordinal_;
  DeviceHandle handle_ = 0;
  std::mutex mutex_;
  kreg_device description_;
  Context primary_ = nullptr;
  // Spares a run the driver's lock and search. A stale entry can only let a bad pointer pass, never refuse a good one.
  std::array<std::atomic<uintptr_t>, 1021> reached_pages_{};  // a prime, as allocations are aligned to powers of two
};

// Lives as long as the process. Throws KREG_NO_DEVICE if there is no such GPU.
Gpu& gpu(int ordinal);
bool has_gpu();

// Null if there is none.
Context current_context();

// Leaves the host's context current if it is on this GPU, and else borrows the primary one. Null does nothing.
class ContextScope {
 public:
  explicit ContextScope(Gpu* gpu);
  // Makes just this context current.
  explicit ContextScope(Context context);
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

 private:
  bool pushed_ = false;
};

// Lets this thread load code while a stream is being captured, which would otherwise end the capture.
class RelaxedCapture {
 public:
  RelaxedCapture();
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture();

 private:
  CaptureMode other_mode_ = CaptureMode::relaxed;
  bool exchanged_;
};

}  // namespace kreg::core::cuda
