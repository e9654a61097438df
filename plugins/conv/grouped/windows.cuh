// The grouped kernels' fprop and dgrad. A block keeps its bundle's filter in shared memory, with zeros between groups.
#pragma once

#include "conv/grouped/bundle.cuh"
#include "conv/helpers/lean_output.cuh"

namespace kreg {

template <GroupedConfig Config>
class GroupedGather {
 public:
  using Params = GroupedParams;
  static constexpr int threads = Config.warps() * warp_size;
  static constexpr int min_blocks = Config.blocks_per_sm();

  static KREG_DEVICE void run(const Params& params) {
    const auto [chunk, bundle] = params.bundles.divide(blockIdx.x);
    const Access in(params.images, bundle), out(params.others, bundle);
    const auto prefetch = [&](int first) {
      in.prefetch(pixel_under(params, window_at(params, first + lane_index()), 0, 0));
    };
    int first = chunk * params.rounds * threads + warp_index() * warp_size;
    const int end = min(first + params.rounds * threads, params.count);
    wait_for_prior_grid();
    prefetch(first);
    if (lane_index() == 0) prefetch_column_terms(params.lean, out.channel(0));
    stage_filter(params, bundle);
    const ColumnTerms<lane_channels> terms(params.lean, [&](int i) { return out.channel(i); });
    __syncthreads();

#pragma unroll 1
    for (; first < end; first += threads) {
      if (first + threads < end) prefetch(first + threads);
      Pixel windows[lane_windows];
#pragma unroll
      for (int i = 0; i < lane_windows; ++i) windows[i] = window_at(params, window_number(first, i));
#pragma unroll 1
      for (Phase phase{}; phase.h < params.spacing[1]; phase = phase.next(params)) {
        Values values = sum(params, in, phase, windows);
        if (has_nan(values)) [[unlikely]]
          mend(params, in, phase, first, values);
        finish(params, out, terms, phase, windows, values);
      }
    }
  }

 private:
  using Access = Bundle<Config>;
  using Channels = typename Access::Channels;
  using Element = Unsigned<Access::bits>;
  static constexpr int lane_windows = Config.lane_windows, lane_channels = Access::lane_channels;
  static constexpr int lane_values = lane_windows * lane_channels;
  using Values = Vector<float, lane_values>;  // window by window

  struct Phase {
    int w, h;

    KREG_DEVICE Phase next(const Params& params) const {
      return w + 1 < params.spacing[0] ? Phase{w + 1, h} : Phase{0, h + 1};
    }
  };

  // The taps of one phase along one axis.
  struct Taps {
    const WindowAxis& axis;
    const TapRun& run;

    KREG_DEVICE Taps(const WindowAxis& along, int phase) : axis(along), run(along.phases[phase]) {}
    KREG_DEVICE int count() const { return run.empty ? 0 : run.count.value(); }
    KREG_DEVICE int offset(int tap) const { return run.first_offset + tap * axis.dilation; }
    KREG_DEVICE int number(int tap) const { return run.first_tap + tap * axis.tap_step; }
  };

  static KREG_DEVICE int window_number(int first, int own) { return first + own * 8 + lane_index() / 4; }

  static KREG_DEVICE uint32_t staged_weight(int tap, int slot, int channel) {
    return dynamic_shared_address() + tap * Config.tap_bytes() + (slot * Config.side + channel) * sizeof(Element);
  }

  static KREG_DEVICE void stage_filter(const Params& params, int bundle) {
    constexpr int together = Config.batch * Config.batch;
    constexpr int pairs = Config.side * Config.side / threads;
    const BundledFilter& filter = params.filter;
    const int channel = threadIdx.x % Config.side;
#pragma unroll 1
    for (int first = 0; first < filter.taps; first += together) {
      uint32_t weights[pairs][together];
      const auto for_each_weight = [&](auto visit) {
#pragma unroll
        for (int i = 0; i < pairs * together; ++i) {
          visit((i / together * threads + threadIdx.x) / Config.side, first + i % together,
                weights[i / together][i % together]);
        }
      };
      for_each_weight([&](int in_bundle, int tap, uint32_t& weight) {
        const int element = filter_element(filter, bundle, in_bundle, channel);
        weight = load_if<Access::bits>(element >= 0 && tap < filter.taps, static_cast<const Element*>(params.weights) +
                                                                              (element + tap * filter.tap_stride));
      });
      for_each_weight([&](int in_bundle, int tap, uint32_t weight) {
        const uint32_t to = params.backwards ? staged_weight(tap, slot_of(channel), in_bundle)
                                             : staged_weight(tap, slot_of(in_bundle), channel);
        if (tap < filter.taps) shared_at<Element>(to) = Access::rounded(weight);
      });
    }
  }

