// The narrow kernel, for pointwise layers of few channels: see common/device/stages/narrow_config.hpp.
//
// The output's columns lie side by side. They are the channels of NHWC, where A is the images, or the pixels of a
// plane, where A is the filter and each image is a batch.
#pragma once

#include "common/device/stages/narrow_config.hpp"
#include "conv/params/lean_output.hpp"

namespace kreg {

// Shared memory, for an output that is not in units, and for the slices of a tile.
struct NarrowStaging {
  NarrowConfig config;

  [[nodiscard]] constexpr int row_bytes() const {
    return NarrowConfig::side * config.element_bytes() + NarrowConfig::unit_bytes;
  }
  [[nodiscard]] constexpr int tile_bytes() const { return NarrowConfig::side * row_bytes(); }
  // Where a later warp of a sliced tile leaves its sums, past the first one's tile.
  [[nodiscard]] constexpr int letters_offset(int warp) const {
    return tile_bytes() + (warp - 1) * NarrowConfig::side * NarrowConfig::side * 4;
  }
};

struct NarrowParams {
  NarrowInputs inputs;
  NarrowMatrix residual;  // also describes the output, as an A whose depth is its columns
  void* out;
  LeanOutput lean;
  bool by_planes;
  Divisor filter_tiles, pixel_tiles;  // neighbouring warps take the same pixels
};

}  // namespace kreg
