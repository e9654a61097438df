// A dgrad as one pointwise product and an overlap-add. The product multiplies each pixel of dy by every tap, and the
// helper adds up, for each pixel of dx, the products that land on it. That takes two launches whatever the stride.
#pragma once

#include "common/device/epilogue/params.hpp"
#include "conv/params/windows.hpp"

namespace kreg {

// Pixel y and a tap land on pixel x = y * stride - pad + tap * dilation.
struct OverlapAxis {
  Divisor stride, dilation;
  int pad = 0, filter = 1, y_size = 1;
};

struct OverlapAddParams {
  EpilogueParams epilogue;  // a row for each pixel of dx

  // The products of one pixel of dy lie group by group, and within a group as one filter does.
  const void* products;
  int64_t pixel_stride;
  int group_stride;
  View filter;  // its rows are taps
  Divisor group_columns;

  RowRadix pixels;
  OverlapAxis axes[spatial_axes];
  int taps;
  bool flipped;

  // Neighbouring threads write neighbouring memory: the runs of one pixel, or one run of neighbouring pixels.
  bool runs_first;
  Divisor runs, pixel_count;
  int items;
};

}  // namespace kreg