  static KREG_DEVICE Values sum(const Params& params, const Access& in, Phase phase,
                                const Pixel (&windows)[lane_windows]) {
    const Taps along_w(params.axes[0], phase.w), along_h(params.axes[1], phase.h);
    float sums[lane_windows / 2][2][4] = {};
#pragma unroll 1
    for (int row = 0; row < along_h.count(); ++row) {
#pragma unroll 1
      for (int first = 0; first < along_w.count(); first += Config.batch) {
        Pixel pixels[Config.batch * lane_windows];
#pragma unroll
        for (int i = 0; i < Config.batch * lane_windows; ++i) {
          const int tap = first + i / lane_windows;
          pixels[i] = pixel_under(params, windows[i % lane_windows],
                                  tap < along_w.count() ? along_w.offset(tap) : INT32_MIN, along_h.offset(row));
        }
        const auto loaded = in.load(pixels);
#pragma unroll
        for (int i = 0; i < Config.batch; ++i) {
          if (first + i < along_w.count())
            multiply(&loaded[i * lane_windows], along_h.number(row) + along_w.number(first + i), sums);
        }
      }
    }
    Values values;
#pragma unroll
    for (int i = 0; i < lane_values; ++i) {
      const int window = i / lane_channels, channel = i % lane_channels;
      values[i] = sums[window / 2][channel / 2][window % 2 * 2 + channel % 2];
    }
    return values;
  }

  static KREG_DEVICE void multiply(const Channels* pixels, int tap, float (&sums)[lane_windows / 2][2][4]) {
    Channels weights[2];
#pragma unroll
    for (int half = 0; half < 2; ++half)
      weights[half] = shared_at<Channels>(staged_weight(tap, half * 8, lane_index() * lane_channels));
#pragma unroll
    for (int strip = 0; strip < lane_windows / 2; ++strip) {
#pragma unroll
      for (int word = 0; word < Access::words; word += 2) {
        const Channels &upper = pixels[2 * strip], &lower = pixels[2 * strip + 1];
        const Words block{{Access::rounded(upper[word]), Access::rounded(lower[word]), Access::rounded(upper[word + 1]),
                           Access::rounded(lower[word + 1])}};
#pragma unroll
        for (int half = 0; half < 2; ++half)
          mma<Config.type, Config.type>(sums[strip][half], block, &weights[half][word]);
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
  static KREG_DEVICE void mend(const Params& params, const Access& in, Phase phase, int first, Values& values) {
#pragma unroll 1
    for (int turn = 0; turn < lane_values; ++turn) {
      float value = values[0];
      const int channel = lane_index() % 4 * lane_channels + turn % lane_channels;
      if (isnan(value))
        value = exact_sum(params, in, phase, window_at(params, window_number(first, turn / lane_channels)), channel);
#pragma unroll
      for (int i = 1; i < lane_values; ++i) values[i - 1] = values[i];
      values[lane_values - 1] = value;
    }
  }

  static KREG_DEVICE float exact_sum(const Params& params, const Access& in, Phase phase, Pixel window, int channel) {
    const BundledFilter& filter = params.filter;
    const int depth = (params.backwards ? filter.group_filters : filter.group_channels).value();
    const int first =
        (params.backwards ? filter.group_channels : filter.group_filters).divide(channel).quotient * depth;
    const Taps along_w(params.axes[0], phase.w), along_h(params.axes[1], phase.h);
    float sum = 0;
#pragma unroll 1
    for (int row = 0; row < along_h.count(); ++row) {
#pragma unroll 1
      for (int tap = 0; tap < along_w.count(); ++tap) {
        const Pixel pixel = pixel_under(params, window, along_w.offset(tap), along_h.offset(row));
        if (!pixel.is_in(params.images)) continue;
#pragma unroll 1
        for (int term = first; term < min(first + depth, in.channels()); ++term) {
          const uint32_t weight = staged_weight(along_h.number(row) + along_w.number(tap), slot_of(channel), term);
          sum = fmaf(widened(Access::rounded(in.element(pixel, term))), widened(shared_at<Element>(weight)), sum);
        }
      }
    }
    return sum;
  }

  static KREG_DEVICE float widened(uint32_t element) {
    return to_float < Config.type == KREG_TYPE_TF32 ? KREG_TYPE_F32 : Config.type > (element);
  }

  static KREG_DEVICE void finish(const Params& params, const Access& out, const ColumnTerms<lane_channels>& terms,
                                 Phase phase, const Pixel (&windows)[lane_windows], Values& values) {
    const LeanOutput& lean = params.lean;
    Pixel pixels[lane_windows];
#pragma unroll
    for (int i = 0; i < lane_windows; ++i) {
      pixels[i] = {windows[i].w * params.spacing[0] + phase.w, windows[i].h * params.spacing[1] + phase.h,
                   windows[i].image};
    }
#pragma unroll
    for (int i = 0; i < lane_values; ++i) values[i] = terms.apply(values[i], i % lane_channels);
    if (lean.residual != nullptr) {
      const auto residual = out.load(pixels);
#pragma unroll
      for (int i = 0; i < lane_values; ++i) {
        const int bit = i % lane_channels * Access::bits;
        values[i] = fmaf(widened(residual[i / lane_channels][bit / 32] >> bit % 32), lean.beta, values[i]);
      }
    }
    activate_by_turns<lane_channels>(lean, values);
#pragma unroll
    for (int i = 0; i < lane_windows; ++i) {
      const float* own = &values[i * lane_channels];
      Channels channels;
#pragma unroll
      for (int word = 0; word < Access::words; ++word) {
        if constexpr (Access::bits == 16) {
          channels[word] = pair_from_floats<Config.type>(own[2 * word], own[2 * word + 1]);
        } else {
          channels[word] = __float_as_uint(own[word]);
        }
      }
      out.store(params.out, pixels[i], channels);
    }
  }
};

}  // namespace kreg
