#pragma once

#include "common/device/epilogue/general.cuh"
#include "common/device/epilogue/split.cuh"
#include "common/device/helpers/rows.hpp"

namespace kreg {

// A small output with many slices has too few pieces to hide the loads' latency, so several warps share each piece.
template <FinishConfig Config>
struct Finish {
  using Params = FinishParams;
  static constexpr int threads = helper_threads;
  static constexpr int min_blocks = 2;

  using Sum = Accumulator<Config.sum_type>;
  using Path = GeneralPath<Sum>;

  static KREG_DEVICE void add(Run<Sum>& sums, const Run<Sum>& more) {
#pragma unroll
    for (int i = 0; i < Path::run_columns; ++i) sums[i] = add_wrapping(sums[i], more[i]);
  }

  // This launch lasts a few microseconds, and the general path's cold instructions would double that.
  static KREG_DEVICE void store_plain(const Tensor& out, int64_t offset, const Run<Sum>& sums) {
    if (out.type == KREG_TYPE_F32) {
      *reinterpret_cast<Run<Sum>*>(static_cast<Sum*>(out.data) + offset) = sums;
      return;
    }
    Vector<uint32_t, Path::run_columns / 2> pairs;
#pragma unroll
    for (int i = 0; i < Path::run_columns; i += 2) {
      pairs[i / 2] = out.type == KREG_TYPE_F16 ? pair_from_floats<KREG_TYPE_F16>(sums[i], sums[i + 1])
                                               : pair_from_floats<KREG_TYPE_BF16>(sums[i], sums[i + 1]);
    }
    *reinterpret_cast<decltype(pairs)*>(static_cast<uint16_t*>(out.data) + offset) = pairs;
  }

  static KREG_DEVICE void run(const Params& params) {
    __shared__ Run<Sum> shares[threads / warp_size][2][warp_size];
    const EpilogueParams& epilogue = params.epilogue;
    const int warp = warp_index();
    const int lane = lane_index();
    const int share = warp & (params.warps_per_piece - 1);
    const int piece = blockIdx.x * (threads / warp_size / params.warps_per_piece) + warp / params.warps_per_piece;
    const Divisor::Result across = params.pieces_per_strip.divide(piece);
    const Divisor::Result down = params.strips.divide(across.quotient);
    const Divisor::Result batch = params.inner_batches.divide(down.quotient);
    const Cell origin{down.remainder * strip_rows, across.remainder * Path::piece_columns};

    const Partials& partials = epilogue.split.partials;
    const Sum* starts[2];
    int64_t out_offsets[2];
    bool inside[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Cell cell = run_cell(lane, half, Path::run_columns);
      const Cell at{origin.row + cell.row, origin.column + cell.column};
      inside[half] = piece < params.pieces && at.row < epilogue.rows && at.column < epilogue.columns;
      starts[half] = static_cast<const Sum*>(partials.data) + times(down.quotient, partials.batch_stride) +
                     times(at.row, partials.row_stride) + at.column;
      out_offsets[half] = epilogue.out.view.row_offset({batch.quotient, batch.remainder}, {{at.row}}) + at.column;
    }
    wait_for_prior_grid();

    Run<Sum> sums[2] = {};
#pragma unroll 4
    for (int slice = share; slice < epilogue.split.slices; slice += params.warps_per_piece) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const auto* run = reinterpret_cast<const Run<Sum>*>(starts[half] + times(slice, partials.slice_stride));
        add(sums[half], inside[half] ? *run : Run<Sum>{});
      }
    }
    for (int half = 0; half < 2; ++half) shares[warp][half][lane] = sums[half];
    __syncthreads();

    if (share != 0 || piece >= params.pieces) return;
    const auto whole_run = [&](int half) {
      Run<Sum> whole{};
#pragma unroll 2
      for (int other = 0; other < params.warps_per_piece; ++other) add(whole, shares[warp + other][half][lane]);
      return whole;
    };
    if constexpr (std::is_same_v<Sum, float>) {
      if (params.plain) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          if (inside[half]) store_plain(epilogue.out, out_offsets[half], whole_run(half));
        }
        return;
      }
    }
    Path::finish_piece(epilogue, {batch.quotient, batch.remainder}, origin,
                       [&](Cell cell) { return whole_run(cell.row / 8); });
  }
};

}  // namespace kreg
