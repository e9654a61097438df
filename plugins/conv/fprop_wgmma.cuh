// Forward convolution on Hopper, as an implicit GEMM: rows are output pixels, columns are filters, and the depth runs
// over each tap's channels. TMA gathers the windows, with zeros for the padding.
#pragma once

#include "common/wgmma/mainloop.cuh"
#include "common/wgmma/tiled_loader.cuh"
#include "conv/rows.hpp"

namespace kreg {

template <WgmmaConfig Config>
class FpropLoader {
 public:
  using Params = FpropLoaderParams;
  static_assert(Config.a().panels() == 1);

  static KREG_DEVICE void prefetch_maps(const Params& params) {
    prefetch_tensor_map(params.input);
    prefetch_tensor_map(params.filter.map);
  }

  KREG_DEVICE FpropLoader(const Params& params, const Work& work, Pairing pairing)
      : params_(params),
        filter_(params.filter, {}, work.tile_column * Config.tile.n, pairing == Pairing::share_b),
        step_(work.first_step) {
    const auto [w, h, d, image] = params.pixels.split(work.tile_row * Config.tile.m).digits;
    window_ = {0, w * params.stride[0] - params.pad[0], h * params.stride[1] - params.pad[1],
               d * params.stride[2] - params.pad[2], image};
  }

  KREG_DEVICE void load(const Stage& stage) {
    const Tap tap = step_on();
    load_windows(stage.a, params_.input, params_.three_axes, window_, tap, stage.full);
    filter_.load(stage.b, window_.channel, stage.full);
  }

 private:
  KREG_DEVICE Tap step_on() {
    const auto [tap, channel_step] = params_.steps_per_tap.divide(step_++);
    const auto [plane_row, w] = params_.filter_width.divide(tap);
    const auto [d, h] = params_.filter_height.divide(plane_row);
    window_.channel = channel_step * Config.tile.k;
    filter_.seek_inner(params_.flipped ? params_.taps - 1 - tap : tap);
    return {static_cast<uint16_t>(w * params_.dilation[0]), static_cast<uint16_t>(h * params_.dilation[1]),
            static_cast<uint16_t>(d * params_.dilation[2])};
  }

  const Params& params_;
  TiledLoader<Config.b()> filter_;
  WindowOrigin window_;
  int step_;
};

template <WgmmaConfig Config>
using FpropWgmma = WgmmaMainloop<Config, FpropLoader<Config>>;

}  // namespace kreg
