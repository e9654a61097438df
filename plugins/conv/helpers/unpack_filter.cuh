#pragma once

#include "conv/helpers/lean_output.cuh"
#include "conv/params/helpers.hpp"

namespace kreg {

// Each thread gathers the sums of one run of the filter, and finishes it.
template <NoConfig>
struct UnpackFilter {
  using Params = UnpackFilterParams;
  static constexpr int threads = helper_threads;
  static constexpr int min_blocks = 2;

  using Path = GeneralPath<float>;

  static KREG_DEVICE void run(const Params& params) {
    const int run = blockIdx.x * threads + threadIdx.x;
    const Divisor::Result place = params.runs_per_row.divide(run);
    const Cell at{place.quotient, place.remainder * Path::run_columns};
    const int last = params.epilogue.columns - 1;
    wait_for_prior_grid();
    if (run >= params.runs) return;

    Run<float> sums;
    if (params.complex) {
      // The real product holds all four products of the parts.
      const float* by_real = params.sums + times(at.row, 2 * params.row_stride);
      const float* by_imaginary = by_real + params.row_stride;
#pragma unroll
      for (int i = 0; i < Path::run_columns; i += 2) {
        const int column = params.places.column(at.row, min(at.column + i, last) / 2, 2);
        sums[i] = by_real[column] - by_imaginary[column + 1];
        sums[i + 1] = by_real[column + 1] + by_imaginary[column];
      }
    } else {
      const float* row = params.sums + times(at.row, params.row_stride);
#pragma unroll
      for (int i = 0; i < Path::run_columns; ++i)
        sums[i] = row[params.places.column(at.row, min(at.column + i, last), 1)];
    }
    finish_run(params.epilogue, params.lean, at, min(last + 1 - at.column, Path::run_columns), sums);
  }
};

}  // namespace kreg
