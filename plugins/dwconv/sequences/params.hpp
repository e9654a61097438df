// The sequence kernels: filters of up to 32 taps along one contiguous axis, of any length and at any alignment. A warp
// has one channel. It moves a segment of a row element by element, so that its accesses are dense, and regroups it in
// shared memory, so that each lane computes with neighbouring pixels.
#pragma once

#include "common/sdk/table.hpp"
#include "dwconv/device/params.hpp"

namespace kreg::dwconv {

struct SequenceConfig {
  kreg_type type;
  bool wgrad;

  static constexpr int warps = 4;
  static constexpr int max_taps = warp_size;
  static constexpr int quad = 4;  // floats, which move in shared memory as one access
  static constexpr int lane_outputs = 2 * quad;
  static constexpr int segment = lane_outputs * warp_size;

  // A warp's shared memory has a segment's inputs, its outputs, and the filter.
  static constexpr int strip_bytes = (segment + max_taps) * sizeof(float);
  static constexpr int warp_bytes = 2 * strip_bytes + max_taps * sizeof(float);

  [[nodiscard]] constexpr int blocks_per_sm() const { return wgrad ? 5 : 8; }
};

// An item is a segment of one image's outputs. A slice is a warp's items.
struct SequenceParams {
  Bound bound;
  Images in, out;  // in wgrad, x and dy
  Filter filter;
  Divisor channels, row_items;
  int warps = 0;
  int items = 0, slice_items = 0;  // of one channel
  TapStrides tap_strides;
};

}  // namespace kreg::dwconv

namespace kreg {

extern const Rows<dwconv::SequenceConfig> sequence_rows;

}  // namespace kreg
