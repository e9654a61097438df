#include "cuda/driver.hpp"

#include <dlfcn.h>

#include "src/support/error.hpp"

namespace kreg::core::cuda {
namespace {

constexpr const char* library_name = "libcuda.so.1";

void* library() {
  static void* const handle = dlopen(library_name, RTLD_NOW | RTLD_LOCAL);
  return handle;
}

template <class Function>
void bind(Function*& function, const char* name) {
  function = reinterpret_cast<Function*>(driver_symbol(name));
  if (function == nullptr) fail(KREG_NO_DEVICE, "the CUDA driver is too old: it lacks ", name);
}

std::string describe(const Driver& api, Result result) {
  const char* text = nullptr;
  api.error_string(result, &text);
  return concat(text != nullptr ? text : "unknown error", " (CUDA error ", result, ")");
}

Driver start() {
  if (library() == nullptr) fail(KREG_NO_DEVICE, "no CUDA driver: ", library_name, " cannot be loaded");
  Driver api{};
  bind(api.error_string, "cuGetErrorString");
  bind(api.init, "cuInit");
  bind(api.device_count, "cuDeviceGetCount");
  bind(api.device_get, "cuDeviceGet");
  bind(api.device_name, "cuDeviceGetName");
  bind(api.device_attribute, "cuDeviceGetAttribute");
  bind(api.retain_primary_context, "cuDevicePrimaryCtxRetain");
  bind(api.current_device, "cuCtxGetDevice");
  bind(api.current_context, "cuCtxGetCurrent");
  bind(api.push_context, "cuCtxPushCurrent_v2");
  bind(api.pop_context, "cuCtxPopCurrent_v2");
  bind(api.exchange_capture_mode, "cuThreadExchangeStreamCaptureMode");
  bind(api.capture_status, "cuStreamIsCapturing");
  bind(api.stream_context, "cuStreamGetCtx");
  bind(api.pointer_attribute, "cuPointerGetAttribute");
  bind(api.fill_bytes, "cuMemsetD8Async");
  if (const Result result = api.init(0); result != success) {
    fail(KREG_NO_DEVICE, "the CUDA driver did not start: ", describe(api, result));
  }
  return api;
}

}  // namespace

const Driver& driver() {
  static const Driver api = start();
  return api;
}

void check(Result result, const char* action) {
  constexpr Result out_of_memory = 2;
  if (result == success) return;
  fail(result == out_of_memory ? KREG_OUT_OF_MEMORY : KREG_DEVICE_ERROR, "could not ", action, ": ",
       describe(driver(), result));
}

void* driver_symbol(const char* name) {
  return library() != nullptr && name != nullptr ? dlsym(library(), name) : nullptr;
}

}  // namespace kreg::core::cuda
