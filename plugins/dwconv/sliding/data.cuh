// fprop and dgrad. Each input row is added to all the output rows that are open; then the oldest are complete.
// s8 runs in f32 too, which holds its sums exactly.
#pragma once

#include "dwconv/device/correlate.cuh"
#include "dwconv/device/store.cuh"
#include "dwconv/sliding/rows.cuh"

namespace kreg::dwconv {

template <SlidingConfig Config>
class SlidingData {
 public:
  using Params = SlidingParams;
  static constexpr int threads = Config.max_threads;
  static constexpr int min_blocks = Config.min_blocks;

  static KREG_DEVICE void run(const Params& params) {
    const SlidingThread thread(params, vector);
    const int index = thread.item_block * params.slots + thread.slot;
    const int channel = pinned(thread.first_channel + thread.lane * vector);
    const bool active = index < params.items && channel < params.channels;
    const SlidingItem item = pinned(params.item(index));
    const int first_step = max(item.first_step - (Config.reach() - 1), params.first_reading_step);

    const int end_row = active ? params.in.first_row + item.end_step * rows_in : 0;
    Reader in(params.bound.a, params.in,
              {item.image, channel, params.in.first_row + first_step * rows_in,
               params.in.first_column + item.column_tile * Config.column_step_in(), end_row},
              thread.lane);
    RowWalk<Config.columns> out(params.out, {item.image, channel, params.out.first_row + item.first_step * rows_out,
                                             params.out.first_column + item.column_tile * Config.columns, INT32_MAX});
    wait_for_prior_grid();

    // Reads run one step ahead.
    typename Reader::Row ahead[rows_in];
    const auto read_ahead = [&] {
#pragma unroll
      for (int row = 0; row < rows_in; ++row) in.read(ahead[row]);
    };
    read_ahead();

    const bool finite = stage_filters(params, thread);
    if (!active) return;
    if (!finite) [[unlikely]]
      return sum_term_by_term(params, item, channel, thread.lane);
    Taps taps;
#pragma unroll
    for (int i = 0; i < Config.taps() * vector; ++i) {
      taps[i / vector][i % vector] = staged((thread.lane * vector + i % vector) * Config.taps() + i / vector);
    }

    Sums sums[Config.open_rows()] = {};
    const auto complete = [&](int step) {
      if (step < item.first_step) return;
#pragma unroll
      for (int row = 0; row < rows_out; ++row) {
        Out(params.bound.out, out.offset(), params.out.column_stride, out.present()).any(sums[row], [&](int i) {
          return channel_terms(params.bound.out, channel + i);
        });
        out.advance();
      }
    };

    int step = first_step;
#pragma unroll 1
    for (; step < (drains ? min(item.end_step, params.end_reading_step) : item.end_step); ++step) {
      Pixels pixels;
#pragma unroll
      for (int row = 0; row < rows_in; ++row) widen(pixels[row], ahead[row]);
      read_ahead();
      move_up(sums);
      add(sums, pixels, taps);
      complete(step);
    }
#pragma unroll 1
    for (; drains && step < item.end_step; ++step) {
      move_up(sums);
      complete(step);
    }
  }

 private:
  static constexpr int vector = Config.channels;
  static constexpr int rows_in = Config.rows_in();
  static constexpr int rows_out = Config.rows_out();
  static constexpr bool drains = Config.reach() > 3;  // the padding below the image is worth a loop of its own
  using Reader = InputReader<Config>;
  using Out = Store<Config.type, vector, Config.columns>;
  using Sums = typename Out::Values;
  using Taps = float[Config.taps()][vector];
  using Pixels = float[rows_in][Config.columns_in()][vector];

  static KREG_DEVICE float& staged(int index) { return shared_at<float>(dynamic_shared_address() + index * 4); }

