// A thread sums a run of channels, and hands it to the general epilogue. Padding is skipped, never multiplied.
#pragma once

#include "common/device/epilogue/general.cuh"
#include "common/device/epilogue/split.cuh"
#include "dwconv/device/elements.cuh"
#include "dwconv/general/params.hpp"

namespace kreg::dwconv {

// Reads the channels of a run at any pixel.
template <kreg_type Type>
class RunReader {
 public:
  using Sum = Accumulator<Type>;

  // `channel_of(i)` is where element i of the run comes from.
  template <class Channel>
  KREG_DEVICE RunReader(const GeneralInput& input, Channel channel_of) : input_(input) {
#pragma unroll
    for (int i = 0; i < run_channels; ++i) {
      channels_[i] = static_cast<const Element<Type>*>(input.data) + input.view.column_offset(channel_of(i));
    }
  }

  KREG_DEVICE Run<Sum> operator()(int image, int pixel) const {
    const int64_t offset = times(image, input_.view.row_strides[1]) + times(pixel, input_.view.row_strides[0]);
    Run<Sum> run;
    if (input_.packed) {
      const auto packed = Packed<Type, run_channels>::load(channels_[0], offset);
#pragma unroll
      for (int i = 0; i < run_channels; ++i) run[i] = value_of(packed.bits_of(i));
    } else {
#pragma unroll
      for (int i = 0; i < run_channels; ++i) run[i] = value_of(channels_[i][offset]);
    }
    return run;
  }

 private:
  KREG_DEVICE Sum value_of(uint32_t bits) const {
    if constexpr (is_integer(Type)) {
      return to_integer(bits, 8, input_.is_signed) - input_.zero;
    } else {
      return to_float<Type>(bits);
    }
  }

  const GeneralInput& input_;
  const Element<Type>* channels_[run_channels];
};

template <class Sum>
KREG_DEVICE void add_products(Run<Sum>& sums, const Run<Sum>& a, const Run<Sum>& b) {
#pragma unroll
  for (int i = 0; i < run_channels; ++i) sums[i] = add_wrapping(sums[i], a[i] * b[i]);
}

// The coordinate in x that a tap joins to one in y, or -1.
KREG_DEVICE int coordinate_in_x(const GeneralAxis& axis, int y, int tap) {
  const int x = y * axis.stride.value() - axis.pad + tap * axis.dilation;
  return within(x, axis.x_size) ? x : -1;
}

KREG_DEVICE int coordinate_in_y(const GeneralAxis& axis, int x, int tap) {
  const int spread = x + axis.pad - tap * axis.dilation;
  const Divisor::Result y = axis.stride.divide(max(spread, 0));
  return spread >= 0 && y.remainder == 0 && y.quotient < axis.y_size ? y.quotient : -1;
}

// fprop and dgrad: a thread for each pixel and run of the output.
template <GeneralConfig Config>
struct GeneralData {
  using Params = GeneralDataParams;
  static constexpr int threads = general_threads;
  static constexpr int min_blocks = 2;

  using Sum = Accumulator<Config.type>;
  using Reader = RunReader<Config.type>;

  static KREG_DEVICE void run(const Params& params) {
    const EpilogueParams& epilogue = params.epilogue;
    const auto [pixel_block, run_block] = params.run_blocks.divide(blockIdx.x);
    const int pixel = pixel_block * (threads >> params.runs_shift) + (threadIdx.x >> params.runs_shift);
    const int channel = ((run_block << params.runs_shift) + threadIdx.x % (1U << params.runs_shift)) * run_channels;
    wait_for_prior_grid();
    if (pixel >= epilogue.rows || channel >= epilogue.columns) return;

    Run<Sum> sums{};
#pragma unroll 1
    for (int copy = 0; copy < (params.backward ? params.multiplier.value() : 1); ++copy) {
      const auto filter_of = [&](int i) {
        const int own = min(channel + i, epilogue.columns - 1);
        return params.backward ? own * params.multiplier.value() + copy : own;
      };
      const Reader input(params.a, [&](int i) {
        return params.backward ? filter_of(i) : params.multiplier.divide(filter_of(i)).quotient;
      });
      add_window(sums, params, params.pixels.split(pixel), input, Reader(params.b, filter_of));
    }
    GeneralPath<Sum>::finish_run(epilogue, {}, {pixel, channel}, min(epilogue.columns - channel, run_channels), sums);
  }

