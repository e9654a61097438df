// A warp multiplies one tile straight from global memory. Its few instructions start the loads sooner than a pipeline
// can, which counts in a product of a few microseconds.
#pragma once

#include "common/device/epilogue/lean.cuh"
#include "common/device/multiplier/mma_instruction.cuh"
#include "gemm_tensorop/unstaged_config.hpp"

namespace kreg {

template <UnstagedConfig Config>
class UnstagedGemm {
 public:
  using Params = UnstagedParams;
  static constexpr int threads = Config.warps * warp_size;
  static constexpr int min_blocks = Config.blocks_per_sm;

  static KREG_DEVICE void run(const Params& params) {
    const auto& [a, b] = params.inputs;
    const int turn = static_cast<int>(blockIdx.x) * Config.warps + warp_index();
    const Work work = params.schedule.work(turn);
    const int row = work.tile_row * Config.side + lane_index() / 4;
    // The two products of eight columns take pairs in turn, so that a lane ends with a quad of neighbouring columns.
    const int column = work.tile_column * Config.side + lane_index() / 8 * quad_columns + lane_index() / 4 % 2;
    const Lines a_lines(a, work.batch, row, 8);
    const Lines b_lines(b, work.batch, column, 2);
    wait_for_prior_grid();
    if (turn >= params.schedule.turns()) return;

    const int first_column = work.tile_column * Config.side + lane_index() % 4 * quad_columns;
    const LeanEpilogue<float> epilogue(params.epilogue, {first_column, 1, b.rows});
    float sums[2][4] = {};
#pragma unroll 1
    for (int byte = 0; byte < a.depth * element_bytes; byte += Config.step_bytes) {
      const Units y = b_lines.load(byte, a.depth * element_bytes);
      const Units x = a_lines.load(byte, a.depth * element_bytes);
      if (Config.type == KREG_TYPE_F16 && a.type == KREG_TYPE_BF16) {
        add_products<KREG_TYPE_BF16>(x, y, sums);
      } else {
        add_products<Config.type>(x, y, sums);
      }
    }

    const OutputRows rows{{work.batch, row}, {{}, 8}, a_lines.count()};
    const Quad<float> upper{{sums[0][0], sums[0][1], sums[1][0], sums[1][1]}};
    const Quad<float> lower{{sums[0][2], sums[0][3], sums[1][2], sums[1][3]}};
    epilogue.template finish<2>(0, rows, [&](int index, bool) { return index == 0 ? upper : lower; });
  }

 private:
  static constexpr int element_bytes = kreg_type_bits(Config.type) / 8;
  using Units = Vector<Words, 2 * Config.chunks_per_step>;

  // A lane's two lines of one input.
  class Lines {
   public:
    KREG_DEVICE Lines(const StridedMatrix& matrix, BatchIndex batch, int first, int apart)
        : start_(matrix.address(batch, first, 0)),
          apart_(times(apart, matrix.row_stride)),
          count_((first < matrix.rows) + (first + apart < matrix.rows)) {}

    KREG_DEVICE int count() const { return count_; }

    KREG_DEVICE Units load(int first_byte, int line_bytes) const {
      Units units{};
#pragma unroll
      for (int i = 0; i < 2 * Config.chunks_per_step; ++i) {
        const int byte = first_byte + i / 2 * Config.chunk_bytes + lane_index() % 4 * Config.unit_bytes;
        if (i % 2 < count_ && byte < line_bytes)
          units[i] = *reinterpret_cast<const Words*>(start_ + i % 2 * apart_ + byte);
      }
      return units;
    }

   private:
    const char* start_;
    int64_t apart_;
    int count_;
  };

  // A unit feeds two instructions. That shuffles the depth, but in the same way for both inputs.
  template <kreg_type Type>
  static KREG_DEVICE void add_products(Units x, Units y, float (&sums)[2][4]) {
#pragma unroll
    for (int i = 0; Type == KREG_TYPE_TF32 && i < 2 * Config.chunks_per_step; ++i) {
      x[i] = transformed<uint32_t>(x[i], rounded_for_tf32_mma);
      y[i] = transformed<uint32_t>(y[i], rounded_for_tf32_mma);
    }
#pragma unroll
    for (int i = 0; i < 2 * Config.chunks_per_step; ++i) {
      const int unit = i / 2 * 2;
      const int word = i % 2 * 2;
      const Words a{{x[unit][word], x[unit + 1][word], x[unit][word + 1], x[unit + 1][word + 1]}};
#pragma unroll
      for (int pair = 0; pair < 2; ++pair) mma<Type, Type>(sums[pair], a, &y[unit + pair][word]);
    }
  }
};

}  // namespace kreg
