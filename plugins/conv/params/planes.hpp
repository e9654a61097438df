// The wgrad of tf32 in NCHW, on the mma.sync mainloop. The sum runs over pixels, which in planes are
// contiguous as tensor cores need them. So it copies its inputs element by element from where they lie, whatever their
// alignment, stride and padding. Rows are filters, and columns are the taps of each channel.
#pragma once

#include "common/device/stages/portable_config.hpp"
#include "conv/params/windows.hpp"

namespace kreg {

struct PlaneAxis {
  int size, stride, pad, dilation;
};

// Strides count elements.
struct Planes {
  const float* data;
  int image_stride, group_stride;
  Divisor pixels;
};

struct PlanesParams {
  // Of a tap from its window's corner, along any axis of a padded problem.
  static constexpr int max_reach = 510;

  Planes x, dy;
  PlaneAxis axes[spatial_axes];
  RowRadix windows;
  RowRadix taps;  // splits a column into w, h, d and channel
  int window_count, rows, columns;
  bool flipped, padded;
};

}  // namespace kreg
