// Grouped, gated and block-scaled products on Hopper: the wgmma mainloop with another scheduler, loader and epilogue.
#pragma once

#include "common/device/epilogue/gating.cuh"
#include "common/device/loader/tiled_loader.cuh"
#include "common/device/multiplier/block_scaled.cuh"
#include "common/device/pipeline/wgmma.cuh"
#include "common/device/scheduler/groups.cuh"
#include "common/device/stages/copies.cuh"
#include "gemm_tensorop/grouped/params.hpp"

namespace kreg {

// For groups of rows, and for dense products. TMA fetches the tiles, and the lanes copy gathered rows and the scales.
template <WgmmaConfig Config>
class HalvesLoader {
 public:
  using Params = HalvesLoaderParams;

  static KREG_DEVICE void prefetch_maps(const Params& params) {
    prefetch_tensor_map(params.b_half);
    prefetch_tensor_map(params.a_half);
    prefetch_tensor_map(params.a_strip);
  }

  KREG_DEVICE HalvesLoader(const Params& params, const GroupWork& work, Multicast /*of_the_launch*/)
      : params_(params),
        inputs_(params.inputs),
        multicast_(work.multicast),
        batch_(work.batch.outer),
        first_row_(work.rows.begin + work.tile_row * tile.m),
        rows_(max(min(work.rows.end - first_row_, tile.m), 0)),
        first_column_(work.tile_column * tile.n),
        streams_b_(work.rows.size() <= tile.m) {
    if (!gathers() && !has_scales) return;
#pragma unroll
    for (int i = 0; i < rows_per_lane; ++i)
      a_rows_[i] = inputs_.a_row(first_row_ + i * warp_size + lane_index(), work.rows);
#pragma unroll
    for (int i = 0; i < b_scales_per_lane; ++i) {
      const int place = first_column_ + (i * warp_size + lane_index()) * (tile.n / b_scales);
      b_scale_offsets_[i] = inputs_.b_scale_offset(inputs_.b_column(place, tile.n));
    }
  }

  KREG_DEVICE int locate(int step) const { return step; }

  KREG_DEVICE int bytes(int /*step*/) const {
    const int a_lines = gathers() ? 0 : a_halves() * half_rows + a_strips() * params_.strip_lines;
    return (a_lines + b_halves() * half_columns) * line_bytes;
  }

  KREG_DEVICE void copy(const Stage& stage, int step) const {
    if (gathers()) gather_rows(stage.a, step);
    if constexpr (has_scales) copy_scales(stage.scales, step);
    if (gathers() || has_scales) stage.full.expect_copies();
  }

  KREG_DEVICE void load(const Stage& stage, int step) const {
    load_b(stage, step * tile.k);
    if (!gathers()) load_a(stage, step * tile.k);
  }

 private:
  static constexpr Tile tile = Config.tile;
  static constexpr int half_rows = tile.m / 2;
  static constexpr int half_columns = tile.n / 2;
  static constexpr int line_bytes = Config.line_bytes;
  static constexpr int rows_per_lane = tile.m / warp_size;
  static constexpr bool has_scales = Config.scales != StepScales::none;
  static constexpr int b_scales = Config.b_scales();
  static constexpr int b_scales_per_lane = ceil_div(b_scales, warp_size);
  static_assert(Config.a().panels() == 1 && (!has_scales || tile.k == scale_depth));

  KREG_DEVICE bool gathers() const { return inputs_.row_index != nullptr; }

  // Of A, only the strips that have some of the group's rows are fetched: as halves, as far as they make up any.
  KREG_DEVICE int live_strips() const { return ceil_div(static_cast<uint32_t>(rows_), strip_rows); }
  KREG_DEVICE int a_halves() const { return live_strips() / (half_rows / strip_rows); }
  KREG_DEVICE int a_strips() const { return live_strips() % (half_rows / strip_rows); }

  KREG_DEVICE int b_halves() const {
    const int left = inputs_.b.rows - first_column_;
    return left <= 0 ? 0 : left > half_columns || inputs_.gating.exists() ? 2 : 1;
  }

  // Of a shared operand, each block of the pair fetches one half for both.
  static KREG_DEVICE bool is_own(int half) { return half == blockIdx.x % 2; }

  KREG_DEVICE void load_a(const Stage& stage, int depth) const {
    const auto origin = [&](int row) {
      return BoxOrigin{depth, first_row_ + row, 0, inputs_.a.outer_stride != 0 ? batch_ : 0};
    };
    int row = 0;
#pragma unroll 1
    for (int half = 0; half < a_halves(); ++half, row += half_rows) {
      if (multicast_ != Multicast::share_a) {
        load_box(stage.a + row * line_bytes, params_.a_half, origin(row), stage.full);
      } else if (is_own(half)) {
        load_box_for_pair(stage.a + row * line_bytes, params_.a_half, origin(row), stage.full);
      }
    }
#pragma unroll 1
    for (; row < rows_; row += strip_rows)
      load_box(stage.a + row * line_bytes, params_.a_strip, origin(row), stage.full);
  }

  KREG_DEVICE void load_b(const Stage& stage, int depth) const {
#pragma unroll 1
    for (int half = 0; half < b_halves(); ++half) {
      if (multicast_ == Multicast::share_b) {
        if (is_own(half)) load_b_half<load_box_for_pair>(stage, depth, half);
      } else if (streams_b_) {
        load_b_half<stream_box>(stage, depth, half);
      } else {
        load_b_half<load_box>(stage, depth, half);
      }
    }
  }

