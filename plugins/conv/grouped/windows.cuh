// The grouped kernels' fprop and dgrad. A block keeps its bundle's filter in shared memory, with zeros between groups.
#pragma once

#include <array>

#include "conv/grouped/bundle.cuh"
#include "conv/helpers/lean_output.cuh"

namespace kreg {

template <GroupedConfig Config>
class GroupedGather {
 public:
  using Params = GroupedParams;
  static constexpr int threads = Config.warps * warp_size;
  static constexpr int min_blocks = Config.blocks_per_sm();
  static_assert(threads == Config.side * Config.side);

  static KREG_DEVICE void run(const Params& params) {
    constexpr int apart = Config.block_windows();
    const auto [chunk, bundle] = params.bundles.divide(blockIdx.x);
    const Access in(params.images, bundle), out(params.others, bundle);
    int first = chunk * params.rounds * apart + warp_index() * Config.warp_windows();
    const int end = min(first + params.rounds * apart, params.count);
    Windows windows = windows_from(params, first);
    wait_for_prior_grid();
    prefetch(params, in, windows);
    const ColumnTerms<lane_channels> terms = stage_filter(params, bundle, out);

#pragma unroll 1
    while (first < end) {
      first += apart;
      if (first < end) prefetch(params, in, windows_from(params, first));
#pragma unroll 1
      for (int number = 0, first_tap = 0; number < params.phase_count; ++number) {
        const GroupedPhase& phase = params.phases[number];
        const Taps taps{std::exchange(first_tap, phase.end), phase.end};
        Values values = sum(params, in, taps, windows);
        if (__any_sync(all_lanes, has_nan(values))) [[unlikely]]
          mend(params, in, taps, windows, values);
        finish(params, out, terms, phase.way, windows, values);
      }
      if (first < end) windows = windows_from(params, settled(first));
    }
  }

 private:
  using Access = Bundle<Config>;
  using Channels = typename Access::Channels;
  using Element = Unsigned<Access::bits>;
  static constexpr int lane_windows = Config.lane_windows(), lane_channels = Access::lane_channels;
  static constexpr int lane_values = lane_windows * lane_channels;
  using Values = Vector<float, lane_values>;  // window by window
  using Windows = std::array<GroupedWindow, lane_windows>;
  static_assert(lane_windows == 2, "the rows of one product");

  struct Taps {
    int first, end;
  };

  static KREG_DEVICE Windows windows_from(const Params& params, int first) {
    return {GroupedWindow::at(params, first + lane_index() / 4),
            GroupedWindow::at(params, first + 8 + lane_index() / 4)};
  }

  // Neighbouring windows share their sectors in planes, so each asks for other channels. A stride leaves pixels between
  // the corners.
  static KREG_DEVICE void prefetch(const Params& params, const Access& in, const Windows& windows) {
#pragma unroll 1
    for (int row = 0; row < min(params.strides[1], 2); ++row) {
      const Pixel way = Pixel::in(params.images, min(lane_index() % 2, params.strides[0] - 1), row);
#pragma unroll
      for (const GroupedWindow& window : windows)
        in.prefetch(window.corner(params) + way, lane_index() / 4 % lane_channels);
    }
  }

  static KREG_DEVICE uint32_t staged_weight(int tap, int slot, int channel) {
    return dynamic_shared_address() + tap * Config.tap_bytes() + (slot * Config.side + channel) * sizeof(Element);
  }

  // Each thread takes the taps of one pair of channels. The epilogue's terms arrive meanwhile.
  static KREG_DEVICE ColumnTerms<lane_channels> stage_filter(const Params& params, int bundle, const Access& out) {
    constexpr int together = Config.batch * Config.batch;
    const BundledFilter& filter = params.filter;
    const int in_bundle = threadIdx.x / Config.side, channel = threadIdx.x % Config.side;
    const int element = filter_element(filter, bundle, in_bundle, channel);
    const Element* from = static_cast<const Element*>(params.weights) + element;
    const uint32_t to = params.backwards ? staged_weight(0, slot_of(channel), in_bundle)
                                         : staged_weight(0, slot_of(in_bundle), channel);
    prefetch_column_terms(params.lean, out.channel(0));
#pragma unroll 1
    for (int first = 0; first < filter.taps; first += together) {
      uint32_t weights[together];
#pragma unroll
      for (int i = 0; i < together; ++i)
        weights[i] =
            load_if<Access::bits>(element >= 0 && first + i < filter.taps, from + (first + i) * filter.tap_stride);
#pragma unroll
      for (int i = 0; i < together; ++i) {
        if (first + i < filter.taps)
          shared_at<Element>(to + (first + i) * Config.tap_bytes()) = Access::rounded(weights[i]);
      }
    }
    const ColumnTerms<lane_channels> terms(params.lean, [&](int i) { return out.channel(i); });
    __syncthreads();
    return terms;
  }

