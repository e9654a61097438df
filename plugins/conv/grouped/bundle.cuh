// What the grouped kernels load. A lane has four channels of a bundle, chosen by its place in its quad, of each of its
// pixels. As the depth of a product that shuffles the channels, but in the same way for both operands.
#pragma once

#include "common/device/multiplier/mma_instruction.cuh"
#include "conv/helpers/registers.cuh"
#include "conv/params/grouped.hpp"

namespace kreg {

struct Pixel {
  int w, h, image;

  KREG_DEVICE bool is_in(const BundledTensor& tensor) const {
    return static_cast<uint32_t>(w) < static_cast<uint32_t>(tensor.sizes[0]) &&
           static_cast<uint32_t>(h) < static_cast<uint32_t>(tensor.sizes[1]);
  }
  KREG_DEVICE uint32_t offset_in(const BundledTensor& tensor) const {
    const auto term = [](uint32_t index, uint32_t stride) { return index * stride; };
    return term(w, tensor.pixel_strides[0]) + term(h, tensor.pixel_strides[1]) + term(image, tensor.image_stride);
  }
};

// A window past the last one lies so far above its image that all its taps do.
KREG_DEVICE Pixel window_at(const GroupedWindows& windows, int number) {
  constexpr int far_above = -(1 << 24);
  const auto [rest, w] = windows.rows[0].divide(number);
  const auto [image, h] = windows.rows[1].divide(rest);
  return {w, number < windows.count ? h : far_above, image};
}

KREG_DEVICE Pixel pixel_under(const GroupedWindows& windows, Pixel window, int w_offset, int h_offset) {
  return {window.w * windows.axes[0].stride + w_offset, window.h * windows.axes[1].stride + h_offset, window.image};
}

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

  KREG_DEVICE void prefetch(Pixel pixel) const {
    if (!pixel.is_in(tensor_)) return;
    const int step = tensor_.channel_stride == Config.element_bytes() ? Config.side : 1;
#pragma unroll 1
    for (int channel = 0; channel < channels_; channel += step) prefetch_to_l2(address(tensor_.data, pixel, channel));
  }

  KREG_DEVICE uint32_t element(Pixel pixel, int channel) const {
    return load_if<bits>(true, address(tensor_.data, pixel, channel));
  }

  // Pixels and channels that do not exist are zeros.
  template <int Count>
  KREG_DEVICE Vector<Channels, Count> load(const Pixel (&pixels)[Count]) const {
    Vector<Channels, Count> loaded{};
    if (tensor_.in_quads) {
#pragma unroll
      for (int i = 0; i < Count; ++i)
        loaded[i] = load_words_if<words>(has(pixels[i], 0), address(tensor_.data, pixels[i], own()));
      return loaded;
    }
#pragma unroll
    for (int i = 0; i < Count * lane_channels; ++i) {
      const int pixel = i / lane_channels, number = i % lane_channels;
      loaded[pixel][number * bits / 32] +=
          load_if<bits>(has(pixels[pixel], number), address(tensor_.data, pixels[pixel], own() + number))
          << number * bits % 32;
    }
    return loaded;
  }

  // Into a tensor that is laid out as this one is.
  KREG_DEVICE void store(void* data, Pixel pixel, const Channels& channels) const {
    if (tensor_.in_quads) return store_if(has(pixel, 0), address(data, pixel, own()), bits_as<Quad>(channels));
#pragma unroll
    for (int i = 0; i < lane_channels; ++i) {
      store_if(has(pixel, i), address(data, pixel, own() + i),
               static_cast<Unsigned<bits>>(channels[i * bits / 32] >> i * bits % 32));
    }
  }

  static KREG_DEVICE uint32_t rounded(uint32_t word) {
    return Config.type == KREG_TYPE_TF32 ? rounded_for_tf32_mma(word) : word;
  }

 private:
  using Quad = std::conditional_t<words == 2, uint2, uint4>;

  static KREG_DEVICE int own() { return lane_index() % 4 * lane_channels; }
  KREG_DEVICE bool has(Pixel pixel, int number) const { return pixel.is_in(tensor_) && own() + number < channels_; }

  KREG_DEVICE char* address(const void* data, Pixel pixel, int channel) const {
    return static_cast<char*>(const_cast<void*>(data)) +
           (pixel.offset_in(tensor_) + (first_ + channel) * tensor_.channel_stride);
  }

  const BundledTensor& tensor_;
  int first_, channels_;
};

// Where a channel of a bundle stands among the rows or columns of a product, so that each lane's four lie together.
KREG_DEVICE int slot_of(int channel) { return (channel & 1) | (channel & 2) << 2 | (channel & 12) >> 1; }

}  // namespace kreg
