// Loads the tiles of a plain matrix. What lies outside it arrives as zeros.
#pragma once

#include "common/wgmma/ring.cuh"

namespace kreg {

template <OperandTile Operand>
class TiledLoader {
 public:
  // `first` is the tile's first row of A or column of B. Of a shared tile, each block fetches half of the lines.
  KREG_DEVICE TiledLoader(const TiledOperand& operand, BatchIndex batch, int first, bool shared)
      : map_(operand.map),
        streamed_(operand.streamed),
        batch_{batch.outer * operand.batch_step.outer, batch.inner * operand.batch_step.inner},
        first_(first),
        extent_(operand.extent),
        first_line_(shared ? blockIdx.x % 2 * (Operand.lines() / 2) : 0),
        shared_(shared) {}

  // `depth` counts the tensor map's elements, which for b1 are bytes.
  KREG_DEVICE void load(uint32_t tile, int depth, Barrier full) const {
#pragma unroll
    for (int panel = 0; panel < Operand.panels(); ++panel) {
      const uint32_t to = tile + panel * Operand.panel_bytes() + first_line_ * Operand.line_bytes;
      if (shared_) {
        load_box_for_pair(to, map_, origin(panel, depth), full);
      } else if (streamed_) {
        stream_box(to, map_, origin(panel, depth), full);
      } else {
        load_box(to, map_, origin(panel, depth), full);
      }
    }
  }

  KREG_DEVICE void prefetch(int depth) const {
#pragma unroll
    for (int panel = 0; panel < Operand.panels(); ++panel) prefetch_box(map_, origin(panel, depth));
  }

  // Moves along the inner batch axis, which for a filter is its taps.
  KREG_DEVICE void seek_inner(int inner) { batch_.inner = inner; }

  static constexpr int packing = Operand.type == KREG_TYPE_B1 ? 8 : 1;
  static constexpr int step_depth = Operand.depth / packing;

 private:
  KREG_DEVICE BoxOrigin origin(int panel, int depth) const {
    const int along = panel * (Operand.line_elements() / packing);
    if constexpr (Operand.k_major) {
      return {depth + along, first_ + first_line_, batch_.inner, batch_.outer};
    } else {
      return {first_ + along < extent_ ? first_ + along : 0, depth + first_line_, batch_.inner, batch_.outer};
    }
  }

  const TensorMap& map_;
  bool streamed_;
  BatchIndex batch_;
  int first_;
  int extent_;
  int first_line_;
  bool shared_;
};

}  // namespace kreg
