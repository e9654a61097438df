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
  [[nodiscard]] constexpr int staging_bytes() const { return side * staged_row_bytes(); }
  // Where a later warp of a sliced tile leaves its sums, past the first one's staging.
  [[nodiscard]] constexpr int letters_offset(int warp) const { return staging_bytes() + (warp - 1) * side * side * 4; }
};

// Loads of more than one element need aligned lines. Across the depth, they take units of 16-bit elements, or pairs of
// 32-bit ones.
enum class NarrowAccess { along, across, elements };

// A line is a row of A or a column of B. The output counts as an A whose depth is its columns.
struct NarrowMatrix {
  const void* data;
  int64_t batch_bytes;
  uint32_t line_bytes, depth_bytes;  // between neighbours
  int lines, depth;
  NarrowAccess access;
  bool by_words;  // its units of 16-bit elements are aligned only to words

  [[nodiscard]] KREG_HOST_DEVICE constexpr bool has_units_along() const {
    return access == NarrowAccess::along && !by_words;
  }
};

struct NarrowParams {
  NarrowMatrix a, b, residual;  // the last also describes the output
  void* out;
  LeanOutput lean;
  bool by_planes;
  bool sliced;      // the warps of a block share the steps of one tile, which a small layer would wait for in turn
  bool prefetches;  // a warp has several steps

  // Neighbouring warps take the same pixels.
  Divisor filter_tiles, pixel_tiles;
  int tiles;
};

}  // namespace kreg
