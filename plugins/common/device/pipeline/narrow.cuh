// One warp's product in a narrow kernel: see common/device/stages/narrow_config.hpp.
#pragma once

#include "common/device/epilogue/thread_map.hpp"
#include "common/device/loader/narrow_reader.cuh"

namespace kreg {

template <NarrowConfig Config>
class NarrowProduct {
 public:
  using Reader = NarrowReader<Config>;
  static constexpr int lane_rows = Reader::lane_lines, lane_columns = 2 * lane_rows;
  using Values = Vector<Vector<float, lane_columns>, lane_rows>;

#if __CUDA_ARCH__ > 900
  static constexpr int min_blocks = Config.blocks_per_sm - 1;  // the same code takes more registers there
#else
  static constexpr int min_blocks = Config.blocks_per_sm;
#endif

  // The last block may have warps past the last tile.
  static KREG_DEVICE int tile_of(const NarrowInputs& inputs, int warp) {
    return inputs.sliced ? blockIdx.x : blockIdx.x * Config.warps + warp;
  }

  // Where a lane's values lie in the tile. Its columns are whole units of the inputs' type.
  static KREG_DEVICE int row_of(int number) { return Reader::line(number); }
  static KREG_DEVICE int column_of(int number) {
    constexpr int unit = Config.unit_elements();
    return number / unit * step_depth + lane_index() % 4 * unit + number % unit;
  }

  KREG_DEVICE NarrowProduct(const NarrowInputs& inputs, BatchIndex batch, Cell origin)
      : inputs_(inputs), a_(inputs.a, batch, origin.row), b_(inputs.b, batch, origin.column) {}

  // Of the warps that share an operand's tile, one is enough.
  KREG_DEVICE void prefetch(bool a, bool b) const {
    if (inputs_.prefetches && a) a_.prefetch();
    if (inputs_.prefetches && b) b_.prefetch();
  }

  // Over this warp's slice of the depth.
  KREG_DEVICE Values sum(int warp) const {
    const int slice = inputs_.sliced ? warp : 0, slices = inputs_.sliced ? Config.warps : 1;
    float sums[strips][fragments][4] = {};
#pragma unroll 1
    for (int depth = slice * step_depth; depth < inputs_.a.depth; depth += slices * step_depth) {
      const Units rows = a_.load(depth), columns = b_.load(depth);
      multiply(a_.along_depth(rows), b_.along_depth(columns), sums);
    }
    constexpr bool halves = Config.element_bytes() == 2;
    Values values;
#pragma unroll
    for (int i = 0; i < lane_rows * lane_columns; ++i) {
      const int row = i / lane_columns, column = i % lane_columns;
      const int fragment = halves ? column / 2 : column / 4 * 2 + column % 2;
      values[row][column] = sums[row / 2][fragment][row % 2 * 2 + (halves ? column : column / 2) % 2];
    }
    return values;
  }

 private:
  using Units = typename Reader::Units;
  static constexpr int step_depth = Config.step_depth();
  static constexpr int strips = lane_rows / 2, fragments = lane_columns / 2;

  static KREG_DEVICE void multiply(Units a, Units b, float (&sums)[strips][fragments][4]) {
    if constexpr (Config.type == KREG_TYPE_TF32) {
#pragma unroll
      for (int i = 0; i < lane_rows; ++i) {
        a[i] = transformed<uint32_t>(a[i], rounded_for_tf32_mma);
        b[i] = transformed<uint32_t>(b[i], rounded_for_tf32_mma);
      }
    }
#pragma unroll
    for (int word = 0; word < 4; word += 2) {
#pragma unroll
      for (int strip = 0; strip < strips; ++strip) {
        const Words &upper = a[2 * strip], &lower = a[2 * strip + 1];
        const Words block{{upper[word], lower[word], upper[word + 1], lower[word + 1]}};
#pragma unroll
        for (int j = 0; j < fragments; ++j) mma<Config.type, Config.type>(sums[strip][j], block, &b[j][word]);
      }
    }
  }

  const NarrowInputs& inputs_;
  Reader a_, b_;
};

}  // namespace kreg
