// fprop and dgrad on Hopper. Rows are windows, columns are the output's channels, and each step takes one tap of one
// block of the input's channels.
#pragma once

#include "common/device/loader/tiled_loader.cuh"
#include "common/device/pipeline/wgmma.cuh"
#include "conv/padding/padding.cuh"
#include "conv/wgmma/window_loader.cuh"

namespace kreg {

template <WgmmaConfig Config>
class GatherLoader {
 public:
  using Params = GatherLoaderParams;
  using Padding = GatherPadding<Config.a_type, Config.tile.k>;
  static_assert(Config.a_k_major && Config.a().panels() == 1);

  static KREG_DEVICE void prefetch_maps(const Params& params) {
    const auto prefetch = [&](const BoxMaps& images, const BoxMaps& matrices) {
      prefetch_box_maps<Config.a()>(images, params.images.extent);
      prefetch_box_maps<Config.b()>(matrices, params.matrices.extent);
    };
    if (params.short_k_block.number > 0) prefetch(params.images.maps, params.matrices.maps);
    if (params.short_k_block.atoms > 0) prefetch(params.short_k_block.images, params.short_k_block.matrices);
  }

  static KREG_DEVICE void set_steps(const Params& params, Work& work) {
    if (!params.images.plain) params.steps.deal(params.windows, work);
  }

  static KREG_DEVICE int first_short_step(const Params& params, BatchIndex batch) {
    const ShortKBlock& k_block = params.short_k_block;
    return k_block.atoms == 0 ? INT32_MAX : k_block.number * PhaseTaps(params.windows, batch).count();
  }
  static KREG_DEVICE int short_atoms(const Params& params) { return params.short_k_block.atoms; }

  KREG_DEVICE GatherLoader(const Params& params, const Work& work, Multicast multicast)
      : params_(params),
        taps_(params.windows, work.batch),
        filters_(params.matrices, {params.windows.group(work.batch), 0}, work.tile_column,
                 multicast == Multicast::share_b),
        windows_(params.images.extent, work.tile_row * Config.tile.m, multicast == Multicast::share_a),
        group_(params.windows.group(work.batch)),
        origin_(origin_of(work.tile_row * Config.tile.m + first_line())) {}

  struct Step {
    Point offset;  // of the tap, within the map's window
    int tap, k_block, depth;
  };

  KREG_DEVICE Step locate(int step) const {
    const bool plain = params_.images.plain;
    const auto [tap, k_block] = plain ? PhaseTaps::Step{{}, step} : params_.steps.step(taps_, step);
    const ShortKBlock& last = params_.short_k_block;
    return {tap.offset - params_.images.lowest, tap.number, k_block,
            k_block == last.number ? last.atoms * Config.atom_depth() : Config.tile.k};
  }

  KREG_DEVICE int bytes(const Step& step) const { return windows_.bytes(step.depth) + filters_.bytes(step.depth); }

  KREG_DEVICE void load(const Stage& stage, const Step& step) const {
    if (windows_.fetches(0)) load_images(stage.a + first_line() * Config.line_bytes, step, stage.full);
    filters_.load(stage.b, filter_k_block(step), stage.full);
  }

 private:
  static KREG_DEVICE bool is_short(const Step& step) { return step.depth < Config.tile.k; }
  KREG_DEVICE int first_line() const { return windows_.first_line(Config.tile.k); }

  KREG_DEVICE WindowOrigin origin_of(int row) const {
    return params_.images.plain ? WindowOrigin{0, row, 0, 0, 0} : window_origin(params_, row);
  }

  KREG_DEVICE const TensorMap& window_map(const Step& step) const {
    return windows_.map(is_short(step) ? params_.short_k_block.images : params_.images.maps, 0);
  }
  KREG_DEVICE KBlock filter_k_block(const Step& step) const {
    return {is_short(step) ? params_.short_k_block.matrices : params_.matrices.maps, step.k_block, step.depth,
            step.tap};
  }
  KREG_DEVICE BoxOrigin box(const Step& step) const {
    return {step.k_block * Config.tile.k, origin_.w, step.offset.h, group_ * params_.images.group_step};
  }

  KREG_DEVICE void load_images(uint32_t to, const Step& step, Barrier full) const {
    const WindowOperand& images = params_.images;
    const TensorMap& map = window_map(step);
    if (!images.tiled) {
      WindowOrigin origin = origin_;
      origin.channel = group_ * images.group_stride + step.k_block * Config.tile.k;
      load_windows(to, map, images.three_axes, origin, as_tap(step.offset), full, windows_.shared());
    } else if (windows_.shared()) {
      load_box_for_pair(to, map, box(step), full);
    } else {
      load_box(to, map, box(step), full);
    }
  }

  const Params& params_;
  PhaseTaps taps_;
  TiledLoader<Config.b()> filters_;
  TileCover<Config.a()> windows_;
  int group_;
  WindowOrigin origin_;
};

template <WgmmaConfig Config>
using GatherWgmma = WgmmaMainloop<Config, GatherLoader<Config>>;

}  // namespace kreg
