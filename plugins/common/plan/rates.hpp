// For the cost models of the kernels that have no tiling.
#pragma once

#include "common/plan/portable_tiling.hpp"

namespace kreg {

// What one SM takes at its peak rate, for so many of mma.sync's products of 16 x 8 sums over 32 bytes of depth.
inline double mma_cycles(kreg_type type, const kreg_device& device, double count) {
  constexpr double bits = 16 * 8 * 32 * 8;
  return count * bits / kreg_type_bits(type) / peak_rate(type, true, device.arch);
}

}  // namespace kreg
