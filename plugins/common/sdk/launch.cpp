#include "common/sdk/launch.hpp"

#include <array>
#include <tuple>

#include "common/sdk/driver.hpp"
#include "common/sdk/images.hpp"
#include "common/sdk/memo.hpp"

namespace kreg {
namespace {

// A graph has no edge for a dependent launch before CUDA 12.3, which is driver 545, and any stream may be captured.
bool captures_dependent_launches() { return driver_version() >= 12030; }

// Points into itself.
struct LaunchConfig {
  std::array<CUlaunchAttribute, 3> attributes{};
  CUlaunchConfig config;

  LaunchConfig(const LaunchShape& shape, void* stream, const StreamedRange& streamed = {})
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
    if (streamed.bytes > 0) {
      attributes[config.numAttrs].id = CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW;
      attributes[config.numAttrs++].value.accessPolicyWindow = {.base_ptr = const_cast<void*>(streamed.data),
                                                                .num_bytes = static_cast<size_t>(streamed.bytes),
                                                                .hitRatio = 1,
                                                                .hitProp = CU_ACCESS_PROPERTY_STREAMING,
                                                                .missProp = CU_ACCESS_PROPERTY_STREAMING};
    }
  }
  LaunchConfig(const LaunchConfig&) = delete;
  LaunchConfig& operator=(const LaunchConfig&) = delete;
};

}  // namespace

int64_t max_streamed_bytes(const kreg_device& device) {
  constexpr int first_window_arch = 80;
  if (device.arch < first_window_arch) return 0;
  CUdevice handle = 0;
  KREG_DRIVER(cuDeviceGet, &handle, device.ordinal);
  return attribute_of(handle, CU_DEVICE_ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE);
}

Launch::Launch(const Kernel& kernel, const kreg_device& device, const LaunchShape& shape)
    : handle_(load_kernel(kernel, device.ordinal)), shape_(shape) {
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

void Launch::enqueue(const void* params, void* stream, const StreamedRange& streamed) const {
  const LaunchConfig launch(shape_, stream, streamed);
  void* argument = const_cast<void*>(params);
  KREG_DRIVER(cuLaunchKernelEx, &launch.config, reinterpret_cast<CUfunction>(handle_), &argument, nullptr);
}

}  // namespace kreg
