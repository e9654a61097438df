#include "common/host/launch.hpp"

#include <array>
#include <map>
#include <mutex>
#include <tuple>

#include "common/host/driver.hpp"

namespace kreg {
namespace {

// What the driver has answered. Made with new and never destroyed: a host may still plan from its static destructors.
template <class Key, class Value>
class Memo {
 public:
  template <class Ask>
  Value get(const Key& key, Ask ask) {
    const std::scoped_lock lock(mutex_);
    const auto known = values_.find(key);
    return known != values_.end() ? known->second : values_.emplace(key, ask()).first->second;
  }

 private:
  std::mutex mutex_;
  std::map<Key, Value> values_;
};

// Of the CUDA that the driver supports, as CUDA_VERSION counts it.
int driver_version() {
  int version = 0;
  KREG_DRIVER(cuDriverGetVersion, &version);
  return version;
}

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
  static auto& handles = *new Memo<std::pair<const Kernel*, int>, CUkernel>;
  return handles.get({&kernel, ordinal}, [&] {
    try {
      return load_uncached(kernel, ordinal);
    } catch (const PluginError& error) {
      if (error.status() != KREG_DEVICE_ERROR || driver_version() >= CUDA_VERSION) throw;
      const auto name = [](int version) {
        return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
      };
      throw PluginError(KREG_DEVICE_ERROR, error.what() +
                                               (". This build needs a driver for CUDA " + name(CUDA_VERSION)) +
                                               ", but this one is for " + name(driver_version()));
    }
  });
}

// A graph has no edge for a dependent launch before CUDA 12.3, which is driver 545, and any stream may be captured.
bool captures_dependent_launches() { return driver_version() >= 12030; }

// Points into itself.
struct LaunchConfig {
  std::array<CUlaunchAttribute, 2> attributes{};
  CUlaunchConfig config;

  LaunchConfig(const LaunchShape& shape, void* stream)
      : config{.gridDimX = static_cast<unsigned>(shape.blocks),
               .gridDimY = 1,
               .gridDimZ = 1,
               .blockDimX = static_cast<unsigned>(shape.threads),
               .blockDimY = 1,
               .blockDimZ = 1,
               .sharedMemBytes = static_cast<unsigned>(shape.shared_bytes),
               .hStream = static_cast<CUstream>(stream),
               .attrs = attributes.data(),
               .numAttrs = 0} {
    if (shape.dependent) {
      attributes[config.numAttrs].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
      attributes[config.numAttrs++].value.programmaticStreamSerializationAllowed = 1;
    }
    if (shape.cluster > 1) {
      attributes[config.numAttrs].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
      attributes[config.numAttrs++].value.clusterDim = {static_cast<unsigned>(shape.cluster), 1, 1};
    }
  }
  LaunchConfig(const LaunchConfig&) = delete;
  LaunchConfig& operator=(const LaunchConfig&) = delete;
};

}  // namespace

Launch::Launch(const Kernel& kernel, const kreg_device& device, const LaunchShape& shape)
    : handle_(load(kernel, device.ordinal)), shape_(shape) {
  if (shape.blocks < 1 || shape.blocks > max_blocks) {
    throw PluginError(KREG_INTERNAL, std::string(kernel.info.name) + ": a grid of " + std::to_string(shape.blocks));
  }
  // Code compiled from older PTX holds no wait for the prior grid, whichever GPU it runs on.
  const Shard& shard = *kernel.shard;
  bool waits = shard.ptx_arch >= 90;
  for (const int arch : shard.machine_archs) waits = waits || (machine_code_runs(arch, device.arch) && arch >= 90);
  shape_.dependent = shape.dependent && device.arch >= 90 && waits && captures_dependent_launches();
}

int Launch::resident_clusters(void* stream) const {
  CUcontext context = nullptr;
  unsigned long long context_id = 0;  // unlike the handle, never used again
  KREG_DRIVER(cuStreamGetCtx, static_cast<CUstream>(stream), &context);
  KREG_DRIVER(cuCtxGetId, context, &context_id);

  static auto& answers = *new Memo<std::tuple<unsigned long long, CUkernel, int>, int>;
  return answers.get({context_id, handle_, shape_.cluster}, [&] {
    LaunchShape alone = shape_;
    alone.dependent = false;
    const LaunchConfig launch(alone, stream);
    int clusters = 0;
    const CUresult result = KREG_DRIVER_FUNCTION(cuOccupancyMaxActiveClusters)(
        &clusters, reinterpret_cast<CUfunction>(handle_), &launch.config);
    if (result == CUDA_ERROR_INVALID_CLUSTER_SIZE) return 0;
    check_driver("cuOccupancyMaxActiveClusters", result);
    return clusters;
  });
}

void Launch::enqueue(const void* params, void* stream) const {
  const LaunchConfig launch(shape_, stream);
  void* argument = const_cast<void*>(params);
  KREG_DRIVER(cuLaunchKernelEx, &launch.config, reinterpret_cast<CUfunction>(handle_), &argument, nullptr);
}

}  // namespace kreg
