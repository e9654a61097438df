// wgrad on Hopper. Rows are filters, columns are the channels of each tap, and the depth runs over the pixels of dy.
// Neither operand has the depth contiguous, which wgmma allows for 16-bit types alone.
#pragma once

#include "common/device/loader/tiled_loader.cuh"
#include "common/device/pipeline/wgmma.cuh"
#include "conv/padding/padding.cuh"
#include "conv/wgmma/window_loader.cuh"

namespace kreg {

template <WgmmaConfig Config>
class WgradLoader {
 public:
  using Params = WgradLoaderParams;
  using Padding = WgradPadding<Config.a_type, Config.tile.k>;
  static_assert(!Config.a_k_major && !Config.b_k_major);

  static KREG_DEVICE void prefetch_maps(const Params& params) {
    TiledLoader<Config.a()>::prefetch_maps(params.matrices);
    prefetch_box_maps<Config.b()>(params.images.maps, params.images.extent);
  }

  // Of a shared tile of windows, each block fetches every other panel.
  KREG_DEVICE WgradLoader(const Params& params, const Work& work, Multicast multicast)
      : params_(params),
        gradients_(params.matrices, {work.batch.inner, 0}, work.tile_row, multicast == Multicast::share_a),
        shared_(multicast == Multicast::share_b),
        bytes_(gradients_.bytes()) {
#pragma unroll
    for (int panel = 0; panel < panels; ++panel) {
      const auto [number, channel] =
          params.columns.per_tap.divide((work.tile_column * panels + panel) * panel_channels);
      const bool exists = number < params.taps_per_batch;
      const Tap tap =
          as_tap(params.columns.tap_offset(params.windows, work.batch.outer + number) - params.images.lowest);
      const int width = exists ? min(params.images.extent - channel, panel_channels) : 0;
      const bool fetched = exists && !(shared_ && panel % 2 != blockIdx.x % 2);
      // The map's limits keep each offset within a byte.
      tasks_[panel] = fetched ? tap.w | tap.h << 8 | tap.d << 16 | (width < panel_channels ? edge_box : whole_box) : 0;
      channels_[panel] = work.batch.inner * params.images.group_stride + channel;
      bytes_ += width * (Config.b().panel_bytes() / panel_channels);
    }
  }

  struct Step {
    int number;
    WindowOrigin origin;
  };

  KREG_DEVICE Step locate(int step) const { return {step, window_origin(params_, step * Config.tile.k)}; }
  KREG_DEVICE int bytes(const Step& /*step*/) const { return bytes_; }

  KREG_DEVICE void load(const Stage& stage, const Step& step) const {
    gradients_.load(stage.a, gradients_.k_block(step.number), stage.full);
    const WindowOperand& images = params_.images;
    WindowOrigin origin = step.origin;
    with_constant<4>(images.three_axes * 2 + shared_, [&](int mode) {
#pragma unroll
      for (int panel = 0; panel < panels; ++panel) {
        const uint32_t task = tasks_[panel];
        if (task == 0) continue;
        const auto byte = [&](int index) { return static_cast<uint16_t>(task >> index * 8 & 0xff); };
        origin.channel = channels_[panel];
        load_windows(stage.b + panel * Config.b().panel_bytes(),
                     task >= edge_box ? images.maps.edge : images.maps.whole, mode / 2, origin,
                     {byte(0), byte(1), byte(2)}, stage.full, mode % 2);
      }
    });
  }

 private:
  static constexpr int panels = Config.b().panels();
  static constexpr int panel_channels = Config.b().line_elements();
  // A panel's task is its tap's three offsets and one of these, or 0 if this block does not fetch it.
  static constexpr uint32_t whole_box = 1 << 24, edge_box = 2 << 24;

  const Params& params_;
  TiledLoader<Config.a()> gradients_;
  bool shared_;
  int bytes_;
  uint32_t tasks_[panels];
  int channels_[panels];
};

template <WgmmaConfig Config>
using WgradWgmma = WgmmaMainloop<Config, WgradLoader<Config>>;

}  // namespace kreg
