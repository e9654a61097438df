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
// A producer's every instruction waits for the one before, so all that can be is worked out once for a tile.
template <WgmmaConfig Config, bool MayGather>
class RowsLoader {
 public:
  using Params = RowsLoaderParams;

  static KREG_DEVICE void prefetch_maps(const Params& params) {
    if (Config.b_k_major) prefetch_tensor_map(params.b_whole);
    if (params.inputs.a.rows > tile.m - strip_rows) prefetch_tensor_map(params.a_whole);
    prefetch_tensor_map(params.a_strip);
    if (!params.has_halves) return;
    prefetch_tensor_map(params.b_half);
    prefetch_tensor_map(params.a_half);
  }

  KREG_DEVICE RowsLoader(const Params& params, const GroupWork& work, Multicast /*of_the_launch*/)
      : inputs_(params.inputs), batch_(work.batch.outer), streams_b_(work.rows.size() <= tile.m) {
    const int first_row = work.rows.begin + work.tile_row * tile.m;
    const int first_column = work.tile_column * tile.n;
    rows_ = max(min(work.rows.end - first_row, tile.m), 0);
    bytes_ = plan_a(params, first_row, work.multicast == Multicast::share_a) +
             plan_b(params, first_column, work.multicast == Multicast::share_b);
    if (!has_scales && !gathers(inputs_)) return;
#pragma unroll
    for (int i = 0; i < rows_per_lane; ++i)
      a_rows_[i] = inputs_.a_row(first_row + i * warp_size + lane_index(), work.rows);
#pragma unroll
    for (int i = 0; i < b_scales_per_lane; ++i) {
      const int place = first_column + (i * warp_size + lane_index()) * scale_span;
      b_scale_offsets_[i] = inputs_.b_scale_offset(inputs_.gating.column(place, tile.n));
    }
  }

  static KREG_DEVICE bool copies_tiles(const Params& params) { return gathers(params.inputs); }

  KREG_DEVICE int locate(int step) const { return step; }
  KREG_DEVICE int bytes(int /*step*/) const { return bytes_; }

  KREG_DEVICE void load(const Stage& stage, int step) const {
    const int depth = step * tile.k;
    if (b_.shared) {
      load_b<load_box_for_pair>(stage, depth);
    } else if (streams_b_) {
      load_b<stream_box>(stage, depth);
    } else {
      load_b<load_box>(stage, depth);
    }
    if (a_.shared) return load_box_for_pair(stage.a + a_.offset, *a_.map, {depth, a_.line, 0, a_.batch}, stage.full);
#pragma unroll 1
    for (int row = 0; row < a_.count * strip_rows; row += strip_rows)
      load_box(stage.a + row * line_bytes, *a_.map, {depth, a_.line + row, 0, a_.batch}, stage.full);
  }

  KREG_DEVICE void copy(const Stage& stage, int step) const requires(MayGather || Config.scales != StepScales::none) {
    if (gathers(inputs_)) {
      gather_rows(stage.a, step);
      if (!has_scales) stage.full.expect_copies();
    }
    if constexpr (has_scales) {
      copy_scales(stage.scales, step);
      stage.full.expect_copies();
    }
  }

 private:
  static constexpr Tile tile = Config.tile;
  static constexpr int line_bytes = Config.line_bytes;
  static constexpr int rows_per_lane = tile.m / warp_size;
  static constexpr int b_panels = Config.b().panels();
  static constexpr bool has_scales = Config.scales != StepScales::none;
  static constexpr int scale_span = Config.scale_span();
  static constexpr int b_scales = Config.b_scales();
  static constexpr int b_scales_per_lane = ceil_div(b_scales, warp_size);
  static_assert(Config.a().panels() == 1 && (Config.b_k_major || b_panels % 2 == 0));
  static_assert(!has_scales || tile.k == scale_depth);

  // What this block fetches of an operand in each step. Of a shared one, each block of the pair fetches a half for
  // both.
  struct Boxes {
    const TensorMap* map;
    int count;
    int offset;  // in the tile
    int line, plane, batch;
    bool shared;
  };

  static KREG_DEVICE bool gathers(const GroupedInputs& inputs) { return MayGather && inputs.row_index != nullptr; }

  // These two return the bytes that arrive. A tile that the group does not fill comes in strips.
  KREG_DEVICE int plan_a(const Params& params, int first_row, bool shared) {
    const int strips = gathers(inputs_) ? 0 : ceil_div(static_cast<uint32_t>(rows_), strip_rows);
    const bool is_whole = strips * strip_rows == tile.m;
    shared = shared && is_whole;
    const int row = shared ? blockIdx.x % 2 * (tile.m / 2) : 0;
    a_ = {.map = shared     ? &params.a_half
                 : is_whole ? &params.a_whole
                            : &params.a_strip,
          .count = is_whole ? 1 : strips,
          .offset = row * line_bytes,
          .line = first_row + row,
          .batch = batch_ * params.a_batch_step,
          .shared = shared};
    return (is_whole ? tile.m : strips * params.strip_lines) * line_bytes;
  }

