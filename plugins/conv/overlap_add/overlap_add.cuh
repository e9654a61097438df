// See conv/params/overlap_add.hpp. Each thread sums one run of one pixel of dx, and finishes it.
#pragma once

#include "common/device/epilogue/general.cuh"
#include "common/device/epilogue/split.cuh"
#include "common/device/helpers/rows.hpp"
#include "conv/params/overlap_add.hpp"

namespace kreg {

template <FinishConfig Config>
class OverlapAdd {
 public:
  using Params = OverlapAddParams;
  static constexpr int threads = helper_threads;
  static constexpr int min_blocks = 2;

  static KREG_DEVICE void run(const Params& params) {
    const int item = blockIdx.x * threads + threadIdx.x;
    const auto [outer, inner] = (params.runs_first ? params.runs : params.pixel_count).divide(item);
    const Cell at{params.runs_first ? outer : inner, (params.runs_first ? inner : outer) * Path::run_columns};
    const int count = min(params.epilogue.columns - at.column, Path::run_columns);
    int offsets[Path::run_columns];
#pragma unroll
    for (int i = 0; i < Path::run_columns; ++i) {
      const auto [group, column] = params.group_columns.divide(at.column + min(i, count - 1));
      offsets[i] = group * params.group_stride + static_cast<int>(params.filter.column_offset(column));
    }
    wait_for_prior_grid();
    if (item >= params.items) return;

    const RowIndex x = params.pixels.split_in_four(at.row);
    const OverlapAxis* axes = params.axes;
    Run<Sum> sums{};
    for_each_landing(axes[2], x.digits[2], [&](int d, int t) {
      for_each_landing(axes[1], x.digits[1], [&](int h, int r) {
        for_each_landing(axes[0], x.digits[0], [&](int w, int s) {
          const int pixel = ((x.digits[3] * axes[2].y_size + d) * axes[1].y_size + h) * axes[0].y_size + w;
          const int tap = (t * axes[1].filter + r) * axes[0].filter + s;
          const Sum* products = static_cast<const Sum*>(params.products) + times(pixel, params.pixel_stride) +
                                times(params.flipped ? params.taps - 1 - tap : tap, params.filter.row_strides[0]);
#pragma unroll
          for (int i = 0; i < Path::run_columns; ++i) sums[i] = add_wrapping(sums[i], products[offsets[i]]);
        });
      });
    });
    Path::finish_run(params.epilogue, {}, at, count, sums);
  }

 private:
  using Sum = Accumulator<Config.sum_type>;
  using Path = GeneralPath<Sum>;

  // Calls `visit(y, tap)` for each pair that lands on `x`.
  template <class Visit>
  static KREG_DEVICE void for_each_landing(const OverlapAxis& axis, int x, Visit visit) {
    const int reach = (axis.filter - 1) * axis.dilation.value();
#pragma unroll 1
    for (int y = min(axis.stride.divide(x + axis.pad).quotient, axis.y_size - 1); y >= 0; --y) {
      const int distance = x + axis.pad - y * axis.stride.value();
      if (distance > reach) break;
      const Divisor::Result tap = axis.dilation.divide(distance);
      if (tap.remainder == 0) visit(y, tap.quotient);
    }
  }
};

}  // namespace kreg
