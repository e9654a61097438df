// Loads the tiles of a plain matrix. What lies past its depth arrives as zeros.
#pragma once

#include "common/device/stages/ring.cuh"

namespace kreg {

template <OperandTile Operand>
KREG_DEVICE void prefetch_box_maps(const BoxMaps& maps, int extent) {
  if (extent >= Operand.box_extent()) prefetch_tensor_map(maps.whole);
  if (extent % Operand.box_extent() != 0) prefetch_tensor_map(maps.edge);
}

// How much of a tile lies within its operand, and which of that this block fetches. Of a shared tile, each block of the
// pair fetches half of a box's lines, but the first fetches all of a k-major edge.
template <OperandTile Operand>
class TileCover {
 public:
  // `first` is the tile's first row of A or column of B.
  KREG_DEVICE TileCover(int extent, int first, bool shared)
      : covered_(max(min(extent - first, Operand.extent), 0)), shared_(shared) {}

  KREG_DEVICE bool shared() const { return shared_; }
  // That arrive in each block for a step of `depth`.
  KREG_DEVICE int bytes(int depth) const { return covered_ * (depth * width_of(Operand.type) >> 3); }

  KREG_DEVICE bool fetches(int panel) const {
    return Operand.k_major ? is_whole(panel) || (covered_ > 0 && !is_second()) : covered_ > start(panel);
  }
  KREG_DEVICE const TensorMap& map(const BoxMaps& maps, int panel) const {
    return is_whole(panel) ? maps.whole : maps.edge;
  }
  KREG_DEVICE int first_line(int depth) const {
    return is_second() ? (Operand.k_major ? Operand.extent : depth) >> 1 : 0;
  }

 private:
  static KREG_DEVICE int start(int panel) { return Operand.k_major ? 0 : panel * Operand.box_extent(); }
  KREG_DEVICE bool is_whole(int panel) const { return covered_ >= start(panel) + Operand.box_extent(); }
  KREG_DEVICE bool is_second() const { return shared_ && blockIdx.x % 2 == 1; }

  int covered_;
  bool shared_;
};

// The part of an operand's depth that one step takes, and the maps whose boxes are that deep. A filter's depth also
// runs along its inner batch axis, the taps.
struct KBlock {
  const BoxMaps& maps;
  int number, depth;
  int tap = 0;
  int shift = 0;  // from where its number puts it
};

template <OperandTile Operand>
class TiledLoader {
 public:
  static KREG_DEVICE void prefetch_maps(const TiledOperand& operand) {
    prefetch_box_maps<Operand>(operand.maps, operand.extent);
  }

  KREG_DEVICE TiledLoader(const TiledOperand& operand, BatchIndex batch, int tile, bool shared)
      : operand_(operand),
        batch_{batch.outer * operand.batch_step.outer, batch.inner * operand.batch_step.inner},
        first_(tile * Operand.extent),
        cover_(operand.extent, first_, shared) {}

  KREG_DEVICE KBlock k_block(int number) const { return {operand_.maps, number, Operand.depth}; }
  KREG_DEVICE int bytes(int depth = Operand.depth) const { return cover_.bytes(depth); }

  KREG_DEVICE void load(uint32_t tile, const KBlock& k_block, Barrier full) const {
    if (cover_.shared()) return load_panels<load_box_for_pair>(tile, k_block, full);
    if (operand_.streamed) return load_panels<stream_box>(tile, k_block, full);
    load_panels<load_box>(tile, k_block, full);
  }

 private:
  // A b1 tensor's map counts bytes.
  static constexpr int packing = Operand.type == KREG_TYPE_B1 ? 8 : 1;

  template <auto Copy>
  KREG_DEVICE void load_panels(uint32_t tile, const KBlock& k_block, Barrier full) const {
#pragma unroll
    for (int panel = 0; panel < Operand.panels(); ++panel) {
      if (!cover_.fetches(panel)) return;
      Copy(tile + panel * Operand.panel_bytes() + cover_.first_line(k_block.depth) * Operand.line_bytes,
           cover_.map(k_block.maps, panel), origin(panel, k_block), full);
    }
  }

  KREG_DEVICE BoxOrigin origin(int panel, const KBlock& k_block) const {
    const int depth = k_block.number * (Operand.depth / packing) + k_block.shift;
    const int along = panel * (Operand.line_elements() / packing);
    const int line = cover_.first_line(k_block.depth);
    if constexpr (Operand.k_major) {
      return {depth + along, first_ + line, batch_.inner + k_block.tap, batch_.outer};
    } else {
      return {first_ + along, depth + line, batch_.inner + k_block.tap, batch_.outer};
    }
  }

  const TiledOperand& operand_;
  BatchIndex batch_;
  int first_;
  TileCover<Operand> cover_;
};

}  // namespace kreg
