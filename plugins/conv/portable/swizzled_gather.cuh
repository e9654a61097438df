// The readers of fprop and dgrad for mma.sync. They have no branch, so that all of their arithmetic hides between the
// products.
#pragma once

#include "conv/params/portable.hpp"
#include "conv/portable/mainloop.cuh"

namespace kreg {

template <StagedOperand Operand>
inline constexpr uint32_t unit_elements = Operand.unit_elements();

// The tap and the channels of a step, which are the same for the whole block. It counts like an odometer.
template <int Depth>
class TapCursor {
 public:
  KREG_DEVICE TapCursor(const PortableGatherParams& params, const Work& work) : params_(params) {
    const Windows& windows = params.windows;
    const TapRun& w = windows.axes[0].phases[windows.inner_is_phase ? work.batch.inner : 0];
    const TapRun& h = windows.axes[1].phases[work.batch.outer];
    const TapRun& d = windows.axes[2].phases[0];
    first_ = {{w.first_offset, h.first_offset, d.first_offset}, w.first_tap + h.first_tap + d.first_tap};
    count_ = {w.count.value(), h.count.value(), work.steps > 0 ? d.count.value() : 0};
    if (work.first_step == 0) return;
    const Divisor::Result tap = params.steps.k_blocks_per_tap.divide(work.first_step);
    const Divisor::Result along_w = w.count.divide(tap.quotient);
    const Divisor::Result along_h = h.count.divide(along_w.quotient);
    channel_ = tap.remainder * Depth;
    index_ = {along_w.remainder, along_h.remainder, along_h.quotient};
  }

  KREG_DEVICE void advance() {
    const auto carries = [](int& digit, int added, int end) {
      const bool wraps = digit + added >= end;
      digit = wraps ? 0 : digit + added;
      return wraps;
    };
    const bool next_tap = carries(channel_, Depth, params_.images.channels);
    index_.d += carries(index_.h, carries(index_.w, next_tap, count_.w), count_.h);
  }

  KREG_DEVICE WindowTap tap() const {
    const WindowAxis* axes = params_.windows.axes;
    const Point further{index_.w * axes[0].dilation, index_.h * axes[1].dilation, index_.d * axes[2].dilation};
    return {first_.offset + further,
            first_.number + index_.w * axes[0].tap_step + index_.h * axes[1].tap_step + index_.d * axes[2].tap_step};
  }

  KREG_DEVICE uint32_t channel() const { return channel_; }
  KREG_DEVICE bool reaches(int depth) const {
    return depth < (index_.d < count_.d ? params_.images.channels - channel_ : 0);
  }

 private:
  const PortableGatherParams& params_;
  WindowTap first_;
  Point count_, index_{};
  int channel_ = 0;
};

// The lanes that copy one line of the tile have the same windows. So they form a team, in which each lane looks after
// the window of one pass for all.
template <StagedOperand Operand>
class WindowReader {
 public:
  KREG_DEVICE WindowReader(const PortableGatherParams& params, const Work& work)
      : params_(params), cursor_(params, work), group_(params.windows.group(work.batch)) {
    const Spot own = first_unit();
#pragma unroll
    for (int first = 0; first < passes; first += team) {
      const int row = work.tile_row * Operand.extent + own.row + (first + lane_index() % team) * pass_rows;
      const Window window = params.windows.window(min(row, params.images.windows - 1));
      corners_[first / team] = window.corner;
      const uint32_t offset = params.images.offset(window.corner, window.image);
#pragma unroll
      for (int pass = first; pass < min(first + team, passes); ++pass)
        offsets_[pass] = __shfl_sync(all_lanes, offset, pass, team) + lane_index() % team;
    }
    enter_step();
  }

  static KREG_DEVICE Spot first_unit() { return StagedOperand(Operand).first_unit(threadIdx.x, true); }

  KREG_DEVICE Source source(int pass) const {
    return {moved_by<unit_bytes>(address_, offsets_[pass]), present_[pass / team] & 1U << pass % team};
  }

  KREG_DEVICE void advance() {
    cursor_.advance();
    enter_step();
  }

 private:
  static constexpr int passes = Operand.passes();
  static constexpr int pass_rows = Operand.pass_offset(1).row;
  static constexpr int team = Operand.line_bytes() / unit_bytes;
  static constexpr int own_windows = ceil_div(passes, team);
  static_assert(Operand.k_major && Operand.unit_bytes == unit_bytes && team <= warp_size);

  KREG_DEVICE void enter_step() {
    const UnitImages& images = params_.images;
    const Point tap = cursor_.tap().offset;
    const auto units = static_cast<int32_t>(group_ * images.group_stride + images.offset(tap, 0) +
                                            cursor_.channel() / unit_elements<Operand>);
    address_ = static_cast<const char*>(images.data) + int64_t{units} * unit_bytes;
#pragma unroll
    for (int i = 0; i < own_windows; ++i) {
      const uint32_t votes = __ballot_sync(all_lanes, params_.windows.inside(corners_[i] + tap));
      present_[i] = cursor_.reaches(first_unit().depth) ? votes >> lane_index() / team * team : 0;
    }
  }

  const PortableGatherParams& params_;
  TapCursor<Operand.depth> cursor_;
  int group_;
  Point corners_[own_windows];
  uint32_t offsets_[passes];
  uint32_t present_[own_windows];  // a bit for each lane of the team
  const char* address_;
};

template <StagedOperand Operand>
class FilterReader {
 public:
  KREG_DEVICE FilterReader(const PortableGatherParams& params, const Work& work)
      : filters_(params.filters), cursor_(params, work) {
    const int column = work.tile_column * Operand.extent + first_unit().row;
    columns_left_ = filters_.columns - column;
    offset_ = params.windows.group(work.batch) * filters_.group_stride + column * filters_.column_stride +
              first_unit().depth / unit_elements<Operand>;
    enter_step();
  }

  static KREG_DEVICE Spot first_unit() { return StagedOperand(Operand).first_unit(threadIdx.x, true); }

  KREG_DEVICE Source source(int pass) const {
    const int column = StagedOperand(Operand).pass_offset(pass).row;
    return {moved_by<unit_bytes>(address_, column * filters_.column_stride), column < present_columns_};
  }

  KREG_DEVICE void advance() {
    cursor_.advance();
    enter_step();
  }

 private:
  KREG_DEVICE void enter_step() {
    const uint32_t units = cursor_.tap().number * filters_.tap_stride + cursor_.channel() / unit_elements<Operand>;
    address_ = moved_by<unit_bytes>(filters_.data, offset_ + units);
    present_columns_ = settled(cursor_.reaches(first_unit().depth) ? columns_left_ : 0);
  }

  const UnitFilters& filters_;
  TapCursor<Operand.depth> cursor_;
  uint32_t offset_;
  int columns_left_, present_columns_;
  const char* address_;
};

}  // namespace kreg
