// fprop and dgrad on the SIMT and mma.sync mainloops.
#pragma once

#include "conv/padding/padding.cuh"
#include "conv/params/portable.hpp"
#include "conv/portable/mainloop.cuh"
#include "conv/portable/swizzled_gather.cuh"

namespace kreg {

// For SIMT, where every instruction displaces a multiplication. The steps go through one tap's channels before the next
// tap's, so that which windows meet the padding is worked out once for each tap.
template <StagedOperand Operand>
class GatherReader {
 public:
  KREG_DEVICE GatherReader(const PortableGatherParams& params, const Work& work)
      : params_(params),
        batch_(work.batch),
        first_unit_(StagedOperand(Operand).first_unit(threadIdx.x, true)),
        first_row_((Operand.is_b ? work.tile_column : work.tile_row) * Operand.extent + first_unit_.row) {
    if constexpr (!Operand.is_b) {
#pragma unroll
      for (int pass = 0; pass < passes; ++pass) {
        const Window start = window(pass);
        offsets_[pass] = params.images.offset(start.corner, start.image);
      }
    }
    const Divisor::Result first = params.steps.k_blocks_per_tap.divide(work.first_step);
    tap_ = first.quotient;
    enter_tap(first.remainder);
  }

  KREG_DEVICE Spot first_unit() const { return first_unit_; }

  KREG_DEVICE Source source(int pass) const {
    const uint32_t offset = Operand.is_b ? row_of(pass) * params_.filters.column_stride : offsets_[pass];
    return {moved_by<unit_bytes>(address_, offset), (present_ >> pass & 1) != 0};
  }

  KREG_DEVICE void advance() {
    address_ += Operand.depth * element_bytes;
    channels_left_ -= Operand.depth;
    if (channels_left_ <= first_unit_.depth) present_ = 0;
    if (channels_left_ <= 0) {
      ++tap_;
      enter_tap(0);
    }
  }

  KREG_DEVICE uint32_t widen(uint32_t bits) const { return widened<Operand.type>(bits); }

 private:
  static constexpr int passes = Operand.passes();
  static constexpr int element_bytes = Operand.bits() / 8;
  static_assert(passes <= 32 && Operand.gathered);

  static KREG_DEVICE int row_of(int pass) { return StagedOperand(Operand).pass_offset(pass).row; }

  KREG_DEVICE Window window(int pass) const {
    return params_.windows.window(min(first_row_ + row_of(pass), params_.images.windows - 1));
  }

  KREG_DEVICE void enter_tap(int k_block) {
    const PhaseTaps taps(params_.windows, batch_);
    const WindowTap tap = taps.step(tap_).tap;
    const int group = params_.windows.group(batch_);
    channels_left_ = params_.images.channels - k_block * Operand.depth;
    present_ = 0;
    int64_t units;
    if constexpr (Operand.is_b) {
      const UnitFilters& filters = params_.filters;
      units = group * filters.group_stride + tap.number * filters.tap_stride + first_row_ * filters.column_stride;
#pragma unroll
      for (int pass = 0; pass < passes; ++pass)
        present_ |= uint32_t{row_of(pass) < filters.columns - first_row_} << pass;
    } else {
      units = static_cast<int32_t>(group * params_.images.group_stride + params_.images.offset(tap.offset, 0));
#pragma unroll 1
      for (int pass = 0; pass < passes; ++pass) {
        present_ |= uint32_t{params_.windows.inside(window(pass).corner + tap.offset)} << pass;
      }
    }
    if (tap_ >= taps.count() || channels_left_ <= first_unit_.depth) present_ = 0;
    address_ = static_cast<const char*>(Operand.is_b ? params_.filters.data : params_.images.data) +
               units * unit_bytes + (k_block * Operand.depth + first_unit_.depth) * element_bytes;
  }

  const PortableGatherParams& params_;
  BatchIndex batch_;
  Spot first_unit_;
  int first_row_;
  uint32_t offsets_[passes];  // of each window, in A
  int tap_;
  int channels_left_;
  uint32_t present_;  // a bit for each pass
  const char* address_;
};

template <PortableConfig Config>
struct PortableGatherLoader {
  using Params = PortableGatherParams;
  using Padding = GatherPadding<Config.a_type, Config.tile.k>;
  static constexpr bool address_per_pass = Config.has_address_per_pass(compiled_arch);

  std::conditional_t<Config.gathered(), GatherReader<Config.a()>, WindowReader<Config.a(), address_per_pass>> a;
  std::conditional_t<Config.gathered(), GatherReader<Config.b()>, FilterReader<Config.b(), address_per_pass>> b;

  static KREG_DEVICE void set_steps(const Params& params, Work& work) { params.steps.deal(params.windows, work); }

  KREG_DEVICE PortableGatherLoader(const Params& params, const Work& work) : a(params, work), b(params, work) {}
};

template <PortableConfig Config>
using GatherPortable = PortableMainloop<Config, PortableGatherLoader<Config>>;

}  // namespace kreg
