// Where the terms of a lowered convolution lie, for the rare sum that is redone without the padding.
#pragma once

#include "conv/params/windows.hpp"

namespace kreg {

// A folded pixel is a row of taps, in a copy of x that holds the padding along w as zeros.
struct Fold {
  Divisor tap_channels{INT32_MAX};
  int stride = 0, pad = 0, width = 1;

  [[nodiscard]] KREG_HOST_DEVICE constexpr bool is_padding(int pixel, int channel) const {
    return static_cast<uint32_t>(pixel * stride - pad + tap_channels.divide(channel).quotient) >=
           static_cast<uint32_t>(width);
  }
};

// Strides count elements.
struct PaddedTerms {
  bool padded = false;
  int channels = 0, windows = 0;
  Fold fold;
  const void* images = nullptr;
  const void* matrices = nullptr;
  int64_t pixel_strides[max_row_digits] = {};
  int64_t image_group_stride = 0;
  int64_t extent_stride = 0, depth_stride = 0, tap_stride = 0, matrix_group_stride = 0;

  [[nodiscard]] KREG_HOST_DEVICE constexpr int64_t pixel_offset(Point pixel, int image, int group) const {
    return times(pixel.w, pixel_strides[0]) + times(pixel.h, pixel_strides[1]) + times(pixel.d, pixel_strides[2]) +
           times(image, pixel_strides[3]) + times(group, image_group_stride);
  }
};

}  // namespace kreg
