// What the providers on GPUs need of CUDA contexts. The core makes one current only while a rank joins.
#pragma once

#include "common/sdk/driver.hpp"

namespace kreg::collectives {

inline CUcontext current_context() {
  CUcontext context = nullptr;
  KREG_DRIVER(cuCtxGetCurrent, &context);
  return context;
}

// Does not throw, since it also serves to clean up. If the context is unusable, the calls within fail.
class InContext {
 public:
  explicit InContext(CUcontext context) : pushed_(KREG_DRIVER_FUNCTION(cuCtxPushCurrent)(context) == CUDA_SUCCESS) {}
  InContext(const InContext&) = delete;
  InContext& operator=(const InContext&) = delete;
  ~InContext() {
    CUcontext popped = nullptr;
    if (pushed_) KREG_DRIVER_FUNCTION(cuCtxPopCurrent)(&popped);
  }

 private:
  bool pushed_;
};

inline CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }
inline std::byte* pointer_to(CUdeviceptr address) { return reinterpret_cast<std::byte*>(address); }

}  // namespace kreg::collectives
