// fprop and dgrad on Hopper. Rows are windows, columns are the output's channels, and each step takes one tap of one
// slab of the input's channels.
#pragma once

#include "common/wgmma/mainloop.cuh"
#include "common/wgmma/tiled_loader.cuh"
#include "conv/wgmma/window_loader.cuh"

namespace kreg {

template <WgmmaConfig Config>
class GatherLoader {
 public:
  using Params = ConvLoaderParams;
  static_assert(Config.a_k_major && Config.a().panels() == 1);

  static KREG_DEVICE void prefetch_maps(const Params& params) { prefetch_conv_maps(params); }
  static KREG_DEVICE void set_steps(const Params& params, Work& work) { params.steps.deal(params.windows, work); }

  // Of a shared tile of windows, each block fetches half.
  KREG_DEVICE GatherLoader(const Params& params, const Work& work, Pairing pairing)
      : params_(params),
        taps_(params.windows, work.batch),
        filters_(params.matrices, {params.windows.group(work.batch), 0}, work.tile_column * Config.tile.n,
                 pairing == Pairing::share_b),
        shared_(pairing == Pairing::share_a),
        is_last_(work.tile_row >= params.images.last_tile),
        group_(params.windows.group(work.batch)),
        origin_(window_origin(params, work.tile_row * Config.tile.m + first_line())),
        step_(work.first_step) {}

  KREG_DEVICE int idle_bytes() const { return is_last_ ? params_.images.last_idle_bytes : 0; }

  KREG_DEVICE void prefetch() const {
    const PhaseTaps::Step step = params_.steps.step(taps_, step_);
    if (params_.images.tiled) prefetch_box(is_last_ ? params_.images.last_map : params_.images.map, box(step));
    TiledLoader<Config.b()> filters = filters_;
    filters.seek_inner(step.tap.number);
    filters.prefetch(depth(step));
  }

  KREG_DEVICE void load(const Stage& stage) {
    const WindowOperand& images = params_.images;
    const TensorMap& map = is_last_ ? images.last_map : images.map;
    const PhaseTaps::Step step = params_.steps.step(taps_, step_++);
    const uint32_t to = stage.a + first_line() * Config.line_bytes;
    if (!images.tiled) {
      origin_.channel = group_ * images.group_stride + depth(step);
      load_windows(to, map, images.three_axes, origin_, tap_in_window(images, step.tap.offset), stage.full, shared_);
    } else if (shared_) {
      load_box_for_pair(to, map, box(step), stage.full);
    } else {
      load_box(to, map, box(step), stage.full);
    }
    filters_.seek_inner(step.tap.number);
    filters_.load(stage.b, depth(step), stage.full);
  }

 private:
  static KREG_DEVICE int depth(const PhaseTaps::Step& step) { return step.slab * Config.tile.k; }
  KREG_DEVICE int first_line() const { return shared_ ? blockIdx.x % 2 * (Config.tile.m / 2) : 0; }

  KREG_DEVICE BoxOrigin box(const PhaseTaps::Step& step) const {
    return {depth(step), origin_.w, step.tap.offset.h, group_ * params_.images.group_step};
  }

  const Params& params_;
  PhaseTaps taps_;
  TiledLoader<Config.b()> filters_;
  bool shared_, is_last_;
  int group_;
  WindowOrigin origin_;
  int step_;
};

template <WgmmaConfig Config>
using GatherWgmma = WgmmaMainloop<Config, GatherLoader<Config>>;

}  // namespace kreg
