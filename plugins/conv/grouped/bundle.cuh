// What the grouped kernels load. A lane has four channels of a bundle, chosen by its place in its quad, of each of its
// pixels. As the depth of a product that shuffles the channels, but in the same way for both operands.
#pragma once

#include "common/device/multiplier/mma_instruction.cuh"
#include "common/device/ptx/registers.cuh"
#include "conv/params/grouped.hpp"

namespace kreg {

// A window past the last one lies so far above its image that all its taps do.
struct GroupedWindow {
  int w, h, image;

  static KREG_DEVICE GroupedWindow at(const GroupedWindows& windows, int number) {
    constexpr int far_above = -(1 << 24);
    const auto [rest, w] = windows.rows[0].divide(number);
    const auto [image, h] = windows.rows[1].divide(rest);
    return {w, number < windows.count ? h : far_above, image};
  }
  KREG_DEVICE Pixel in(const BundledTensor& tensor, const int (&steps)[GroupedConfig::axes]) const {
    return Pixel::in(tensor, w * steps[0], h * steps[1], image);
  }
  KREG_DEVICE Pixel corner(const GroupedWindows& windows) const { return in(windows.images, windows.strides); }
};

// The element of the filter that joins two channels of a bundle, or a negative number if they are of different groups.
KREG_DEVICE int filter_element(const BundledFilter& filter, int bundle, int in_bundle, int channel) {
  const int number = bundle * filter.bundle_filters + in_bundle;
  const auto [group, in_group] = filter.group_channels.divide(channel);
  const bool exists = in_bundle < filter.bundle_filters && number < filter.filters &&
                      group == filter.group_filters.divide(in_bundle).quotient;
  return exists ? number * filter.filter_stride + in_group * filter.channel_stride : -1;
}

template <GroupedConfig Config>
class Bundle {
 public:
  static constexpr int lane_channels = 4;
  static constexpr int bits = 8 * Config.element_bytes();
  static constexpr int words = lane_channels * bits / 32;
  using Channels = Vector<uint32_t, words>;

  KREG_DEVICE Bundle(const BundledTensor& tensor, int number)
      : tensor_(tensor),
        first_(number * tensor.bundle_channels),
        channels_(min(tensor.bundle_channels, tensor.channels - first_)) {}

  KREG_DEVICE int channels() const { return channels_; }
  // Of the tensor. A lane that has fewer than four repeats the bundle's last.
  KREG_DEVICE int channel(int number) const { return first_ + min(own() + number, channels_ - 1); }

  // Asks L2 for one of the lane's four channels.
  KREG_DEVICE void prefetch(Pixel pixel, int number) const {
    if (pixel.is_in(tensor_)) prefetch_to_l2(address(tensor_.data, pixel, channel(number)));
  }

  KREG_DEVICE uint32_t element(Pixel pixel, int in_bundle) const {
    return load_if<bits>(true, address(tensor_.data, pixel, first_ + in_bundle));
  }

  // `pixel_at` gives each of the pixels. Those outside the tensor are zeros.
  template <int Count, class PixelAt>
  KREG_DEVICE Vector<Channels, Count> load(PixelAt pixel_at) const {
    Vector<Channels, Count> loaded{};
    if (tensor_.in_quads) {
      const int quad = first_ + min(own(), channels_ - lane_channels);
#pragma unroll
      for (int i = 0; i < Count; ++i)
        loaded[i] = load_words_if<words>(pixel_at(i).is_in(tensor_), address(tensor_.data, pixel_at(i), quad));
      return loaded;
    }
    uint32_t channels[lane_channels];  // settled, or their addresses would take registers outside this call
#pragma unroll
    for (int i = 0; i < lane_channels; ++i) channels[i] = first_ + min(settled(own()) + i, channels_ - 1);
#pragma unroll
    for (int i = 0; i < Count * lane_channels; ++i) {
      const Pixel pixel = pixel_at(i / lane_channels);
      const int number = i % lane_channels;
      loaded[i / lane_channels][number * bits / 32] +=
          load_if<bits>(pixel.is_in(tensor_), address(tensor_.data, pixel, channels[number])) << number * bits % 32;
    }
    return loaded;
  }

  // Into a tensor that is laid out as this one is.
  template <int Count>
  KREG_DEVICE void store(void* data, const Pixel (&pixels)[Count], const Vector<Channels, Count>& values) const {
    const int first = settled(own());
    const auto put = [&](int pixel, int number, auto value) {
      store_if(pixels[pixel].is_in(tensor_) && first + number < channels_,
               const_cast<char*>(address(data, pixels[pixel], first_ + first + number)), value);
    };
    if (tensor_.in_quads) {
#pragma unroll
      for (int i = 0; i < Count; ++i) put(i, 0, bits_as<Quad>(values[i]));
      return;
    }
#pragma unroll
    for (int i = 0; i < Count * lane_channels; ++i) {
      const int bit = i % lane_channels * bits;
      put(i / lane_channels, i % lane_channels,
          static_cast<Unsigned<bits>>(values[i / lane_channels][bit / 32] >> bit % 32));
    }
  }

  static KREG_DEVICE uint32_t rounded(uint32_t word) {
    return Config.type == KREG_TYPE_TF32 ? rounded_for_tf32_mma(word) : word;
  }

 private:
  using Quad = std::conditional_t<words == 2, uint2, uint4>;

  static KREG_DEVICE int own() { return lane_index() % 4 * lane_channels; }

  KREG_DEVICE const char* address(const void* data, Pixel pixel, uint32_t channel) const {
    return static_cast<const char*>(data) + channel * tensor_.channel_stride + pixel.offset;
  }

  const BundledTensor& tensor_;
  int first_, channels_;
};

// Where a channel of a bundle stands among the rows or columns of a product, so that each lane's four lie together.
KREG_DEVICE int slot_of(int channel) { return (channel & 1) | (channel & 2) << 2 | (channel & 12) >> 1; }

}  // namespace kreg