  // B's count is of halves.
  KREG_DEVICE int plan_b(const Params& params, int first_column, bool shared) {
    constexpr int half_columns = tile.n / 2;
    const bool gated = inputs_.gating.exists();
    const int left = inputs_.b.rows - first_column;
    const int halves = left <= 0 ? 0 : left > half_columns || gated ? 2 : 1;
    const int half = shared ? blockIdx.x % 2 : 0;
    const int count = shared ? int{half < halves} : halves;
    b_ = {.map = count == 2 && Config.b_k_major ? &params.b_whole : &params.b_half,
          .count = count,
          .offset = half * half_columns * line_bytes,
          .line = gated ? first_column / 2 : first_column + half * half_columns,
          .plane = gated ? half : 0,
          .batch = batch_ * params.b_batch_step,
          .shared = shared};
    return halves * half_columns * line_bytes;
  }

  template <auto Copy>
  KREG_DEVICE void load_b(const Stage& stage, int depth) const {
    const uint32_t to = stage.b + b_.offset;
    if constexpr (Config.b_k_major) {
      if (b_.count > 0) Copy(to, *b_.map, {depth, b_.line, b_.plane, b_.batch}, stage.full);
    } else {
      constexpr OperandTile b = Config.b();
#pragma unroll
      for (int panel = 0; panel < b_panels; ++panel) {
        const int half = panel / (b_panels / 2);
        if (half >= b_.count) return;
        const int plane = inputs_.gating.exists() ? half : 0;
        const int column = b_.line + panel * b.line_elements() - plane * (tile.n / 2);
        Copy(to + panel * b.panel_bytes(), *b_.map, {column, depth, b_.plane + plane, b_.batch}, stage.full);
      }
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
    if (inputs_.scales.a == nullptr) return fill_with_ones(scales);
    const float* of_a = settled(inputs_.a_scales(step));
    const float* of_b = settled(inputs_.b_scales(batch_, step));
    const auto copy = [&](int first, const float* from) {
      copy_async<sizeof(float)>(scales + (first + lane_index()) * sizeof(float), {from, true});
    };
#pragma unroll
    for (int i = 0; i < rows_per_lane; ++i) copy(i * warp_size, of_a + a_rows_[i]);
    if (lane_index() >= b_scales) return;
#pragma unroll
    for (int i = 0; i < b_scales_per_lane; ++i) copy(tile.m + i * warp_size, of_b + b_scale_offsets_[i]);
  }

  // By the lane whose arrival publishes them.
  static KREG_DEVICE void fill_with_ones(uint32_t scales) {
    constexpr int bytes = Config.scale_bytes();
    if (!elect_one()) return;
#pragma unroll
    for (int byte = 0; byte < bytes; byte += sizeof(float4)) shared_at<float4>(scales + byte) = {1, 1, 1, 1};
  }

  const GroupedInputs& inputs_;
  int batch_;
  bool streams_b_;  // no other tile reads the same columns
  int rows_, bytes_;
  Boxes a_, b_;
  uint32_t a_rows_[rows_per_lane];
  uint32_t b_scale_offsets_[b_scales_per_lane];
};

// For groups of the depth. A group's last step ends with it, and what its first has of earlier groups arrives as zeros.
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
        begin_(work.depths.begin),
        first_depth_(work.depths.end - work.steps * Config.tile.k),
        a_(params.a, {}, work.tile_row, multicast == Multicast::share_a),
        b_(params.b, {}, work.tile_column, multicast == Multicast::share_b) {}

  KREG_DEVICE RowWindow locate(int step) const { return RowWindow::from(begin_, first_depth_ + step * Config.tile.k); }
  KREG_DEVICE int bytes(RowWindow /*window*/) const { return a_.bytes() + b_.bytes(); }

  KREG_DEVICE void load(const Stage& stage, RowWindow window) const {
    a_.load(stage.a, {params_.a.maps, 0, Config.tile.k, window.slide, window.row}, stage.full);
    b_.load(stage.b, {params_.b.maps, 0, Config.tile.k, window.slide, window.row}, stage.full);
  }

 private:
  const Params& params_;
  int begin_, first_depth_;
  TiledLoader<Config.a()> a_;
  TiledLoader<Config.b()> b_;
};

template <WgmmaConfig Config>
using GroupedWgmma = WgmmaMainloop<
    Config, std::conditional_t<Config.a_k_major, RowsLoader<Config, true>, DepthsLoader<Config>>,
    std::conditional_t<Config.promote, BlockScaledMultiplier<Config>, ChainedMultiplier<Config, false>>,
    GroupScheduler<Config.tile, ragged_side(Config.a_k_major), Config.a_k_major && Config.may_share_tail()>,
    GatingEpilogue<WgmmaTile<Config>, Config.store()>>;

// For dense gated products alone. It starts sooner without the groups' code, and has registers to put off its stores.
template <WgmmaConfig Config>
using GatedWgmma = WgmmaMainloop<Config, RowsLoader<Config, false>, ChainedMultiplier<Config, false>,
                                 OneGroupScheduler<Config.tile, Config.may_share_tail()>,
                                 GatingEpilogue<WgmmaTile<Config>, Config.store(), true>>;

}  // namespace kreg
