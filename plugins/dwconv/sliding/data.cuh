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

    stage_filters(params, thread);
    if (!active) return;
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

  // A thread's own taps lie far from its neighbour's, so the block reads them together.
  static KREG_DEVICE void stage_filters(const Params& params, const SlidingThread& thread) {
    for_each_element<Config.type>(params.bound.b, times(thread.first_channel, Config.taps()),
                                  thread.block_channels * Config.taps(), [&](uint32_t index, uint32_t bits) {
                                    const int mirrored = index + Config.taps() - 1 - 2 * (index % Config.taps());
                                    staged(params.filter.flipped ? mirrored : index) = to_float<Config.type>(bits);
                                  });
    __syncthreads();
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