  // A thread's own taps lie far from its neighbour's, so the block reads them together. Returns whether they are all
  // finite.
  static KREG_DEVICE bool stage_filters(const Params& params, const SlidingThread& thread) {
    bool finite = true;
    for_each_element<Config.type>(params.bound.b, times(thread.first_channel, Config.taps()),
                                  thread.block_channels * Config.taps(), [&](uint32_t index, uint32_t bits) {
                                    const int mirrored = index + Config.taps() - 1 - 2 * (index % Config.taps());
                                    staged(params.filter.flipped ? mirrored : index) = to_float<Config.type>(bits);
                                    if constexpr (!is_integer(Config.type))
                                      finite &= isfinite(to_float<Config.type>(bits));
                                  });
    return __syncthreads_and(finite) != 0 || is_integer(Config.type);
  }

  // Along one axis, the input that a tap joins to an output, both counted as the walks count them. Only whole strides
  // count in a dgrad, which otherwise gets a number that is outside every image.
  static KREG_DEVICE int input_of(int output, int tap) {
    constexpr SlidingConfig config = Config;
    if (!config.spreads()) return output * config.stride + tap;
    const int spread = output + (config.reach() - 1) * config.stride - tap;
    return spread % config.stride == 0 ? spread / config.stride : INT32_MIN / 2;
  }

  // The walk multiplies the padding as zeros, which an Inf among the taps would turn into NaNs.
  static KREG_DEVICE void sum_term_by_term(const Params& params, const SlidingItem& item, int channel, int lane) {
    const SlidingImages& in = params.in;
    const SlidingImages& out = params.out;
#pragma unroll 1
    for (int row = item.first_step * rows_out; row < item.end_step * rows_out; ++row) {
#pragma unroll 1
      for (int i = 0; i < Config.columns * vector; ++i) {
        const int column = item.column_tile * Config.columns + i / vector;
        const int own = channel + i % vector;
        if (!within(out.first_row + row, out.height) || !within(out.first_column + column, out.width)) continue;
        const auto image = Plane<Config.type>::of(params.bound.a, in, item.image, channel, i % vector);
        float sum = 0;
#pragma unroll 1
        for (int tap = 0; tap < Config.taps(); ++tap) {
          const int h = in.first_row + input_of(row, tap / Config.filter) - (Config.reach() - 1) * rows_in;
          const int w = in.first_column + input_of(column, tap % Config.filter);
          if (!within(h, in.height) || !within(w, in.width)) continue;
          sum = fmaf(image.at(h, w), staged((lane * vector + i % vector) * Config.taps() + tap), sum);
        }
        const int64_t offset = out.offset(item.image, channel) + i % vector +
                               times(out.first_row + row, out.row_stride) +
                               times(out.first_column + column, out.column_stride);
        Store<Config.type, 1>(params.bound.out, offset).any({{sum}}, [&](int) {
          return channel_terms(params.bound.out, own);
        });
      }
    }
  }

  // Costs no instruction where products follow: the first of them reads one register and writes another.
  static KREG_DEVICE void move_up(Sums (&sums)[Config.open_rows()]) {
#pragma unroll
    for (int row = 0; row < Config.open_rows(); ++row) {
      sums[row] = row + rows_out < Config.open_rows() ? sums[row + rows_out] : Sums{};
    }
  }

  static KREG_DEVICE void add(Sums (&sums)[Config.open_rows()], const Pixels& pixels, const Taps& taps) {
#pragma unroll
    for (int i = 0; i < rows_in * Config.columns_in() * vector; ++i) {
      const int channel = i % vector;
      const int column_in = i / vector % Config.columns_in();
      const int row_in = i / vector / Config.columns_in();
      for_each_product<Config>(row_in, column_in, [&](int row, int column, int tap) {
        float& sum = sums[row][column * vector + channel];
        sum = fmaf(pixels[row_in][column_in][channel], taps[tap][channel], sum);
      });
    }
  }
};

}  // namespace kreg::dwconv
