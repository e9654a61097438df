// A gemm with quantised weights, block scales, a gate or experts. Only a run knows how many rows an expert has, so a
// task is a share of whatever it has, in one block of the output's columns.
#pragma once

#include <kreg/quantized.h>

#include "cpu/kernels/rows.hpp"

namespace kreg::cpu {

// Up to this many rows stream past b where it lies. It is the tile of `streamed`, whose loops they share.
inline constexpr Tile few_rows_tile{4, 16, 4096};

// For a few rows and one strip of quantised weights.
struct alignas(line_bytes) FewRowsScratch {
  static constexpr int most_groups = few_rows_tile.k / 16;

  float permuted[few_rows_tile.m][few_rows_tile.k];
  float group_sums[few_rows_tile.m][most_groups];
  float scales[most_groups * KREG_TILED_COLUMNS];
  float offsets[most_groups * KREG_TILED_COLUMNS];
  int group_of_step[most_groups];
};

// One layout for every level of processor.
struct SpecialScratch {
  static constexpr Tile largest_tile{14, 32, 256};
  static constexpr int most_rows = 252;     // that are summed at once: whole tiles at every level
  static constexpr int most_columns = 256;  // of b, in one task
  static constexpr int left_pitch = largest_tile.k + 16;
  static constexpr int strip_pitch = most_columns + 16;

  float left[(most_rows + 16) * left_pitch];
  float panel[largest_tile.k * largest_tile.n];
  float staging[16 * left_pitch];
  // Each half of a gate may start and end inside a panel.
  float sums[most_rows * (most_columns + 2 * largest_tile.n)];
  float strips[2][largest_tile.m * strip_pitch];
  FewRowsScratch few_rows;
};

struct SpecialJob {
  kreg_problem problem;
  Formats formats;
  int64_t row_blocks;
  int64_t column_blocks;
  struct {
    size_t bytes = sizeof(SpecialScratch);
  } scratch;

  [[nodiscard]] constexpr int64_t out_columns() const {
    return problem.gate != KREG_GATE_NONE ? problem.n / 2 : problem.n;
  }
  [[nodiscard]] constexpr int64_t tasks() const { return problem.batch * row_blocks * column_blocks; }
};

struct SpecialConfig : ProductConfig {
  using Params = Task<SpecialJob>;
};

}  // namespace kreg::cpu

namespace kreg {

extern const HostRows<cpu::SpecialConfig> special_rows;

}  // namespace kreg
