// The Padding of the conv loaders: see common/device/epilogue/repair.cuh. A sum stops at its first NaN, so data that is
// full of them, as after an overflow in training, is not slow.
#pragma once

#include "common/device/epilogue/repair.cuh"
#include "common/device/ptx/convert.cuh"
#include "conv/params/padding_terms.hpp"

namespace kreg {

template <kreg_type Type>
KREG_DEVICE float element_at(const void* data, int64_t offset) {
  return to_float<Type>(static_cast<const Unsigned<kreg_type_bits(Type)>*>(data)[offset]);
}

// For loaders whose Params have `terms`, `windows` and `steps`. A step is `Depth` channels deep.
template <kreg_type Type, int Depth>
struct GatherPadding {
  static constexpr Factor unpadded = Factor::b;

  static KREG_DEVICE bool exists(const auto& params) { return params.terms.padded; }

  static KREG_DEVICE float exact_sum(const auto& params, const Work& work, Cell at) {
    const PaddedTerms& terms = params.terms;
    const PhaseTaps taps(params.windows, work.batch);
    const Window window = params.windows.window(at.row);
    const int group = params.windows.group(work.batch);
    float sum = 0;
#pragma unroll 1
    for (int step = work.first_step; step < work.first_step + work.steps && !isnan(sum); ++step) {
      const auto [tap, k_block] = params.steps.step(taps, step);
      const Point pixel = window.corner + tap.offset;
      if (!params.windows.inside(pixel)) continue;
      const int64_t image = terms.pixel_offset(pixel, window.image, group);
      const int64_t filter = times(group, terms.matrix_group_stride) + times(at.column, terms.extent_stride) +
                             times(tap.number, terms.tap_stride);
#pragma unroll 1
      for (int channel = k_block * Depth; channel < min((k_block + 1) * Depth, terms.channels) && !isnan(sum);
           ++channel) {
        if (terms.fold.is_padding(pixel.w, channel)) continue;
        sum = fmaf(element_at<Type>(terms.images, image + channel),
                   element_at<Type>(terms.matrices, filter + times(channel, terms.depth_stride)), sum);
      }
    }
    return sum;
  }
};

// For loaders whose Params have `terms`, `windows` and `columns`. A step is `Depth` windows deep.
template <kreg_type Type, int Depth>
struct WgradPadding {
  static constexpr Factor unpadded = Factor::a;

  static KREG_DEVICE bool exists(const auto& params) { return params.terms.padded; }

  static KREG_DEVICE float exact_sum(const auto& params, const Work& work, Cell at) {
    const PaddedTerms& terms = params.terms;
    const auto [tap, channel] = params.columns.per_tap.divide(at.column);
    if (channel >= terms.channels) return 0;
    const Point offset = params.columns.tap_offset(params.windows, work.batch.outer + tap);
    const int64_t gradient = times(work.batch.inner, terms.matrix_group_stride) + at.row;
    const int end = min((work.first_step + work.steps) * Depth, terms.windows);
    float sum = 0;
#pragma unroll 1
    for (int number = work.first_step * Depth; number < end && !isnan(sum); ++number) {
      const Window window = params.windows.window(number);
      const Point pixel = window.corner + offset;
      if (!params.windows.inside(pixel) || terms.fold.is_padding(pixel.w, channel)) continue;
      sum = fmaf(element_at<Type>(terms.images, terms.pixel_offset(pixel, window.image, work.batch.inner) + channel),
                 element_at<Type>(terms.matrices, gradient + times(number, terms.depth_stride)), sum);
    }
    return sum;
  }
};

}  // namespace kreg
