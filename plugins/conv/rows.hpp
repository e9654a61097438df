// The forms of configs/plugins/conv.toml, and their kernels' parameters.
#pragma once

#include "common/host/table.hpp"
#include "common/wgmma/config.hpp"

namespace kreg {

// Spatial axes go innermost first: w, h, d.
struct FpropLoaderParams {
  TensorMap input;  // im2col
  TiledOperand filter;
  RowRadix pixels;  // of the output
  int stride[3], pad[3], dilation[3];
  Divisor steps_per_tap, filter_width, filter_height;
  int taps;
  bool three_axes, flipped;
};

extern const Rows<WgmmaConfig> fprop_wgmma_rows;

}  // namespace kreg
