// Grouped, gated and block-scaled products on mma.sync: the portable loop with another scheduler, loader and epilogue.
#pragma once

#include "common/device/epilogue/gating.cuh"
#include "common/device/multiplier/mma.cuh"
#include "common/device/pipeline/portable_loop.cuh"
#include "common/device/scheduler/groups.cuh"
#include "gemm_tensorop/grouped/params.hpp"

namespace kreg {

// Reads a range of a matrix's depth, from rows that may lie anywhere.
template <StagedOperand Operand>
class PickingReader {
 public:
  // `pick` gives the matrix's row for one of the tile's. The rows of a unit must stay together.
  template <class Pick>
  KREG_DEVICE PickingReader(const StridedMatrix& matrix, const GroupWork& work, Pick pick) : matrix_(matrix) {
    constexpr StagedOperand operand = Operand;
    const Spot first = first_unit();
    depth_left_ = work.depths.size() - first.depth;
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
      const Spot by = operand.pass_offset(pass);
      const int row = pick(first.row + by.row);
      if (!operand.k_major && row >= matrix.rows) depth_left_ = 0;
      addresses_[pass] =
          matrix.address(work.batch, min(row, matrix.rows - 1), work.depths.begin + first.depth + by.depth);
    }
  }

  KREG_DEVICE Spot first_unit() const { return StagedOperand(Operand).first_unit(threadIdx.x, false); }

  KREG_DEVICE Source source(int pass) const {
    return {addresses_[pass], StagedOperand(Operand).pass_offset(pass).depth < depth_left_};
  }

  KREG_DEVICE void advance() {
#pragma unroll
    for (const char*& address : addresses_) address += Operand.depth * matrix_.depth_stride;
    depth_left_ -= Operand.depth;
  }

 private:
  static constexpr int passes = Operand.passes();

  const StridedMatrix& matrix_;
  const char* addresses_[passes];
  int depth_left_;
};

// Where the rows and columns of a block's tile lie in the inputs.
template <PortableConfig Config>
struct TileSources {
  const GroupedInputs& inputs;
  const GroupWork& work;

  KREG_DEVICE int a_row(int row) const {
    row += work.rows.begin + work.tile_row * Config.tile.m;
    return Config.a_k_major ? static_cast<int>(inputs.a_row(row, work.rows)) : row;
  }
  KREG_DEVICE int b_column(int column) const {
    constexpr int width = Config.warp_columns();
    return inputs.gating.column(work.tile_column * Config.tile.n + column, width);
  }
};

template <PortableConfig Config>
struct PickingLoader {
  using Params = TileSources<Config>;

  PickingReader<Config.a()> a;
  PickingReader<Config.b()> b;

  KREG_DEVICE PickingLoader(const Params& tile, const Work& /*work*/)
      : a(tile.inputs.a, tile.work, [&](int row) { return tile.a_row(row); }),
        b(tile.inputs.b, tile.work, [&](int column) { return tile.b_column(column); }) {}
};

// Sums each block of the depth apart, and then adds it to the tile, times its scales.
template <PortableConfig Config>
class BlockScaledMma : public MatrixMma<Config> {
  using Tile = PortableTile<Config>;

 public:
  KREG_DEVICE BlockScaledMma(const WarpShare& share, const TileSources<Config>& sources)
      : MatrixMma<Config>(share),
        inputs_(sources.inputs),
        batch_(sources.work.batch.outer),
        steps_(sources.work.steps) {
    a_row_ = sources.a_row(share.row + lane_index());
    b_offset_ = inputs_.b_scale_offset(sources.b_column(share.column + lane_index()));
    fetch_scales();
  }

  KREG_DEVICE void multiply(const typename MatrixMma<Config>::Fragments& fragments, Tile& /*tile*/) {
    MatrixMma<Config>::multiply(fragments, products_);
  }

  KREG_DEVICE void end_step(Tile& tile) {
    if (++step_ % steps_per_block != 0 && step_ < steps_) return;
#pragma unroll
    for (int i = 0; i < Tile::strips * Tile::per_strip; ++i) {
      const int strip = i / Tile::per_strip;
      const Cell cell = accumulator_cell(lane_index(), i % Tile::per_strip);
      const float factor = __shfl_sync(all_lanes, a_scale_, strip * strip_rows + cell.row) *
                           __shfl_sync(all_lanes, b_scale_, cell.column);
      float& sum = tile.accumulators[strip][i % Tile::per_strip];
      sum = fmaf(products_.accumulators[strip][i % Tile::per_strip], factor, sum);
    }
    products_ = {};
    if (step_ < steps_) fetch_scales();
  }

 private:
  static_assert(Config.warp_rows() == warp_size && Config.warp_columns() == warp_size, "a lane has a scale of each");
  static constexpr int steps_per_block = scale_depth / Config.tile.k;

  KREG_DEVICE void fetch_scales() {
    if (inputs_.scales.a == nullptr) return;
    a_scale_ = inputs_.a_scales(step_ / steps_per_block)[a_row_];
    b_scale_ = inputs_.b_scales(batch_, step_ / steps_per_block)[b_offset_];
  }

  const GroupedInputs& inputs_;
  int batch_, steps_, step_ = 0;
  uint32_t a_row_, b_offset_;
  float a_scale_ = 1, b_scale_ = 1;
  Tile products_{};
};

// Each block takes one tile. The grid has enough for any groups, and the blocks that are left over exit at once.
template <PortableConfig Config>
class GroupedMma {
 public:
  using Params = GroupedMmaParams;
  static constexpr int threads = Config.threads();
  static constexpr int min_blocks = is_fp8(Config.a_type) ? 2 : Config.max_blocks_per_sm();  // it has two sets of sums

  static KREG_DEVICE void run(const Params& params) {
    wait_for_prior_grid();
    Scheduler scheduler(params.schedule);
    if (!scheduler.reach(blockIdx.x)) return;
    const GroupWork work = scheduler.work(blockIdx.x);
    const TileSources<Config> sources{params.inputs, work};
    const WarpShare share = warp_share<Config>();
    const GroupPlace place =
        Scheduler::place(work, WarpPlace{.batch = work.batch,
                                         .row = work.tile_row * Config.tile.m + share.row,
                                         .column = work.tile_column * Config.tile.n + share.column});
    Tile tile{};
    PortableLoop<Config, Math, PickingLoader<Config>> loop(sources, work);
    loop.fill();
    if constexpr (is_fp8(Config.a_type)) {
      loop.multiply(Math(share, sources), work.steps, tile);
    } else {
      loop.multiply(Math(share), work.steps, tile);
    }
    GatingEpilogue<Tile, StoreConfig{.type = Config.out_type, .gates = true}> epilogue(params.epilogue, 0);
    epilogue.finish(place, epilogue.prepare(place), tile);
  }

 private:
  using Tile = PortableTile<Config>;
  using Scheduler = GroupScheduler<Config.tile, ragged_side(Config.a_k_major), false>;
  using Math = std::conditional_t<is_fp8(Config.a_type), BlockScaledMma<Config>, MatrixMma<Config>>;
  static_assert(Config.warps.k == 1);
};

}  // namespace kreg
