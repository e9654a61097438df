// What the cost models share. Their constants are fitted to `kreg bench --all-kernels` on Hopper.
#pragma once

#include <kreg/kreg.h>

#include <cmath>

namespace kreg {

// What kernels reach of the bus's peak.
inline double memory_bytes_per_us(const kreg_device& device) {
  return 0.9 * static_cast<double>(device.memory_bytes_per_us);
}

// A launch before or after the main one, which reads and writes `bytes` in all.
inline double helper_us(const kreg_device& device, double bytes) { return 2.5 + bytes / memory_bytes_per_us(device); }

// The time of two things that overlap, but never perfectly: a little over the longer one.
inline double overlapped(double first, double second) {
  return std::sqrt(std::sqrt(first * first * first * first + second * second * second * second));
}

}  // namespace kreg
