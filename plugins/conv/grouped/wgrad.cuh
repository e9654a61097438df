// The grouped kernels' wgrad. The sums run over pixels, so each warp transposes what it loads. The sums between
// different groups are dropped, and those of the warps are added in a fixed order.
#pragma once

#include "common/device/epilogue/thread_map.hpp"
#include "common/device/ptx/convert.cuh"
#include "conv/grouped/bundle.cuh"

namespace kreg {

template <GroupedConfig Config>
class GroupedWgrad {
 public:
  using Params = GroupedWgradParams;
  static constexpr int threads = Config.warps * warp_size;
#if __CUDA_ARCH__ > 900
  static constexpr int min_blocks = Config.type == KREG_TYPE_TF32 ? 1 : Config.blocks_per_sm();  // two would spill
#else
  static constexpr int min_blocks = Config.blocks_per_sm();
#endif
  static_assert(threads == Config.side * Config.side && threads == Config.block_windows());

  static KREG_DEVICE void run(const Params& params) {
    __shared__ Vector<float, 4> totals[Config.warps][Config.batch][2][warp_size];
    const auto [bundles, batch] = params.batches.divide(blockIdx.x);
    const auto [slice, bundle] = params.bundles.divide(bundles);
    const Access x(params.images, bundle), dy(params.others, bundle);
    const GroupedTap* taps = &params.taps[batch * Config.batch];
    const int warp = warp_index();
    int first = slice * params.rounds * threads + warp * warp_size;
    const int end = min(first + params.rounds * threads, params.count);
    wait_for_prior_grid();

    Vector<float, 4> sums[Config.batch][2] = {};
#pragma unroll 1
    for (; first < end; first += threads) {
      if (first + threads < end) {
        const auto ahead = GroupedWindow::at(params, first + threads + lane_index());
        x.prefetch(ahead.corner(params) + taps[0].way, lane_index() / 4 % Access::lane_channels);
        dy.prefetch(ahead.in(params.others, {1, 1}), lane_index() / 4 % Access::lane_channels);
      }
      Pixel corners[lane_windows], places[lane_windows];
#pragma unroll
      for (int i = 0; i < lane_windows; ++i) {
        const auto window = GroupedWindow::at(params, first + i * 8 + lane_index() / 4);
        corners[i] = window.corner(params);
        places[i] = window.in(params.others, {1, 1});
      }
      const auto pixel_at = [&](int tap, int window) { return corners[window] + taps[tap].way; };
      auto gradients = dy.template load<lane_windows>([&](int i) { return places[i]; });
      const auto inputs = x.template load<Config.batch * lane_windows>(
          [&](int i) { return pixel_at(i / lane_windows, i % lane_windows); });
#pragma unroll
      for (int i = 0; i < lane_windows; ++i) gradients[i] = transposed(gradients[i]);
#pragma unroll
      for (int tap = 0; tap < Config.batch; ++tap) {
        multiply(gradients, &inputs[tap * lane_windows], sums[tap],
                 [&](int window) { return pixel_at(tap, window).is_in(params.images); });
      }
    }

#pragma unroll
    for (int i = 0; i < Config.batch * 2; ++i) totals[warp][i / 2][i % 2][lane_index()] = sums[i / 2][i % 2];
    __syncthreads();
    const int filter = threadIdx.x / Config.side, channel = threadIdx.x % Config.side;
    const int element = filter_element(params.filter, bundle, filter, channel);
    if (element < 0) return;
    const Cell at{slot_of(filter), slot_of(channel)};
#pragma unroll 1
    for (int tap = 0; tap < Config.batch && taps[tap].exists(); ++tap) {
      float total = 0;
#pragma unroll
      for (const auto& own : totals)
        total += own[tap][at.column / 8][at.row % 8 * 4 + at.column % 8 / 2][at.row / 8 * 2 + at.column % 2];
      store(params, times(slice, params.slice_stride) + element + taps[tap].number * params.filter.tap_stride, total);
    }
  }

 private:
  using Access = Bundle<Config>;
  using Channels = typename Access::Channels;
  static constexpr int lane_windows = Config.lane_windows();
  static constexpr int pair_words = Access::words / 2;

  // Of eight pixels, gives a lane the two of its place in its quad: in its quad's slot, and then in that plus 8.
  static KREG_DEVICE Channels transposed(const Channels& channels) {
    if constexpr (Access::bits == 16) {
      return {{transposed_matrix(channels[0]), transposed_matrix(channels[1])}};
    } else {
      Channels pixels;
#pragma unroll
      for (int i = 0; i < Access::words; i += 2) {
        const uint32_t first = Access::rounded(channels[i]), second = Access::rounded(channels[i + 1]);
        const uint32_t low = transposed_matrix(__byte_perm(first, second, 0x5410));
        const uint32_t high = transposed_matrix(__byte_perm(first, second, 0x7632));
        pixels[i] = __byte_perm(low, high, 0x5410);
        pixels[i + 1] = __byte_perm(low, high, 0x7632);
      }
      return pixels;
    }
  }

  // dy counts as zero where x is padding, since an Inf times the padding would be a NaN.
  template <class IsInside>
  static KREG_DEVICE void multiply(const Vector<Channels, lane_windows>& gradients, const Channels* inputs,
                                   Vector<float, 4> (&sums)[2], IsInside is_inside) {
    // The words along the depth, for each half of the slots.
    uint32_t a[2][lane_windows * pair_words], b[2][lane_windows * pair_words];
#pragma unroll
    for (int i = 0; i < lane_windows; ++i) {
      const Channels across = transposed(inputs[i]);
      // Bits 0 and 4 tell of this lane's two pixels.
      const uint32_t inside = __ballot_sync(all_lanes, is_inside(i)) >> lane_index() % 4 * 8;
#pragma unroll
      for (int word = 0; word < Access::words; ++word) {
        const uint32_t mask =
            Access::bits == 16 ? ((inside & 0x11) * 0x1001 & 0x10001) * 0xffff : 0 - (inside >> word % 2 * 4 & 1);
        a[word / pair_words][i * pair_words + word % pair_words] = gradients[i][word] & mask;
        b[word / pair_words][i * pair_words + word % pair_words] = across[word];
      }
    }
#pragma unroll
    for (int word = 0; word < lane_windows * pair_words; word += 2) {
      const Words block{{a[0][word], a[1][word], a[0][word + 1], a[1][word + 1]}};
#pragma unroll
      for (int half = 0; half < 2; ++half) mma<Config.type, Config.type>(sums[half].values, block, &b[half][word]);
    }
  }

  static KREG_DEVICE void store(const Params& params, int64_t index, float sum) {
    const float value = sum * params.alpha;
    if (params.out_type == KREG_TYPE_F32) {
      static_cast<float*>(params.out)[index] = value;
    } else {
      static_cast<uint16_t*>(params.out)[index] =
          params.out_type == KREG_TYPE_F16 ? from_float<KREG_TYPE_F16>(value) : from_float<KREG_TYPE_BF16>(value);
    }
  }
};

}  // namespace kreg
