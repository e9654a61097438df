// GEMM on Hopper: the wgmma mainloop over two plain matrices.
#pragma once

#include "common/wgmma/mainloop.cuh"
#include "common/wgmma/tiled_loader.cuh"
#include "gemm_tensorop/rows.hpp"

namespace kreg {

template <OperandTile Operand>
class OperandLoader {
 public:
  static KREG_DEVICE void prefetch_maps(const MatrixOperand& operand) {
    if (operand.whole_tiles > 0) prefetch_tensor_map(operand.whole.map);
    if (operand.edge_lines > 0) prefetch_tensor_map(operand.edge.map);
  }

  // A shared edge is not halved: the pair's first block fetches it.
  KREG_DEVICE OperandLoader(const MatrixOperand& operand, BatchIndex batch, int tile, bool shared)
      : tiles_(tile < operand.whole_tiles ? operand.whole : operand.edge, batch, tile * Operand.extent, shared),
        lines_(tile < operand.whole_tiles    ? Operand.extent
               : tile == operand.whole_tiles ? operand.edge_lines
                                             : 0),
        fetches_(lines_ == Operand.extent || (lines_ > 0 && !(shared && blockIdx.x % 2 == 1))) {}

  KREG_DEVICE int idle_bytes() const { return (Operand.extent - lines_) * (Operand.bytes() / Operand.extent); }

  KREG_DEVICE void prefetch(int step) const {
    if (fetches_) tiles_.prefetch(step * TiledLoader<Operand>::step_depth);
  }

  KREG_DEVICE void load(uint32_t to, int step, Barrier full) const {
    if (fetches_) tiles_.load(to, step * TiledLoader<Operand>::step_depth, full);
  }

 private:
  TiledLoader<Operand> tiles_;
  int lines_;
  bool fetches_;
};

template <WgmmaConfig Config>
class MatrixLoader {
 public:
  using Params = MatrixLoaderParams;

  static KREG_DEVICE void prefetch_maps(const Params& params) {
    OperandLoader<Config.a()>::prefetch_maps(params.a);
    OperandLoader<Config.b()>::prefetch_maps(params.b);
  }

  KREG_DEVICE MatrixLoader(const Params& params, const Work& work, Pairing pairing)
      : a_(params.a, work.batch, work.tile_row, pairing == Pairing::share_a),
        b_(params.b, work.batch, work.tile_column, pairing == Pairing::share_b),
        step_(work.first_step) {}

  KREG_DEVICE int idle_bytes() const { return a_.idle_bytes() + b_.idle_bytes(); }

  KREG_DEVICE void prefetch() const {
    a_.prefetch(step_);
    b_.prefetch(step_);
  }

  KREG_DEVICE void load(const Stage& stage) {
    a_.load(stage.a, step_, stage.full);
    b_.load(stage.b, step_, stage.full);
    ++step_;
  }

 private:
  OperandLoader<Config.a()> a_;
  OperandLoader<Config.b()> b_;
  int step_;
};

template <WgmmaConfig Config>
using GemmWgmma = WgmmaMainloop<Config, MatrixLoader<Config>>;

}  // namespace kreg
