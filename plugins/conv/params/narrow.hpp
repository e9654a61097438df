// The narrow kernel, for pointwise layers with so few channels that they take no longer than their memory traffic. Each
// warp alone computes one small tile, and loads its operands from where they lie straight into the registers of
// mma.sync. So a layer takes one short launch, in any layout and at any alignment.
//
// The output's columns lie side by side. They are the channels of NHWC, where A is the images, or the pixels of a
// plane, where A is the filter and each image is a batch.
#pragma once

#include "conv/params/lean_output.hpp"
#include "conv/params/windows.hpp"

namespace kreg {

struct NarrowConfig {
  kreg_type type;

  static constexpr int warps = 4;
  static constexpr int blocks_per_sm = 5;
  static constexpr int side = 32;        // of a tile
  static constexpr int step_bytes = 64;  // a unit for each lane of a quad

  [[nodiscard]] constexpr int element_bytes() const { return kreg_type_bits(type) / 8; }
  [[nodiscard]] constexpr int step_depth() const { return step_bytes / element_bytes(); }
  [[nodiscard]] constexpr int staged_row_bytes() const { return side * element_bytes() + unit_bytes; }
};

// Whole units need aligned lines. Only elements of 16 bits can have them across the depth.
enum class NarrowAccess { units_along, units_across, elements };

// A line is a row of A or a column of B. The output counts as an A whose depth is its columns.
struct NarrowMatrix {
  const void* data;
  int64_t batch_bytes;
  uint32_t line_bytes, depth_bytes;  // between neighbours
  int lines, depth;
  NarrowAccess access;
};

struct NarrowParams {
  NarrowMatrix a, b, residual;  // the last also describes the output
  void* out;
  LeanOutput lean;
  bool by_planes;

  // Neighbouring warps take the same pixels.
  Divisor filter_tiles, pixel_tiles;
  int tiles;
};

}  // namespace kreg
