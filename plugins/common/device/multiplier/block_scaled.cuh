// The wgmma multiplier of block-scaled fp8. common/device/pipeline/wgmma.cuh has the contract.
#pragma once

#include "common/device/multiplier/wgmma.cuh"

namespace kreg {

// Adds each step's products to the accumulators, times the scales that came with its stage. While one warpgroup adds,
// the other has the tensor cores. A wide tile takes two passes, since its products would not fit beside its sums.
template <WgmmaConfig Config>
class BlockScaledMultiplier {
 public:
  using Tile = WgmmaTile<Config>;
  static_assert(Config.atoms() == 1);

  KREG_DEVICE BlockScaledMultiplier(Ring<Config>& ring, int first_row, TileSteps steps)
      : ring_(ring), first_row_(first_row), steps_(steps) {}

  // The side tasks come last, when the products' registers are free.
  template <class... SideTasks>
  KREG_DEVICE void start(SideTasks... side_tasks) {
#pragma unroll 1
    for (int step = 0; step < steps_.count; ++step) {
      const Stage stage = ring_.await_next();
      if (steps_.idle) {
        release();
        continue;
      }
      const uint32_t operands = descriptor_address(stage.a);
#pragma unroll
      for (int pass = 0; pass < passes; ++pass) add_pass(operands, stage.scales, pass);
    }
    (side_tasks(), ...);
  }

  KREG_DEVICE void finish(Tile& tile) const { tile = tile_; }

 private:
  static constexpr int passes = Config.tile.n > 192 ? 2 : 1;
  static constexpr int per_pass = Tile::per_strip / passes;
  static constexpr bool by_columns = Config.scales == StepScales::columns;
  static constexpr WgmmaConfig one_pass = [] {
    WgmmaConfig config = Config;
    config.tile.n /= passes;
    return config;
  }();

  // Every lane has read its scales by then.
  KREG_DEVICE void release() {
    __syncwarp();
    ring_.release_oldest();
  }

  KREG_DEVICE void add_pass(uint32_t operands, uint32_t scales, int pass) {
    uint32_t products[per_pass];
    wgmma_fence();
#pragma unroll
    for (int atom_step = 0; atom_step < Config.atom_steps(); ++atom_step) {
      wgmma<one_pass>(products, describe<Config.a()>(operands, first_row_, atom_step),
                      describe<Config.b()>(operands + (Config.a().bytes() >> 4), pass * one_pass.tile.n, atom_step),
                      atom_step > 0);
    }
    wgmma_commit();

    const Cell own = accumulator_cell(lane_index(), 0);
    const float* a_scales = &shared_at<float>(scales) + first_row_ + threadIdx.x / warp_size % 4 * strip_rows + own.row;
    const float* b_scales = &shared_at<float>(scales) + Config.tile.m;
    const float row_scales[] = {a_scales[0], a_scales[8]};
    float factors[2][2];  // of each half of the tile, and each of the lane's rows
    if constexpr (!by_columns) {
#pragma unroll
      for (int i = 0; i < 4; ++i) factors[i / 2][i % 2] = b_scales[i / 2] * row_scales[i % 2];
    }
    wgmma_wait<0>();
    const bool is_last = pass == passes - 1;
    if (!by_columns && is_last) release();

#pragma unroll
    for (int i = 0; i < per_pass; ++i) {
      const int index = pass * per_pass + i;
      const Cell cell = accumulator_cell(0, index);
      const float factor = by_columns ? b_scales[own.column + cell.column] * row_scales[cell.row / 8]
                                      : factors[cell.column / (Tile::columns / 2)][cell.row / 8];
      tile_.accumulators[0][index] = fmaf(arrived<float>(products[i]), factor, tile_.accumulators[0][index]);
    }
    if (by_columns && is_last) release();
    pin(tile_.accumulators[0]);
  }

  Ring<Config>& ring_;
  Tile tile_{};
  int first_row_;
  TileSteps steps_;
};

}  // namespace kreg
