// GEMM on Hopper: the wgmma mainloop over two plain matrices.
#pragma once

#include "common/device/loader/tiled_loader.cuh"
#include "common/device/multiplier/wgmma_strided.cuh"
#include "common/device/pipeline/wgmma.cuh"
#include "gemm_tensorop/rows.hpp"

namespace kreg {

template <WgmmaConfig Config>
class MatrixLoader {
 public:
  using Params = MatrixLoaderParams;

  static KREG_DEVICE void prefetch_maps(const Params& params) {
    TiledLoader<Config.a()>::prefetch_maps(params.a);
    TiledLoader<Config.b()>::prefetch_maps(params.b);
  }

  KREG_DEVICE MatrixLoader(const Params& params, const Work& work, Multicast multicast)
      : a_(params.a, work.batch, work.tile_row, multicast == Multicast::share_a),
        b_(params.b, work.batch, work.tile_column, multicast == Multicast::share_b) {}

  KREG_DEVICE int locate(int step) const { return step; }
  KREG_DEVICE int bytes(int /*step*/) const { return a_.bytes() + b_.bytes(); }

  KREG_DEVICE void load(const Stage& stage, int step) const {
    a_.load(stage.a, a_.k_block(step), stage.full);
    b_.load(stage.b, b_.k_block(step), stage.full);
  }

 private:
  TiledLoader<Config.a()> a_;
  TiledLoader<Config.b()> b_;
};

template <WgmmaConfig Config>
using StridedGemm =
    WgmmaMainloop<Config, MatrixLoader<Config>, StridedMultiplier<Config>, EvenScheduler<Config.may_share_tail()>,
                  Epilogue<WgmmaTile<Config>, StridedMultiplier<Config>::store()>>;

template <WgmmaConfig Config>
using GemmWgmma =
    std::conditional_t<loads_a_to_registers(Config), StridedGemm<Config>, WgmmaMainloop<Config, MatrixLoader<Config>>>;

}  // namespace kreg