  static KREG_DEVICE void add_window(Run<Sum>& sums, const Params& params, const RowIndex& at, const Reader& input,
                                     const Reader& filter) {
    const GeneralAxis* axes = params.axes;
    const auto source = [&](int axis, int tap) {
      return params.backward ? coordinate_in_y(axes[axis], at.digits[axis], tap)
                             : coordinate_in_x(axes[axis], at.digits[axis], tap);
    };
    const int width = params.backward ? axes[0].y_size : axes[0].x_size;
    const int height = params.backward ? axes[1].y_size : axes[1].x_size;
#pragma unroll 1
    for (int t = 0; t < axes[2].filter; ++t) {
      const int d = source(2, t);
#pragma unroll 1
      for (int r = 0; d >= 0 && r < axes[1].filter; ++r) {
        const int h = source(1, r);
#pragma unroll 1
        for (int s = 0; h >= 0 && s < axes[0].filter; ++s) {
          const int w = source(0, s);
          if (w < 0) continue;
          const int tap = (t * axes[1].filter + r) * axes[0].filter + s;
          add_products(sums, input(at.digits[3], (d * height + h) * width + w),
                       filter(0, params.flipped ? params.taps - 1 - tap : tap));
        }
      }
    }
  }
};

// A warp for each tap, run and slice of the pixels.
template <GeneralConfig Config>
struct GeneralWgrad {
  using Params = GeneralWgradParams;
  static constexpr int threads = general_threads;
  static constexpr int min_blocks = 2;

  using Reader = RunReader<Config.type>;

  static KREG_DEVICE void run(const Params& params) {
    const EpilogueParams& epilogue = params.epilogue;
    const int warp = blockIdx.x * (threads / warp_size) + warp_index();
    const auto [rest, tap] = params.tap_count.divide(warp);
    const auto [slice, run] = params.runs.divide(rest);
    const int channel = run * run_channels;
    wait_for_prior_grid();
    if (warp >= params.warps) return;

    Run<float> sums = lane_sums(params, params.tap_radix.split(tap), channel, slice);
#pragma unroll 1
    for (int distance = 1; distance < warp_size; distance *= 2) {
#pragma unroll
      for (int i = 0; i < run_channels; ++i) sums[i] += __shfl_xor_sync(all_lanes, sums[i], distance);
    }
    if (lane_index() != 0) return;

    const int row = params.flipped ? params.taps - 1 - tap : tap;
    if (epilogue.split.slices == 1) {
      GeneralPath<float>::finish_run(epilogue, {}, {row, channel}, min(epilogue.columns - channel, run_channels), sums);
    } else {
      const Partials& partials = epilogue.split.partials;
      const int64_t offset = times(slice, partials.slice_stride) + times(row, partials.row_stride) + channel;
      *reinterpret_cast<Run<float>*>(static_cast<float*>(partials.data) + offset) = sums;
    }
  }

  static KREG_DEVICE Run<float> lane_sums(const Params& params, const RowIndex& tap, int channel, int slice) {
    const GeneralAxis* axes = params.axes;
    const auto filter_of = [&](int i) { return min(channel + i, params.epilogue.columns - 1); };
    const Reader x(params.a, [&](int i) { return params.multiplier.divide(filter_of(i)).quotient; });
    const Reader dy(params.b, filter_of);

    Run<float> sums{};
    const int first = slice * params.slice_pixels;
    const int end = first + min(params.slice_pixels, params.all_pixels - first);
#pragma unroll 1
    for (int pixel = first + lane_index(); pixel < end; pixel += warp_size) {
      const RowIndex at = params.pixels.split(pixel);
      int x_pixel = 0;
      int y_pixel = 0;
      bool inside = true;
#pragma unroll
      for (int axis = KREG_MAX_AXES - 1; axis >= 0; --axis) {
        const int coordinate = coordinate_in_x(axes[axis], at.digits[axis], tap.digits[axis]);
        inside &= coordinate >= 0;
        x_pixel = x_pixel * axes[axis].x_size + coordinate;
        y_pixel = y_pixel * axes[axis].y_size + at.digits[axis];
      }
      if (inside) add_products(sums, x(at.digits[3], x_pixel), dy(at.digits[3], y_pixel));
    }
    return sums;
  }
};

}  // namespace kreg::dwconv
