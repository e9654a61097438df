// The grouped kernels, for groups of up to 16 channels. Neighbouring groups make up a bundle, which is one product of
// mma.sync by a block-diagonal filter. Each warp loads its pixels from where they lie straight into registers, and L1
// serves the taps that overlap. So any pass takes one short launch, in any layout and at any alignment.
#pragma once

#include <array>

#include "conv/params/lean_output.hpp"

namespace kreg {

struct GroupedConfig {
  kreg_type type;
  bool wgrad;

  static constexpr int axes = 2;
  static constexpr int side = 16;  // the most channels of a bundle
  static constexpr int batch = 3;  // of taps, whose loads are in flight together
  static constexpr int warps = 8;
  static constexpr int max_taps = 27, max_phases = 4;

  // A small layer takes as long as one warp's instructions do, so a gather's warps have few windows.
  [[nodiscard]] constexpr int lane_windows() const { return wgrad ? 4 : 2; }
  [[nodiscard]] constexpr int warp_windows() const { return 8 * lane_windows(); }
  [[nodiscard]] constexpr int block_windows() const { return warps * warp_windows(); }
  [[nodiscard]] constexpr int blocks_per_sm() const { return wgrad ? 2 : element_bytes() == 2 ? 4 : 3; }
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

// A place in a tensor, which may lie outside it, or the way from one place to another.
struct Pixel {
  int w, h;
  uint32_t offset;  // in bytes; it may wrap

  static KREG_HOST_DEVICE constexpr Pixel in(const BundledTensor& tensor, int w, int h, uint32_t image = 0) {
    const auto term = [](uint32_t index, uint32_t stride) { return index * stride; };
    return {w, h, term(w, tensor.pixel_strides[0]) + term(h, tensor.pixel_strides[1]) + image * tensor.image_stride};
  }
  KREG_HOST_DEVICE constexpr Pixel operator+(const Pixel& way) const {
    return {w + way.w, h + way.h, offset + way.offset};
  }
  [[nodiscard]] KREG_HOST_DEVICE constexpr bool is_in(const BundledTensor& tensor) const {
    return static_cast<uint32_t>(w) < static_cast<uint32_t>(tensor.sizes[0]) &&
           static_cast<uint32_t>(h) < static_cast<uint32_t>(tensor.sizes[1]);
  }
};

// One that only fills up a batch lies far outside any image.
struct alignas(16) GroupedTap {
  Pixel way{INT32_MIN, 0, 0};  // from a window's corner
  int number = 0;              // in the filter

  [[nodiscard]] KREG_HOST_DEVICE constexpr bool exists() const { return way.w != INT32_MIN; }
};

struct GroupedWindows {
  BundledTensor images;  // that the windows move over
  BundledTensor others;  // which has a pixel for each window of each phase
  BundledFilter filter;
  int strides[GroupedConfig::axes];
  Divisor rows[GroupedConfig::axes];  // of windows
  Divisor bundles;
  int count;
  int rounds;  // in each of which every warp takes its windows
};

// Phase by phase, each in whole batches.
using GroupedTaps =
    std::array<GroupedTap, GroupedConfig::max_taps + GroupedConfig::max_phases*(GroupedConfig::batch - 1)>;

// Only a strided dgrad has more than one.
struct GroupedPhase {
  Pixel way;  // from the first phase's pixel
  int end;    // of its taps
};

// `others` is the residual, and also describes the output.
struct GroupedParams : GroupedWindows {
  const void* weights;
  void* out;
  LeanOutput lean;
  bool backwards;
  int spacing[GroupedConfig::axes];  // between the outputs of one phase
  int phase_count;
  GroupedPhase phases[GroupedConfig::max_phases];
  GroupedTaps taps;
};

// A block sums one batch of taps of one bundle, over one slice of the windows.
struct GroupedWgradParams : GroupedWindows {
  Divisor batches;
  void* out;
  kreg_type out_type;
  float alpha;
  int64_t slice_stride;
  GroupedTaps taps;
};

}  // namespace kreg
