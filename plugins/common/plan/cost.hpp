// What the cost models share. Their constants are in configs/costs, and reach them as `costs`. A registry may
// have its own, so they hold only during an offer or a plan: keep nothing in a static that follows from them.
#pragma once

#include <kreg/kreg.h>

#include <algorithm>
#include <cmath>

#include "common/arithmetic.hpp"
#include "common/costs.hpp"

namespace kreg {

// The blocks that one SM holds at once, of a kernel whose registers admit `most`. 0 if its shared memory does not fit.
inline int blocks_per_sm(const kreg_device& device, int shared_bytes, int most) {
  const int reserved_bytes = device.shared_bytes_per_processor - device.shared_bytes_per_block;
  return std::min(most, device.shared_bytes_per_processor / std::max(shared_bytes + reserved_bytes, 1));
}

// A dependent launch puts its blocks wherever the previous kernel leaves room first, so a grid that does not fill the
// device may crowd some SMs and leave others idle. With this much shared memory, no SM holds more than its share.
inline int spreading_bytes(const kreg_device& device, int64_t blocks) {
  const int64_t fair_share = ceil_div(blocks, device.processors);
  return static_cast<int>(
      std::min<int64_t>(device.shared_bytes_per_processor / (fair_share + 1), device.shared_bytes_per_block));
}

inline double memory_bytes_per_us(const kreg_device& device) {
  return costs.common.bus_share * static_cast<double>(device.memory_bytes_per_us);
}

// A launch before or after the main one, which reads and writes `bytes` in all.
inline double helper_us(const kreg_device& device, double bytes) {
  return costs.common.helper_launch + bytes / memory_bytes_per_us(device);
}

// How many further lines of an operand share a cache line with each, if they are so far apart. L2 serves the requests
// for one cache line in turn, so blocks that all read such an operand queue for it.
inline double crowding_of(int64_t line_pitch_bytes) {
  constexpr double cache_line = 128;
  constexpr int64_t least_request = 16;
  return std::max(cache_line / static_cast<double>(std::max(line_pitch_bytes, least_request)) - 1, 0.0);
}

// The time of two things that overlap, but never perfectly: a little over the longer one.
inline double overlapped(double first, double second) {
  return std::sqrt(std::sqrt(first * first * first * first + second * second * second * second));
}

}  // namespace kreg
