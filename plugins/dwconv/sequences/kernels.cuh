// The padding and the taps past the filter's end are multiplied as zeros, which would turn an Inf into NaNs. So a sum
// that is not finite is computed again, term by term.
#pragma once

#include "dwconv/device/correlate.cuh"
#include "dwconv/device/store.cuh"
#include "dwconv/sequences/walk.cuh"

namespace kreg::dwconv {

template <SequenceConfig Config>
class SequenceKernel {
 public:
  using Params = SequenceParams;
  static constexpr int threads = Config.warps * warp_size;
  static constexpr int min_blocks = Config.blocks_per_sm();

  static KREG_DEVICE void run(const Params& params) {
    const int in_block = warp_index(), warp = blockIdx.x * Config.warps + in_block;
    const Walk walk(params, warp, dynamic_shared_address() + in_block * Config.warp_bytes);
    wait_for_prior_grid();
    if (warp >= params.warps) return;
    if constexpr (Config.wgrad) {
      sum_taps(params, walk);
    } else {
      convolve(params, walk);
    }
  }

 private:
  using Walk = SequenceWalk<Config>;
  using Item = typename Walk::Item;
  using Quad = Strip::Quad;
  static constexpr int quad = Config.quad, outputs = Config.lane_outputs;
  using Out = Store<Config.type, 1, outputs>;

  static KREG_DEVICE void convolve(const Params& params, const Walk& walk) {
    const Filter& filter = params.filter;
    const auto* weights = static_cast<const Element<Config.type>*>(params.bound.b) + times(walk.channel, filter.width);
    constexpr Divisor across_lanes(warp_size);
    const int lane = lane_index();
    const uint32_t weight = load_if<kreg_type_bits(Config.type)>(lane < filter.width, weights + filter.stored_at(lane));
    const ChannelTerms terms = channel_terms(params.bound.out, walk.channel);

    walk.for_each_item([&](Item item) {
      // Only here, so that the weight and the first inputs travel together.
      walk.weights(lane) = Packed<Config.type, 1>{{weight}}[0];
      __syncwarp();
      float sums[outputs / quad][quad] = {};
      walk.for_each_four_taps([&](int tap, auto window) {
        const Quad taps = walk.template weights<Quad>(tap);
#pragma unroll
        for (int j = 0; j < quad; ++j) {
#pragma unroll
          for (int i = 0; i < outputs; ++i)
            sums[i / quad][i % quad] = fmaf(window(i + j), taps[j], sums[i / quad][i % quad]);
        }
      });
#pragma unroll
      for (int i = 0; i < outputs / quad; ++i) walk.outputs.own(i) = {{sums[i][0], sums[i][1], sums[i][2], sums[i][3]}};
      if (!all_finite(sums)) [[unlikely]]
        redo_outputs(params, walk, item);
      __syncwarp();

      typename Out::Values values;
#pragma unroll
      for (int i = 0; i < outputs; ++i) values[i] = walk.outputs.spread(i);
      const int column = item.column + lane;
      const uint32_t present = places_below(params.out.width - column, across_lanes, outputs);
      Out(params.bound.out, params.out.offset(item.image, walk.channel) + column, warp_size, present)
          .finish(values, [&](int) { return terms; });
    });
  }

  static KREG_DEVICE void redo_outputs(const Params& params, const Walk& walk, Item item) {
    const auto x = Plane<Config.type>::of(params.bound.a, params.in, item.image, walk.channel);
    const auto filter = Plane<Config.type>::of(params.bound.b, params.filter, walk.channel);
    const int first = item.column + lane_index() * outputs - params.filter.pad_left;
#pragma unroll 1
    for (int i = 0; i < outputs; ++i)
      walk.outputs.own(i / quad)[i % quad] = correlate(filter, {0, 0, 1, filter.width}, x, 0, first + i);
  }

  static KREG_DEVICE void sum_taps(const Params& params, const Walk& walk) {
    float sums[Config.max_taps] = {};
    walk.for_each_item([&](Item) {
      const Quad dy[] = {walk.outputs.own(0), walk.outputs.own(1)};
      walk.for_each_four_taps([&](int tap, auto window) {
#pragma unroll
        for (int i = 0; i < outputs; ++i) {
#pragma unroll
          for (int j = 0; j < quad; ++j) sums[tap + j] = fmaf(window(i + j), dy[i / quad][i % quad], sums[tap + j]);
        }
      });
    });

    const int tap = lane_index();
    float sum = total_of_own_tap(sums);
    if (tap >= params.filter.width) return;
    if (!isfinite(sum)) [[unlikely]]
      sum = redo_tap(params, walk, tap);
    const int64_t filter =
        times(walk.slice, params.tap_strides.slice) + times(walk.channel, params.tap_strides.channel);
    store_tap<Config.type>(params.bound.out, filter + params.filter.stored_at(tap), sum);
  }

  // In each round, two lanes share out the taps that they have left, and add up their sums of those.
  template <int Left>
  static KREG_DEVICE float total_of_own_tap(const float (&sums)[Left]) {
    if constexpr (Left == 1) {
      return sums[0];
    } else {
      constexpr int half = Left / 2;
      const bool upper = (lane_index() & half) != 0;
      float kept[half];
#pragma unroll
      for (int i = 0; i < half; ++i)
        kept[i] =
            (upper ? sums[half + i] : sums[i]) + __shfl_xor_sync(all_lanes, upper ? sums[i] : sums[half + i], half);
      return total_of_own_tap(kept);
    }
  }

  static KREG_DEVICE float redo_tap(const Params& params, const Walk& walk, int tap) {
    float sum = 0;
#pragma unroll 1
    for (int index = walk.first(); index < walk.end(); ++index) {
      const Item item = walk.item_at(index);
      const auto x = Plane<Config.type>::of(params.bound.a, params.in, item.image, walk.channel);
      const auto dy = Plane<Config.type>::of(params.bound.b, params.out, item.image, walk.channel);
      sum += correlate(dy, {0, item.column, 1, Config.segment}, x, 0, tap - params.filter.pad_left);
    }
    return sum;
  }
};

}  // namespace kreg::dwconv
