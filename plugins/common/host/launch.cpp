#include "common/host/launch.hpp"

#include <array>
#include <map>
#include <mutex>

#include "common/host/driver.hpp"

namespace kreg {
namespace {

CUkernel load_uncached(const Kernel& kernel, int ordinal) {
  Shard& shard = *kernel.shard;
  if (shard.library == nullptr) {
    KREG_DRIVER(cuLibraryLoadData, &shard.library, shard.image, nullptr, nullptr, 0, nullptr, nullptr, 0);
  }
  CUkernel handle = nullptr;
  KREG_DRIVER(cuLibraryGetKernel, &handle, shard.library, kernel.info.name);

  // Asking for the function ends the driver's lazy loading now, instead of in the first launch.
  CUfunction function = nullptr;
  KREG_DRIVER(cuKernelGetFunction, &function, handle);

  CUdevice device = 0;
  int block_limit = 0;
  int static_bytes = 0;
  KREG_DRIVER(cuDeviceGet, &device, ordinal);
  KREG_DRIVER(cuDeviceGetAttribute, &block_limit, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, device);
  KREG_DRIVER(cuKernelGetAttribute, &static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, handle, device);
  KREG_DRIVER(cuKernelSetAttribute, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, block_limit - static_bytes, handle,
              device);
  return handle;
}

CUkernel load(const Kernel& kernel, int ordinal) {
  if (kernel.shard == nullptr) {
    throw PluginError(KREG_UNSUPPORTED, std::string(kernel.info.name) + " is not in this build");
  }
  struct Loaded {
    std::mutex mutex;
    std::map<std::pair<const Kernel*, int>, CUkernel> handles;
  };
  // Never destroyed: a host may still plan from its own static destructors.
  static Loaded& loaded = *new Loaded;

  const std::scoped_lock lock(loaded.mutex);
  CUkernel& handle = loaded.handles[{&kernel, ordinal}];
  if (handle == nullptr) handle = load_uncached(kernel, ordinal);
  return handle;
}

}  // namespace

Launch::Launch(const Kernel& kernel, const kreg_device& device, const LaunchShape& shape)
    : handle_(load(kernel, device.ordinal)), shape_(shape) {
  if (shape.blocks < 1 || shape.blocks > max_blocks) {
    throw PluginError(KREG_INTERNAL, std::string(kernel.info.name) + ": a grid of " + std::to_string(shape.blocks));
  }
  // Code compiled from older PTX holds no wait for the prior grid, whichever GPU it runs on.
  const Shard& shard = *kernel.shard;
  bool waits = shard.ptx_arch >= 90;
  for (const int arch : shard.machine_archs) waits = waits || (arch / 10 == device.arch / 10 && arch >= 90);
  shape_.dependent = shape.dependent && device.arch >= 90 && waits;
}

void Launch::enqueue(const void* params, void* stream) const {
  std::array<CUlaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (shape_.dependent) {
    attributes[count].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    attributes[count++].value.programmaticStreamSerializationAllowed = 1;
  }
  if (shape_.cluster > 1) {
    attributes[count].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    attributes[count++].value.clusterDim = {static_cast<unsigned>(shape_.cluster), 1, 1};
  }
  const CUlaunchConfig config{.gridDimX = static_cast<unsigned>(shape_.blocks),
                              .gridDimY = 1,
                              .gridDimZ = 1,
                              .blockDimX = static_cast<unsigned>(shape_.threads),
                              .blockDimY = 1,
                              .blockDimZ = 1,
                              .sharedMemBytes = static_cast<unsigned>(shape_.shared_bytes),
                              .hStream = static_cast<CUstream>(stream),
                              .attrs = attributes.data(),
                              .numAttrs = count};
  void* argument = const_cast<void*>(params);
  KREG_DRIVER(cuLaunchKernelEx, &config, reinterpret_cast<CUfunction>(handle_), &argument, nullptr);
}

}  // namespace kreg
