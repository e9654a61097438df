// Loads windows of an image by TMA's im2col mode, which fills the padding with zeros.
#pragma once

#include "common/device/stages/ring.cuh"
#include "conv/params/wgmma.hpp"

namespace kreg {

KREG_DEVICE WindowOrigin window_origin(const ConvOperands& params, int number) {
  const Window window = params.windows.window(params.windows.pixels.split_in_four(number));
  const Point corner = window.corner + params.images.lowest;
  return {0, corner.w, corner.h, corner.d, window.image};
}

KREG_DEVICE Tap as_tap(Point offset) {
  return {static_cast<uint16_t>(offset.w), static_cast<uint16_t>(offset.h), static_cast<uint16_t>(offset.d)};
}

KREG_DEVICE void load_windows(uint32_t to, const TensorMap& map, bool three_axes, WindowOrigin at, Tap tap,
                              Barrier full, bool for_pair) {
  if (for_pair) {
    load_windows_for_pair(to, map, three_axes, at, tap, full);
  } else {
    load_windows(to, map, three_axes, at, tap, full);
  }
}

}  // namespace kreg
