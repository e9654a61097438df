// The TMA boxes that fill an operand's tile.
#pragma once

#include <algorithm>

#include "common/device/stages/wgmma_config.hpp"
#include "common/sdk/tensor_maps.hpp"

namespace kreg {

// The plan's side of BoxMaps.
class TileBoxes {
 public:
  TileBoxes() = default;

  // For an operand with `extent` rows of A or columns of B, of which a step takes `depth`. Each block of a pair fetches
  // half the lines of a `halved` box.
  TileBoxes(const OperandTile& tile, int64_t extent, int depth, bool halved) {
    const auto element_bytes = static_cast<int>(bytes_of(tile.type, 1));
    const int halves = halved ? 2 : 1;
    if (tile.k_major) {
      const int length = std::min(static_cast<int>(bytes_of(tile.type, depth)), tile.line_bytes) / element_bytes;
      extent_ = static_cast<int>(extent);
      whole_ = {length, tile.extent / halves, tile.line_bytes};
      edge_ = {length, extent_ % tile.extent, tile.line_bytes};
    } else {
      extent_ = static_cast<int>(round_up(extent, tile.unit_elements()));
      whole_ = {tile.line_elements(), depth / halves, tile.line_bytes};
      edge_ = {extent_ % tile.line_elements(), depth / halves, tile.line_bytes};
    }
    if (extent_ < tile.box_extent()) whole_ = {};
  }

  // How far the boxes reach along the operand.
  [[nodiscard]] int extent() const { return extent_; }

  template <class Shape>
  [[nodiscard]] BoxMaps maps(const Shape& shape, const void* data) const {
    const auto map = [&](const Box& box) { return box.empty() ? TensorMap{} : encode(shape, box, data); };
    return {map(whole_), map(edge_)};
  }

 private:
  Box whole_, edge_;
  int extent_ = 0;
};

}  // namespace kreg
