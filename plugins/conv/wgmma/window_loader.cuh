// Loads windows of an image by TMA's im2col mode, which fills the padding with zeros.
#pragma once

#include "common/wgmma/ring.cuh"
#include "conv/wgmma/params.hpp"

namespace kreg {

KREG_DEVICE WindowOrigin window_origin(const ConvLoaderParams& params, int number) {
  const Window window = params.windows.window(number);
  const Point corner = window.corner + params.images.lowest;
  return {0, corner.w, corner.h, corner.d, window.image};
}

KREG_DEVICE Tap tap_in_window(const WindowOperand& images, Point offset) {
  return {static_cast<uint16_t>(offset.w - images.lowest.w), static_cast<uint16_t>(offset.h - images.lowest.h),
          static_cast<uint16_t>(offset.d - images.lowest.d)};
}

KREG_DEVICE void load_windows(uint32_t to, const TensorMap& map, bool three_axes, WindowOrigin at, Tap tap,
                              Barrier full, bool for_pair) {
  if (for_pair) {
    load_windows_for_pair(to, map, three_axes, at, tap, full);
  } else {
    load_windows(to, map, three_axes, at, tap, full);
  }
}

KREG_DEVICE void prefetch_conv_maps(const ConvLoaderParams& params) {
  prefetch_tensor_map(params.images.map);
  prefetch_tensor_map(params.matrices.map);
}

}  // namespace kreg
