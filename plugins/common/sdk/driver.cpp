#include "common/sdk/driver.hpp"

namespace kreg {

void* driver_symbol(const char* name) {
  void* address = host().cuda_symbol(name);
  if (address == nullptr) {
    throw PluginError(KREG_NO_DEVICE, std::string("the CUDA driver is missing or too old: it lacks ") + name);
  }
  return address;
}

void throw_driver_error(const char* call, CUresult result) {
  const char* text = nullptr;
  KREG_DRIVER_FUNCTION(cuGetErrorString)(result, &text);
  throw PluginError(result == CUDA_ERROR_OUT_OF_MEMORY ? KREG_OUT_OF_MEMORY : KREG_DEVICE_ERROR,
                    std::string(call) + " failed: " + (text != nullptr ? text : "unknown error") + " (" +
                        std::to_string(result) + ")");
}

int attribute_of(CUdevice device, CUdevice_attribute attribute) {
  int value = 0;
  KREG_DRIVER(cuDeviceGetAttribute, &value, attribute, device);
  return value;
}

}  // namespace kreg
