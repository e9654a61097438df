// The layouts of a convolution's tensors.
#pragma once

#include <kreg/problem.h>

namespace kreg {

// How many of its `channels` a pixel has side by side.
template <class Count>
constexpr Count channel_block(kreg_layout layout, Count channels) {
  switch (layout) {
    case KREG_LAYOUT_NHWC: return channels;
    case KREG_LAYOUT_NCHW4: return 4;
    case KREG_LAYOUT_NCHW32: return 32;
    case KREG_LAYOUT_NCHW64: return 64;
    default: return 1;
  }
}

}  // namespace kreg
