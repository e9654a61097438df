#include "common/sdk/images.hpp"

#include <cstdlib>
#include <string_view>
#include <tuple>

#include "common/sdk/archive.hpp"
#include "common/sdk/driver.hpp"
#include "common/sdk/memo.hpp"

namespace kreg {
namespace {

// As the driver chooses within a fatbin: the newest machine code that runs, or else the newest PTX.
const PackedImage& image_for(const Shard& shard, CUdevice device) {
  const int arch = 10 * attribute_of(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                   attribute_of(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  const char* force_ptx = std::getenv("CUDA_FORCE_PTX_JIT");
  const bool wants_ptx = force_ptx != nullptr && std::string_view(force_ptx) == "1";
  const auto rank = [&](const PackedImage& image) { return std::pair((image.is_ptx != 0) == wants_ptx, image.arch); };

  const PackedImage* best = nullptr;
  for (const PackedImage& image : packed_images(shard.archive)) {
    const bool runs = image.is_ptx != 0 ? image.arch <= arch : machine_code_runs(image.arch, arch);
    if (image.shard == shard.index && runs && (best == nullptr || rank(image) > rank(*best))) best = &image;
  }
  if (best == nullptr) throw PluginError(KREG_UNSUPPORTED, "this build has no code for sm_" + std::to_string(arch));
  return *best;
}

// GPUs that take the same image share its library.
CUlibrary load_library(const Shard& shard, CUdevice device) {
  static auto& libraries = *new Memo<const PackedImage*, CUlibrary>;
  const PackedImage& image = image_for(shard, device);
  return libraries.get(&image, [&] {
    Pages fatbin = unpack(shard.archive, image);
    // The driver reads the image again for each kernel and context. Told that it stays, it needs no copy.
    CUlibraryOption option = CU_LIBRARY_BINARY_IS_PRESERVED;
    void* enabled = reinterpret_cast<void*>(1);
    CUlibrary library = nullptr;
    KREG_DRIVER(cuLibraryLoadData, &library, fatbin.get(), nullptr, nullptr, 0, &option, &enabled, 1);
    std::ignore = fatbin.release();
    return library;
  });
}

CUkernel load_uncached(const Kernel& kernel, int ordinal) {
  CUdevice device = 0;
  KREG_DRIVER(cuDeviceGet, &device, ordinal);
  CUkernel handle = nullptr;
  KREG_DRIVER(cuLibraryGetKernel, &handle, load_library(*kernel.shard, device), kernel.info.name);

  // Asking for the function ends the driver's lazy loading now, instead of in the first launch.
  CUfunction function = nullptr;
  KREG_DRIVER(cuKernelGetFunction, &function, handle);

  const int block_limit = attribute_of(device, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  int static_bytes = 0;
  KREG_DRIVER(cuKernelGetAttribute, &static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, handle, device);
  KREG_DRIVER(cuKernelSetAttribute, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, block_limit - static_bytes, handle,
              device);
  return handle;
}

}  // namespace

int driver_version() {
  int version = 0;
  KREG_DRIVER(cuDriverGetVersion, &version);
  return version;
}

CUkernel load_kernel(const Kernel& kernel, int ordinal) {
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

}  // namespace kreg