  static KREG_DEVICE Values sum(const Params& params, const Access& in, Taps taps, const Windows& windows) {
    const Pixel corners[] = {windows[0].corner(params), windows[1].corner(params)};
    float sums[2][4] = {};
#pragma unroll 1
    for (int first = taps.first; first < taps.end; first += Config.batch) {
      const GroupedTap* batch = &params.taps[first];
      const auto loaded = in.template load<Config.batch * lane_windows>(
          [&](int i) { return corners[i % lane_windows] + batch[i / lane_windows].way; });
#pragma unroll
      for (int i = 0; i < Config.batch; ++i)
        multiply(loaded[i * lane_windows], loaded[i * lane_windows + 1], batch[i].number, sums);
    }
    Values values;
#pragma unroll
    for (int i = 0; i < lane_values; ++i) values[i] = sums[i % lane_channels / 2][i / lane_channels * 2 + i % 2];
    return values;
  }

  static KREG_DEVICE void multiply(const Channels& upper, const Channels& lower, int tap, float (&sums)[2][4]) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto weights = shared_at<Channels>(staged_weight(tap, half * 8, lane_index() * lane_channels));
#pragma unroll
      for (int word = 0; word < Access::words; word += 2) {
        const Words block{{upper[word], lower[word], upper[word + 1], lower[word + 1]}};
        mma<Config.type, Config.type>(sums[half], transformed<uint32_t>(block, Access::rounded), &weights[word]);
      }
    }
  }

  static KREG_DEVICE bool has_nan(const Values& values) {
    float total = 0;
#pragma unroll
    for (int i = 0; i < lane_values; ++i) total += values[i];
    return isnan(total);
  }

  // The zeros of the padding and between groups turn an Inf into a NaN. So this sums each NaN again without them. The
  // values rotate past the one copy of its code.
  static KREG_DEVICE void mend(const Params& params, const Access& in, Taps taps, const Windows& windows,
                               Values& values) {
#pragma unroll 1
    for (int turn = 0; turn < lane_values; ++turn) {
      float value = values[0];
      const int channel = lane_index() % 4 * lane_channels + turn % lane_channels;
      const GroupedWindow window = turn < lane_channels ? windows[0] : windows[1];
      if (isnan(value)) value = exact_sum(params, in, taps, window.corner(params), channel);
#pragma unroll
      for (int i = 1; i < lane_values; ++i) values[i - 1] = values[i];
      values[lane_values - 1] = value;
    }
    __syncwarp();
  }

  static KREG_DEVICE float exact_sum(const Params& params, const Access& in, Taps taps, Pixel corner, int channel) {
    const BundledFilter& filter = params.filter;
    const int depth = (params.backwards ? filter.group_filters : filter.group_channels).value();
    const int first =
        (params.backwards ? filter.group_channels : filter.group_filters).divide(channel).quotient * depth;
    float sum = 0;
#pragma unroll 1
    for (int tap = taps.first; tap < taps.end; ++tap) {
      const Pixel pixel = corner + params.taps[tap].way;
      if (!pixel.is_in(params.images)) continue;
#pragma unroll 1
      for (int term = first; term < min(first + depth, in.channels()); ++term) {
        const uint32_t weight = staged_weight(params.taps[tap].number, slot_of(channel), term);
        sum = fmaf(factor(Access::rounded(in.element(pixel, term))), factor(shared_at<Element>(weight)), sum);
      }
    }
    return sum;
  }

  // As the instruction reads it. Before sm_90, rounding to tf32 leaves low bits for that to ignore.
  static KREG_DEVICE float factor(uint32_t element) {
    return widened(Config.type == KREG_TYPE_TF32 ? element & 0xffffe000 : element);
  }

  static KREG_DEVICE float widened(uint32_t element) {
    constexpr kreg_type stored = Config.type == KREG_TYPE_TF32 ? KREG_TYPE_F32 : Config.type;
    return to_float<stored>(element);
  }

  static KREG_DEVICE void finish(const Params& params, const Access& out, const ColumnTerms<lane_channels>& terms,
                                 Pixel phase, const Windows& windows, Values& values) {
    const LeanOutput& lean = params.lean;
    Pixel pixels[lane_windows];
#pragma unroll
    for (int i = 0; i < lane_windows; ++i) pixels[i] = windows[i].in(params.others, params.spacing) + phase;
#pragma unroll
    for (int i = 0; i < lane_values; ++i) values[i] = terms.apply(values[i], i % lane_channels);
    if (lean.residual != nullptr) {
      const auto residual = out.template load<lane_windows>([&](int i) { return pixels[i]; });
#pragma unroll
      for (int i = 0; i < lane_values; ++i) {
        const int bit = i % lane_channels * Access::bits;
        values[i] = fmaf(widened(residual[i / lane_channels][bit / 32] >> bit % 32), lean.beta, values[i]);
      }
    }
    activate_by_turns<lane_channels>(lean, values);
    Vector<uint32_t, lane_windows * Access::words> words;
#pragma unroll
    for (int i = 0; i < lane_windows * Access::words; ++i) {
      if constexpr (Access::bits == 16) {
        words[i] = pair_from_floats<Config.type>(values[2 * i], values[2 * i + 1]);
      } else {
        words[i] = __float_as_uint(values[i]);
      }
    }
    out.store(params.out, pixels, bits_as<Vector<Channels, lane_windows>>(words));
  }
};

}  // namespace kreg
