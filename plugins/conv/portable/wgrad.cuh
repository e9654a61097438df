// wgrad on the SIMT and mma.sync mainloops. dy is a plain matrix, and each thread reads x under one tap.
#pragma once

#include "common/device/loader/matrix_loader.cuh"
#include "conv/padding/padding.cuh"
#include "conv/params/portable.hpp"
#include "conv/portable/mainloop.cuh"
#include "conv/portable/transposed_mma.cuh"

namespace kreg {

template <StagedOperand Operand>
class TapReader {
 public:
  KREG_DEVICE TapReader(const PortableWgradParams& params, const Work& work)
      : params_(params),
        first_unit_(StagedOperand(Operand).first_unit(threadIdx.x, false)),
        window_(work.first_step * Operand.depth + first_unit_.depth) {
    const Divisor::Result column = params.columns.per_tap.divide(work.tile_column * Operand.extent + first_unit_.row);
    const bool exists = column.quotient < params.columns.taps;
    tap_ = params.columns.tap_offset(params.windows, exists ? column.quotient : 0);
    channels_left_ = exists ? params.images.channels - column.remainder : 0;
    start_ = moved_by<unit_bytes>(params.images.data, work.batch.inner * params.images.group_stride) +
             column.remainder * element_bytes;
  }

  KREG_DEVICE Spot first_unit() const { return first_unit_; }

  // Passes go along the channels of one window in a gathered tile, and along the windows in a swizzled one.
  KREG_DEVICE Source source(int pass) {
    const Spot by = StagedOperand(Operand).pass_offset(pass);
    if (pass == 0 || !Operand.gathered) {
      // Without branches, the divisions hide between mma.sync's products. sm_75 lacks the registers for that.
      const RowRadix& pixels = params_.windows.pixels;
      const int number = window_ + by.depth;
      const Window window = params_.windows.window(
          Operand.gathered || compiled_arch < 80 ? pixels.split(number) : pixels.split_in_four(number));
      const Point pixel = window.corner + tap_;
      pixel_ = {moved_by<unit_bytes>(start_, params_.images.offset(pixel, window.image)),
                window_ + by.depth < params_.images.windows && params_.windows.inside(pixel)};
    }
    return {static_cast<const char*>(pixel_.address) + by.row * element_bytes,
            pixel_.exists && by.row < channels_left_};
  }

  KREG_DEVICE void advance() { window_ += Operand.depth; }

  KREG_DEVICE uint32_t widen(uint32_t bits) const { return widened<Operand.type>(bits); }

 private:
  static constexpr int element_bytes = Operand.bits() / 8;
  static_assert(Operand.gathered || !Operand.k_major);

  const PortableWgradParams& params_;
  Spot first_unit_;
  int window_;
  Point tap_;
  int channels_left_;
  const char* start_;
  Source pixel_;
};

template <PortableConfig Config>
struct PortableWgradLoader {
  using Params = PortableWgradParams;
  using Padding = WgradPadding<Config.a_type, Config.tile.k>;

  MatrixReader<Config.a()> a;
  TapReader<Config.b()> b;

  KREG_DEVICE PortableWgradLoader(const Params& params, const Work& work)
      : a(params.gradients, work, work.tile_row), b(params, work) {}
};

template <PortableConfig Config>
using WgradPortable = std::conditional_t<Config.a_type == KREG_TYPE_TF32,
                                         Pipeline<Config, TransposedTf32Mma<Config>, PortableWgradLoader<Config>>,
                                         PortableMainloop<Config, PortableWgradLoader<Config>>>;

}  // namespace kreg
