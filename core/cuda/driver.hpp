// The CUDA driver, opened when first needed. Its few functions are declared here, so the core builds without CUDA.
#pragma once

#include <cstddef>
#include <cstdint>

namespace kreg::core::cuda {

using Result = int;  // CUresult
using DeviceHandle = int;
using Context = struct OpaqueContext*;

inline constexpr Result success = 0;
inline constexpr Result invalid_value = 1;

// CUdevice_attribute
enum class Attribute : int {
  clock_khz = 13,
  processors = 16,
  memory_clock_khz = 36,
  memory_bus_bits = 37,
  l2_bytes = 38,
  threads_per_processor = 39,
  major = 75,
  minor = 76,
  shared_bytes_per_processor = 81,
  shared_bytes_per_block_opt_in = 97,
  uses_host_page_tables = 100,
};

// CUpointer_attribute
enum class PointerAttribute : int { device_pointer = 3 };

// CUstreamCaptureStatus
enum class CaptureStatus : int { none, active, invalidated };

// CUstreamCaptureMode
enum class CaptureMode : int { global, thread_local_only, relaxed };

struct Driver {
  Result (*error_string)(Result, const char**);
  Result (*init)(unsigned);
  Result (*device_count)(int*);
  Result (*device_get)(DeviceHandle*, int);
  Result (*device_name)(char*, int, DeviceHandle);
  Result (*device_attribute)(int*, Attribute, DeviceHandle);
  Result (*retain_primary_context)(Context*, DeviceHandle);
  Result (*current_device)(DeviceHandle*);
  Result (*current_context)(Context*);
  Result (*push_context)(Context);
  Result (*pop_context)(Context*);
  Result (*exchange_capture_mode)(CaptureMode*);
  Result (*capture_status)(void* stream, CaptureStatus*);
  Result (*stream_context)(void* stream, Context*);
  Result (*pointer_attribute)(void*, PointerAttribute, uint64_t address);
  Result (*fill_bytes)(uint64_t address, unsigned char value, size_t count, void* stream);
};

// Started on the first call. Throws KREG_NO_DEVICE if there is none, or it finds no GPU.
const Driver& driver();
void check(Result result, const char* action);

// Null if there is no driver or no such function. Does not start the driver.
void* driver_symbol(const char* name);

}  // namespace kreg::core::cuda
