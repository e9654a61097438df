// The few functions of the CUDA driver that the harness calls, declared here so that it builds without the Toolkit.
#pragma once

#include <cstddef>

namespace kreg::harness::cuda {

using Result = int;
using Handle = void*;  // a context, stream, event, module or graph; device addresses are pointers too

constexpr Result success = 0;
constexpr Result out_of_memory = 2;
constexpr unsigned stream_non_blocking = 1;
constexpr int capture_mode_global = 0;

void* symbol(const char* name);
// Throws DeviceFault for an error that has poisoned the context, else kreg::Error.
[[noreturn]] void fail(const char* name, Result result);

template <class... Arguments>
class Function {
 public:
  explicit Function(const char* name) : name_(name), address_(reinterpret_cast<Address>(symbol(name))) {}

  void operator()(Arguments... arguments) const {
    if (const Result result = address_(arguments...); result != success) fail(name_, result);
  }
  // For cleaning up, which must go on after a fault.
  Result unchecked(Arguments... arguments) const { return address_(arguments...); }

 private:
  using Address = Result (*)(Arguments...);
  const char* name_;
  Address address_;
};

struct Driver {
  Function<unsigned> init{"cuInit"};
  Function<Result, const char**> error_name{"cuGetErrorName"};
  Function<int*, int> device_get{"cuDeviceGet"};
  Function<Handle*, int> retain_primary_context{"cuDevicePrimaryCtxRetain"};
  Function<Handle> set_context{"cuCtxSetCurrent"};

  Function<void**, size_t> allocate{"cuMemAlloc_v2"};
  Function<void*> free{"cuMemFree_v2"};
  Function<void**, size_t> allocate_host{"cuMemAllocHost_v2"};
  Function<void*> free_host{"cuMemFreeHost"};
  Function<void*, const void*, size_t, Handle> copy{"cuMemcpyAsync"};
  Function<void*, unsigned char, size_t, Handle> fill{"cuMemsetD8Async"};

  Function<Handle*, unsigned> create_stream{"cuStreamCreate"};
  Function<Handle> destroy_stream{"cuStreamDestroy_v2"};
  Function<Handle> synchronize_stream{"cuStreamSynchronize"};

  Function<Handle*, unsigned> create_event{"cuEventCreate"};
  Function<Handle> destroy_event{"cuEventDestroy_v2"};
  Function<Handle, Handle> record_event{"cuEventRecord"};
  Function<float*, Handle, Handle> elapsed_ms{"cuEventElapsedTime"};

  Function<Handle*, const void*> load_module{"cuModuleLoadData"};
  Function<Handle> unload_module{"cuModuleUnload"};
  Function<Handle*, Handle, const char*> find_kernel{"cuModuleGetFunction"};
  // The grid's three sizes, the block's three, and the bytes of shared memory.
  Function<Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle, void**, void**> launch{
      "cuLaunchKernel"};

  Function<Handle, int> begin_capture{"cuStreamBeginCapture_v2"};
  Function<Handle, Handle*> end_capture{"cuStreamEndCapture"};
  Function<Handle> destroy_graph{"cuGraphDestroy"};
  Function<Handle*, Handle, unsigned long long> instantiate{"cuGraphInstantiateWithFlags"};
  Function<Handle, Handle> upload_graph{"cuGraphUpload"};
  Function<Handle, Handle> launch_graph{"cuGraphLaunch"};
  Function<Handle> destroy_executable{"cuGraphExecDestroy"};
};

// Opens the driver on first use.
const Driver& driver();

}  // namespace kreg::harness::cuda
