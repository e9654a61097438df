// The grouped kernels, for groups of up to 16 channels. Neighbouring groups make up a bundle, which is one product of
// mma.sync by a block-diagonal filter. Each warp loads its pixels from where they lie straight into registers, and L1
// serves the taps that overlap. So any pass takes one short launch, in any layout and at any alignment.
#pragma once

#include "conv/params/lean_output.hpp"
#include "conv/params/windows.hpp"

namespace kreg {

struct GroupedConfig {
  kreg_type type;
  bool wgrad;

  static constexpr int axes = 2;
  static constexpr int side = 16;         // the most channels of a bundle
  static constexpr int lane_windows = 4;  // a warp takes 32 windows at a time
  static constexpr int batch = 3;         // of taps along w, whose loads are in flight together

  [[nodiscard]] constexpr int warps() const { return wgrad ? 8 : 4; }
  [[nodiscard]] constexpr int blocks_per_sm() const { return wgrad ? 2 : 4; }
  [[nodiscard]] constexpr int element_bytes() const { return kreg_type_bits(type) / 8; }
  [[nodiscard]] constexpr int tap_bytes() const { return side * side * element_bytes(); }
};

// x, y or a gradient of one. Strides count bytes.
struct BundledTensor {
  const void* data;
  int pixel_strides[GroupedConfig::axes], image_stride, channel_stride;
  int sizes[GroupedConfig::axes];
  int channels, bundle_channels;
  bool in_quads;  // each four channels of a bundle lie side by side, and are aligned
};

// The filter or its gradient. Strides count elements.
struct BundledFilter {
  int filter_stride, channel_stride, tap_stride;
  int filters, bundle_filters, taps;
  Divisor group_filters, group_channels;
};

struct GroupedWindows {
  BundledTensor images;  // that the windows move over
  BundledTensor others;  // which has a pixel for each window of each phase
  BundledFilter filter;
  WindowAxis axes[GroupedConfig::axes];
  Divisor rows[GroupedConfig::axes];  // of windows
  Divisor bundles;
  int count;
  int rounds;  // in each of which a warp takes its 32 windows
};

// `others` is the residual, and also describes the output.
struct GroupedParams : GroupedWindows {
  const void* weights;
  void* out;
  LeanOutput lean;
  bool backwards;
  int spacing[GroupedConfig::axes];  // between the outputs of one phase
};

// A block sums one batch of taps of one bundle, over one slice of the windows.
struct GroupedWgradParams : GroupedWindows {
  Divisor batches_along[GroupedConfig::axes];
  void* out;
  kreg_type out_type;
  float alpha;
  int64_t slice_stride;
};

}  // namespace kreg
