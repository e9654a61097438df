#pragma once

#include "common/device/ptx/ptx.cuh"
#include "conv/params/helpers.hpp"

namespace kreg {

// One warp sums one window of one group, or the taps of one filter that such a window meets.
template <NoConfig>
struct SumWindows {
  using Params = SumWindowsParams;
  static constexpr int threads = helper_threads;
  static constexpr int min_blocks = 4;

  static KREG_DEVICE void run(const Params& params) {
    int index = blockIdx.x * (threads / warp_size) + warp_index();
    const bool of_filter = index >= params.images.count;
    if (of_filter) index -= params.images.count;
    const SummedWindows& operand = of_filter ? params.filters : params.images;
    wait_for_prior_grid();
    if (index >= operand.count) return;

    const Divisor::Result group = operand.per_group.divide(index);
    const Window window = params.windows.window(group.remainder);
    const int64_t* strides = operand.strides;
    const uint8_t* start = static_cast<const uint8_t*>(operand.from) + times(group.quotient, operand.group_stride) +
                           (of_filter ? times(group.remainder, strides[1]) : times(window.image, strides[3]));
    const PhaseTaps taps(params.windows, {});

    uint32_t sum = 0;
    for (int word = lane_index(); word < taps.count() * params.words_per_tap.value(); word += warp_size) {
      const Divisor::Result place = params.words_per_tap.divide(word);
      const WindowTap tap = taps.step(place.quotient).tap;
      const Point pixel = window.corner + tap.offset;
      if (!of_filter && !params.windows.inside(pixel)) continue;
      const int64_t offset = of_filter
                                 ? times(tap.number, strides[0])
                                 : times(pixel.w, strides[0]) + times(pixel.h, strides[1]) + times(pixel.d, strides[2]);
      const uint32_t bytes = reinterpret_cast<const uint32_t*>(start + offset)[place.remainder];
      sum += operand.is_signed ? __dp4a(static_cast<int>(bytes), 0x01010101, 0) : __dp4a(bytes, 0x01010101U, 0U);
    }
    for (int distance = 1; distance < warp_size; distance *= 2) sum += __shfl_xor_sync(all_lanes, sum, distance);
    if (lane_index() == 0) operand.sums[index] = static_cast<int32_t>(sum);
  }
};

}  // namespace kreg
