// wgrad on Hopper. Rows are filters, columns are the channels of each tap, and the depth runs over the pixels of dy.
// Neither operand has the depth contiguous, which wgmma allows for 16-bit types alone.
#pragma once

#include "common/wgmma/mainloop.cuh"
#include "common/wgmma/tiled_loader.cuh"
#include "conv/wgmma/window_loader.cuh"

namespace kreg {

template <WgmmaConfig Config>
class WgradLoader {
 public:
  using Params = ConvLoaderParams;
  static_assert(!Config.a_k_major && !Config.b_k_major);

  static KREG_DEVICE void prefetch_maps(const Params& params) { prefetch_conv_maps(params); }

  KREG_DEVICE WgradLoader(const Params& params, const Work& work, Pairing pairing)
      : params_(params),
        gradients_(params.matrices, {work.batch.inner, 0}, work.tile_row * Config.tile.m, pairing == Pairing::share_a),
        shared_(pairing == Pairing::share_b),
        pixel_(work.first_step * Config.tile.k) {
    const PhaseTaps taps(params.windows, {});
#pragma unroll
    for (int panel = 0; panel < panels; ++panel) {
      const Divisor::Result place = params.panels_per_tap.divide(work.tile_column * panels + panel);
      const int number = params.flipped ? params.taps - 1 - place.quotient : place.quotient;
      // Panels past the last tap, whose sums are never stored, load the first again.
      const Tap tap = tap_in_window(params.images, taps.step(place.quotient < params.taps ? number : 0).tap.offset);
      // The map's limits keep each offset within a byte.
      taps_[panel] = tap.w | tap.h << 8 | tap.d << 16;
      channels_[panel] = work.batch.inner * params.images.group_stride + place.remainder * panel_channels;
    }
  }

  // Of a shared tile of windows, each block fetches every other panel.
  KREG_DEVICE void load(const Stage& stage) {
    gradients_.load(stage.a, pixel_, stage.full);
    WindowOrigin origin = window_origin(params_, pixel_);
#pragma unroll
    for (int panel = 0; panel < panels; ++panel) {
      if (shared_ && panel % 2 != blockIdx.x % 2) continue;
      const auto byte = [&](int index) { return static_cast<uint16_t>(taps_[panel] >> index * 8 & 0xff); };
      origin.channel = channels_[panel];
      load_windows(stage.b + panel * Config.b().panel_bytes(), params_.images.map, params_.images.three_axes, origin,
                   {byte(0), byte(1), byte(2)}, stage.full, shared_);
    }
    pixel_ += Config.tile.k;
  }

 private:
  static constexpr int panels = Config.b().panels();
  static constexpr int panel_channels = Config.b().line_elements();

  const Params& params_;
  TiledLoader<Config.a()> gradients_;
  bool shared_;
  int pixel_;
  uint32_t taps_[panels];
  int channels_[panels];
};

template <WgmmaConfig Config>
using WgradWgmma = WgmmaMainloop<Config, WgradLoader<Config>>;

}  // namespace kreg
