// GEMM on Hopper: the wgmma mainloop over two plain matrices.
#pragma once

#include "common/wgmma/mainloop.cuh"
#include "common/wgmma/tiled_loader.cuh"
#include "gemm_tensorop/rows.hpp"

namespace kreg {

template <WgmmaConfig Config>
class MatrixLoader {
 public:
  using Params = MatrixLoaderParams;

  static KREG_DEVICE void prefetch_maps(const Params& params) {
    prefetch_tensor_map(params.a.map);
    prefetch_tensor_map(params.b.map);
  }

  KREG_DEVICE MatrixLoader(const Params& params, const Work& work, Pairing pairing)
      : a_(params.a, work.batch, work.tile_row * Config.tile.m, pairing == Pairing::share_a),
        b_(params.b, work.batch, work.tile_column * Config.tile.n, pairing == Pairing::share_b),
        depth_(work.first_step * step_depth) {}

  KREG_DEVICE void load(const Stage& stage) {
    a_.load(stage.a, depth_, stage.full);
    b_.load(stage.b, depth_, stage.full);
    depth_ += step_depth;
  }

 private:
  static constexpr int step_depth = TiledLoader<Config.a()>::step_depth;

  TiledLoader<Config.a()> a_;
  TiledLoader<Config.b()> b_;
  int depth_;
};

template <WgmmaConfig Config>
using GemmWgmma = WgmmaMainloop<Config, MatrixLoader<Config>>;

}  // namespace kreg
