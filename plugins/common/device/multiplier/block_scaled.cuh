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
      : ring_(ring),
        first_row_(first_row),
        steps_(steps),
        a_scale_offset_(settled((first_row + threadIdx.x / warp_size % 4 * strip_rows + lane_index() / 4) * 4)) {}

  // A warpgroup that does anything else while none of its products are in flight delays all its later ones. But the
  // last side task needs registers that only the end of the loop frees.
  template <class Resume, class Locate, class Prepare>
  KREG_DEVICE void start(Resume resume, Locate locate, Prepare prepare) {
    take_step<true>(await_step(), [&](int pass) {
      if (pass == 0) resume();
      if (pass == passes - 1) locate();
    });
    if (steps_.idle) [[unlikely]] {
#pragma unroll 1
      for (int step = 1; step < steps_.count; ++step) ring_.await_next(), ring_.release_oldest();
    } else if constexpr (Config.tile_warpgroups() == 1) {
      // Such a tile waits for memory, and must not keep one stage until the next has come.
#pragma unroll 1
      for (int step = 1; step < steps_.count; ++step) take_step<false>(await_step(), [](int /*pass*/) {});
    } else if (steps_.count > 1) {
      Step next = await_step();
#pragma unroll 1
      for (int step = 1; step < steps_.count; ++step) {
        take_step<false>(Step{next}, [&](int pass) {
          if (pass == passes - 1 && step + 1 < steps_.count) next = await_step();
        });
      }
    }
    prepare();
  }

  template <class Resume>
  KREG_DEVICE void start(Resume resume) {
    const auto nothing = [] {};
    start(resume, nothing, nothing);
  }

  KREG_DEVICE void finish(Tile& tile) const { tile = tile_; }

 private:
  static constexpr int passes = Config.tile.n > 192 ? 2 : 1;
  static constexpr int per_pass = Tile::per_strip / passes;
  static constexpr int span = Config.scale_span();
  static constexpr bool by_columns = span == 1;
  static constexpr WgmmaConfig one_pass = [] {
    WgmmaConfig config = Config;
    config.tile.n /= passes;
    return config;
  }();

  // A stage that has arrived, with the scales that fit in registers.
  struct Step {
    uint32_t operands;
    const float* b_scales;
    float row_scales[2];
    float span_scales[by_columns ? 1 : Config.b_scales()];
  };

  KREG_DEVICE Step await_step() {
    const Stage stage = ring_.await_next();
    const float* a_scales = &shared_at<float>(stage.scales + a_scale_offset_);
    Step step{descriptor_address(stage.a), &shared_at<float>(stage.scales) + Config.tile.m, {a_scales[0], a_scales[8]}};
#pragma unroll
    for (int i = 0; i < (by_columns ? 0 : Config.b_scales()); ++i) step.span_scales[i] = step.b_scales[i];
    return step;
  }

  // Calls `meanwhile(pass)` while each pass's products are in flight.
  template <bool IsFirst, class Meanwhile>
  KREG_DEVICE void take_step(const Step& step, Meanwhile meanwhile) {
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
      uint32_t products[per_pass];
      wgmma_fence();
#pragma unroll
      for (int atom_step = 0; atom_step < Config.atom_steps(); ++atom_step) {
        wgmma<one_pass>(
            products, describe<Config.a()>(step.operands, first_row_, atom_step),
            describe<Config.b()>(step.operands + (Config.a().bytes() >> 4), pass * one_pass.tile.n, atom_step),
            atom_step > 0);
      }
      wgmma_commit();
      meanwhile(pass);
      wgmma_wait<0>();
      if (!by_columns && pass == passes - 1) ring_.release_oldest();

#pragma unroll
      for (int i = 0; i < per_pass; ++i) {
        const int index = pass * per_pass + i;
        const Cell cell = accumulator_cell(0, index);
        const float column_scale = by_columns ? step.b_scales[accumulator_cell(lane_index(), index).column]
                                              : step.span_scales[cell.column / span];
        const float factor = column_scale * step.row_scales[cell.row / 8];
        float& sum = tile_.accumulators[0][index];
        sum = fmaf(arrived<float>(products[i]), factor, IsFirst ? 0.0F : sum);
        asm volatile("" : "+f"(sum));  // ahead of the next wgmma
      }
      if (by_columns && pass == passes - 1) ring_.release_oldest();
    }
  }

  Ring<Config>& ring_;
  Tile tile_;
  int first_row_;
  TileSteps steps_;
  uint32_t a_scale_offset_;
};

}  // namespace kreg