  template <auto Copy>
  KREG_DEVICE void load_b_half(const Stage& stage, int depth, int half) const {
    constexpr OperandTile b = Config.b();
    constexpr int boxes = b.k_major ? 1 : b.panels() / 2;
    static_assert(b.k_major || b.panels() % 2 == 0);
    const bool gated = inputs_.gating.exists();
    const int first = gated ? first_column_ / 2 : first_column_ + half * half_columns;
#pragma unroll
    for (int box = 0; box < boxes; ++box) {
      const int column = first + box * b.line_elements();
      Copy(stage.b + (half * boxes + box) * (b.bytes() / 2 / boxes), params_.b_half,
           {b.k_major ? depth : column, b.k_major ? column : depth, gated ? half : 0,
            inputs_.b.outer_stride != 0 ? batch_ : 0},
           stage.full);
    }
  }

  // Eight lanes copy a line, and swizzle it as TMA would.
  KREG_DEVICE void gather_rows(uint32_t a_tile, int step) const {
    constexpr int unit_bytes = 16;
    constexpr int units = line_bytes / unit_bytes;
    const int within = lane_index() % units * unit_bytes;
    const char* start = static_cast<const char*>(inputs_.a.data) + times(step, line_bytes) + within;
    const int rows = step * tile.k + within * tile.k / line_bytes < inputs_.a.depth ? rows_ : 0;
#pragma unroll
    for (int i = 0; i < rows_per_lane; ++i) {
      if (i * warp_size >= rows_) break;
#pragma unroll 2
      for (int first = 0; first < warp_size; first += warp_size / units) {
        const int lane = first + lane_index() / units;
        const int row = i * warp_size + lane;
        const int source = __shfl_sync(all_lanes, a_rows_[i], lane);
        copy_async<unit_bytes>(a_tile + swizzled<line_bytes>(row * line_bytes + within),
                               {start + times(source, inputs_.a.row_stride), row < rows});
      }
    }
  }

  KREG_DEVICE void copy_scales(uint32_t scales, int step) const {
    const auto for_each_scale = [&](auto visit) {
      const uint32_t own = scales + lane_index() * sizeof(float);
#pragma unroll
      for (int i = 0; i < rows_per_lane; ++i)
        visit(own + i * warp_size * sizeof(float), inputs_.a_scales(step) + a_rows_[i]);
      if (lane_index() >= b_scales) return;
#pragma unroll
      for (int i = 0; i < b_scales_per_lane; ++i)
        visit(own + (tile.m + i * warp_size) * sizeof(float), inputs_.b_scales(batch_, step) + b_scale_offsets_[i]);
    };
    if (inputs_.scales.a == nullptr) return for_each_scale([](uint32_t to, const float*) { shared_at<float>(to) = 1; });
    for_each_scale([](uint32_t to, const float* from) { copy_async<sizeof(float)>(to, {from, true}); });
  }

  const Params& params_;
  const GroupedInputs& inputs_;
  Multicast multicast_;
  int batch_, first_row_, rows_, first_column_;
  bool streams_b_;  // no other tile reads the same columns
  int a_rows_[rows_per_lane];
  int b_scale_offsets_[b_scales_per_lane];
};

// For groups of the depth. What lies past a group's end arrives as zeros, in both operands.
template <WgmmaConfig Config>
class DepthsLoader {
 public:
  using Params = DepthsLoaderParams;

  static KREG_DEVICE void prefetch_maps(const Params& params) {
    TiledLoader<Config.a()>::prefetch_maps(params.a);
    TiledLoader<Config.b()>::prefetch_maps(params.b);
  }

  KREG_DEVICE DepthsLoader(const Params& params, const GroupWork& work, Multicast multicast)
      : params_(params),
        depths_(work.depths),
        a_(params.a, {}, work.tile_row, multicast == Multicast::share_a),
        b_(params.b, {}, work.tile_column, multicast == Multicast::share_b) {}

  KREG_DEVICE RowWindow locate(int step) const {
    return RowWindow::at(depths_.begin + step * Config.tile.k, depths_.end);
  }
  KREG_DEVICE int bytes(RowWindow /*window*/) const { return a_.bytes() + b_.bytes(); }

  KREG_DEVICE void load(const Stage& stage, RowWindow window) const {
    a_.load(stage.a, {params_.a.maps, 0, Config.tile.k, window.slide, window.row}, stage.full);
    b_.load(stage.b, {params_.b.maps, 0, Config.tile.k, window.slide, window.row}, stage.full);
  }

 private:
  const Params& params_;
  Range depths_;
  TiledLoader<Config.a()> a_;
  TiledLoader<Config.b()> b_;
};

template <WgmmaConfig Config>
using GroupedWgmma = WgmmaMainloop<
    Config, std::conditional_t<Config.a_k_major, HalvesLoader<Config>, DepthsLoader<Config>>,
    std::conditional_t<Config.promote, BlockScaledMultiplier<Config>, ChainedMultiplier<Config, false>>,
    GroupScheduler<Config.tile, ragged_side(Config.a_k_major), Config.a_k_major && Config.may_share_tail()>,
    GatingEpilogue<WgmmaTile<Config>, Config.store()>>;

}  // namespace kreg
