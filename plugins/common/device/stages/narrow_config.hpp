// What the narrow kernels of GEMM and convolution share. Each warp alone computes one small tile, and loads its
// operands from where they lie straight into the registers of mma.sync. So a product that takes no longer than its
// memory traffic needs one short launch, in any layout and at any alignment.
#pragma once

#include "common/types.hpp"

namespace kreg {

struct NarrowConfig {
  kreg_type type;
  int blocks_per_sm;

  static constexpr int warps = 4;
  static constexpr int threads = warps * warp_size;
  static constexpr int side = 32;  // of a tile
  static constexpr int unit_bytes = 16;
  static constexpr int step_bytes = 4 * unit_bytes;  // a unit for each lane of a quad
  static constexpr int most_depth = 512;

  [[nodiscard]] constexpr int element_bytes() const { return kreg_type_bits(type) / 8; }
  [[nodiscard]] constexpr int unit_elements() const { return unit_bytes / element_bytes(); }
  [[nodiscard]] constexpr int step_depth() const { return step_bytes / element_bytes(); }
};

// Loads of more than one element need aligned lines. Across the depth, they take units of 16-bit elements, or pairs of
// 32-bit ones.
enum class NarrowAccess { along, across, elements };

// A line is a row of A or a column of B. Offsets within a tile have 32 bits.
struct NarrowMatrix {
  const void* data;
  int64_t outer_bytes, inner_bytes;  // between batches
  uint32_t line_bytes, depth_bytes;  // between neighbours
  int lines, depth;
  NarrowAccess access;
  bool by_words;  // its units of 16-bit elements are aligned only to words

  [[nodiscard]] KREG_HOST_DEVICE constexpr bool has_units_along() const {
    return access == NarrowAccess::along && !by_words;
  }
};

struct NarrowInputs {
  NarrowMatrix a, b;
  int tiles;
  bool sliced;      // the warps of a block share the steps of one tile, which a small product would wait for in turn
  bool prefetches;  // a warp has several steps
};

}  // namespace kreg
