// fprop and dgrad. Each input row is added to all the output rows that are open; then the oldest are complete.
// s8 runs in f32 too, which holds its sums exactly.
#pragma once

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

    WalkPlace source = WalkPlace::of(params.in, item, channel, first_step * rows_in, item.end_step * rows_in,
                                     item.column_tile * Config.column_step_in());
    if (!active) source.end_row = 0;
    Reader in(params.bound.a, params.in, source, thread.lane);
    RowWalk<Config.columns> out(params.out, WalkPlace::of(params.out, item, channel, item.first_step * rows_out,
                                                          item.end_step * rows_out, item.column_tile * Config.columns));
    wait_for_prior_grid();

    // Reads run one step ahead.
    typename Reader::Row ahead[rows_in];
    const auto read_ahead = [&] {
#pragma unroll
      for (int row = 0; row < rows_in; ++row) in.read(ahead[row]);
    };
    in.prefetch_first_rows();
    read_ahead();

    const StagedTerms terms(params.terms_offset);
    terms.stage(params.bound.out, thread.first_channel, thread.block_channels);
    const bool finite = stage_filters(params, thread);
    if (!active) return;
    Taps taps;
#pragma unroll
    for (int i = 0; i < Config.taps() * vector; ++i) {
      taps[i / vector][i % vector] = staged((thread.lane * vector + i % vector) * Config.taps() + i / vector);
    }

    Sums sums[Config.open_rows()] = {};
    const auto store = [&](const Sums& complete) {
      Out(params.bound.out, out.offset(), params.out.walk_column_stride, out.present()).finish(complete, [&](int i) {
        return terms[thread.lane * vector + i];
      });
      out.advance();
    };

    // In one loop with the steps that only drain, the others would copy all the open sums too.
    const int end_adding = drains && finite ? min(item.end_step, params.end_reading_step) : item.end_step;
    int step = first_step;
#pragma unroll 1
    for (; step < end_adding; ++step) {
      Pixels pixels;
#pragma unroll
      for (int row = 0; row < rows_in; ++row) widen(pixels[row], ahead[row]);
      read_ahead();
      move_up(sums);
      add(sums, pixels, taps);
      if (step < item.first_step) continue;

      Sums complete = sums[0];
#pragma unroll 1
      for (int row = 0; row < rows_out; ++row, complete = sums[rows_out - 1]) {
        if (!finite) [[unlikely]]
          sum_term_by_term(complete, params, in, row, thread.lane);
        store(complete);
      }
    }
#pragma unroll 1
    for (; drains && step < item.end_step; ++step) {
      move_up(sums);
      if (step >= item.first_step) store(sums[0]);
    }
  }

 private:
  static constexpr int vector = Config.channels;
  static constexpr int rows_in = Config.rows_in();
  static constexpr int rows_out = Config.rows_out();
  static constexpr bool drains = Config.reach() > 3;  // the padding below the image is worth a loop of its own
  static_assert(!drains || rows_out == 1);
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
    const uint32_t filters = pinned(dynamic_shared_address());
    for_each_element<Config.type>(params.bound.b, times(thread.first_channel, Config.taps()),
                                  thread.block_channels * Config.taps(), [&](uint32_t index, uint32_t bits) {
                                    const int mirrored = index + Config.taps() - 1 - 2 * (index % Config.taps());
                                    shared_at<float>(filters + (params.filter.flipped ? mirrored : index) * 4) =
                                        Packed<Config.type, 1>{{bits}}[0];
                                    if constexpr (!is_integer(Config.type))
                                      finite &= isfinite(Packed<Config.type, 1>{{bits}}[0]);
                                  });
    return __syncthreads_and(finite) != 0 || is_integer(Config.type);
  }

  // The walk multiplies the padding as zeros, which an Inf among the taps turns into NaNs. This sums a completed row
  // again, from a reader that is two steps ahead.
  static KREG_DEVICE void sum_term_by_term(Sums& sums, const Params& params, const Reader& in, int row, int lane) {
    constexpr SlidingConfig config = Config;
    constexpr uint32_t count = config.columns * vector;
#pragma unroll 1
    for (uint32_t i = 0; i < count; ++i) {
      float sum = 0;
#pragma unroll 1
      for (uint32_t rows_back = 0; rows_back < config.reach() * rows_in; ++rows_back) {
        const int steps_back = rows_back / rows_in;
        const int r = config.filter_row(rows_back % rows_in, row + steps_back * rows_out);
        const int rows_on = rows_back % rows_in - (steps_back + 2) * rows_in;
#pragma unroll 1
        for (int column = 0; column < config.columns_in(); ++column) {
          const int s = config.filter_column(column, i / vector);
          if (r >= config.filter || !within(s, config.filter) || !in.holds(rows_on, column)) continue;
          sum = fmaf(load_float<Config.type>(params.bound.a, in.offset(rows_on, column) + i % vector),
                     staged((lane * vector + i % vector) * config.taps() + r * config.filter + s), sum);
        }
      }
#pragma unroll
      for (int j = 0; j < count; ++j) sums[j] = j + 1 < count ? sums[j + 1] : sum;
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
