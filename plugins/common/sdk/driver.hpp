// The CUDA driver, reached through the core so that a plugin links no CUDA library.
#pragma once

#include <cuda.h>

#include "common/sdk/error.hpp"

namespace kreg {

void* driver_symbol(const char* name);
[[noreturn]] void throw_driver_error(const char* call, CUresult result);

inline void check_driver(const char* call, CUresult result) {
  if (result != CUDA_SUCCESS) throw_driver_error(call, result);
}

int attribute_of(CUdevice device, CUdevice_attribute attribute);

}  // namespace kreg

// Two steps, so that cuda.h has renamed the function to its versioned symbol before it is quoted.
#define KREG_QUOTE(name) #name
#define KREG_DRIVER_FUNCTION(function)                                                                                \
  ([] {                                                                                                               \
    static const auto address = reinterpret_cast<decltype(&(function))>(::kreg::driver_symbol(KREG_QUOTE(function))); \
    return address;                                                                                                   \
  }())

// Calls a driver function, looked up once, and throws if it fails.
#define KREG_DRIVER(function, ...) ::kreg::check_driver(#function, KREG_DRIVER_FUNCTION(function)(__VA_ARGS__))
