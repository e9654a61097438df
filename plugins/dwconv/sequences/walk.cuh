// How a warp of a sequence kernel walks over its items, and brings their pixels to its lanes.
#pragma once

#include "dwconv/device/elements.cuh"
#include "dwconv/sequences/params.hpp"

namespace kreg::dwconv {

// Neighbouring pixels in shared memory, which a warp reaches in two ways. Lane l has either the pixels l + 32 i, as in
// global memory, or the quads from 2 l on. With the odd quads half a strip after the even ones, neither way has a bank
// conflict.
class Strip {
 public:
  using Quad = Vector<float, SequenceConfig::quad>;

  KREG_DEVICE explicit Strip(uint32_t address)
      : spread_(address + offset_of(lane_index() / quad) + lane_index() % quad * sizeof(float)),
        own_(address + lane_index() * sizeof(Quad)) {}

  KREG_DEVICE float& spread(int i) const { return shared_at<float>(spread_ + offset_of(i * warp_size / quad)); }
  KREG_DEVICE Quad& own(int i) const { return shared_at<Quad>(own_ + offset_of(i)); }

 private:
  static constexpr int quad = SequenceConfig::quad;
  static constexpr int half_bytes = SequenceConfig::strip_bytes / 2;
  static_assert(half_bytes % 128 == 64);

  static KREG_DEVICE uint32_t offset_of(int index) { return index % 2 * half_bytes + index / 2 * sizeof(Quad); }

  uint32_t spread_, own_;
};

template <SequenceConfig Config>
class SequenceWalk {
 public:
  struct Item {
    int image, column;  // of its first output
  };

  int channel, slice;
  Strip inputs, outputs;

  // `warp` counts those of the grid, and `memory` is its share of the block's.
  KREG_DEVICE SequenceWalk(const SequenceParams& params, int warp, uint32_t memory)
      : channel(params.channels.divide(warp).remainder),
        slice(params.channels.divide(warp).quotient),
        inputs(memory),
        outputs(memory + Config.strip_bytes),
        params_(params),
        filter_(memory + 2 * Config.strip_bytes) {}

  // The room for the filter, as floats or as quads.
  template <class T = float>
  KREG_DEVICE T& weights(int first_tap) const {
    return shared_at<T>(filter_ + first_tap * sizeof(float));
  }

  KREG_DEVICE int first() const { return slice * params_.slice_items; }
  KREG_DEVICE int end() const { return first() + min(params_.slice_items, params_.items - first()); }

  KREG_DEVICE Item item_at(int index) const {
    const Divisor::Result at = params_.row_items.divide(index);
    return {at.quotient, at.remainder * Config.segment};
  }

  // Calls `body` with each item, once its inputs, and in wgrad its dy, are in the strips. Meanwhile those of the next
  // are on their way. What lies outside a row is zero.
  template <class Body>
  KREG_DEVICE void for_each_item(Body body) const {
    Item next = item_at(first());
    Bits<input_loads> x;
    Bits<Config.lane_outputs> dy;
    const auto fetch = [&] {
      x = load<input_loads>(params_.bound.a, params_.in, next, -params_.filter.pad_left);
      if constexpr (Config.wgrad) dy = load<Config.lane_outputs>(params_.bound.b, params_.out, next, 0);
    };
    fetch();
#pragma unroll 1
    for (int index = first() + 1; index <= end(); ++index) {
      const Item item = next;
      __syncwarp();
      stage(x, inputs);
      if constexpr (Config.wgrad) stage(dy, outputs);
      __syncwarp();
      next = item_at(index);
      if (index < end()) fetch();
      body(item);
    }
  }

  // Calls `body(tap, window)` with the first of every four taps. Output i of the lane meets `window[i + j]` through the
  // j-th of them. The last four may reach past the filter.
  template <class Body>
  KREG_DEVICE void for_each_four_taps(Body body) const {
    Strip::Quad quads[3] = {{}, inputs.own(0), inputs.own(1)};
#pragma unroll
    for (int tap = 0; tap < Config.max_taps; tap += Config.quad) {
      if (tap > 0 && tap >= params_.filter.width) break;
      quads[0] = quads[1], quads[1] = quads[2], quads[2] = inputs.own(tap / Config.quad + 2);
      body(tap, [&](int i) { return quads[i / Config.quad][i % Config.quad]; });
    }
  }

 private:
  template <int Count>
  using Bits = Vector<uint32_t, Count>;
  static constexpr int input_loads = Config.lane_outputs + Config.max_taps / warp_size;

  template <int Count>
  KREG_DEVICE Bits<Count> load(const void* data, const Images& images, Item item, int shift) const {
    const int column = item.column + shift + lane_index();
    const auto* from = static_cast<const Element<Config.type>*>(data) + images.offset(item.image, channel) + column;
    Bits<Count> bits;
#pragma unroll
    for (int i = 0; i < Count; ++i)
      bits[i] =
          load_if<kreg_type_bits(Config.type)>(within(column + i * warp_size, images.width), from + i * warp_size);
    return bits;
  }

  template <int Count>
  static KREG_DEVICE void stage(const Bits<Count>& bits, const Strip& strip) {
#pragma unroll
    for (int i = 0; i < Count; ++i) strip.spread(i) = Packed<Config.type, 1>{{bits[i]}}[0];
  }

  const SequenceParams& params_;
  uint32_t filter_;
};

}  // namespace kreg::dwconv
