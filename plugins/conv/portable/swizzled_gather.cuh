// The readers of fprop and dgrad for mma.sync. They have no branch, so that all of their arithmetic hides between the
// products.
#pragma once

#include "conv/params/portable.hpp"
#include "conv/portable/mainloop.cuh"

namespace kreg {

// The tap and the channels of a step, which are the same for the whole block. It counts like an odometer, with the
// taps fastest, as PhaseTaps::step() does.
template <int Depth>
class TapCursor {
 public:
  KREG_DEVICE TapCursor(const PortableGatherParams& params, const Work& work) : params_(params) {
    const Windows& windows = params.windows;
    const TapRun& w = windows.axes[0].phases[windows.inner_is_phase ? work.batch.inner : 0];
    const TapRun& h = windows.axes[1].phases[work.batch.outer];
    const TapRun& d = windows.axes[2].phases[0];
    first_ = {{w.first_offset, h.first_offset, d.first_offset}, w.first_tap + h.first_tap + d.first_tap};
    count_ = {w.count.value(), h.count.value(), d.count.value()};
    if (work.steps == 0) channel_ = params.images.channels;
    if (work.steps == 0 || work.first_step == 0) return;
    const Divisor::Result along_w = w.count.divide(work.first_step);
    const Divisor::Result along_h = h.count.divide(along_w.quotient);
    const Divisor::Result along_d = d.count.divide(along_h.quotient);
    index_ = {along_w.remainder, along_h.remainder, along_d.remainder};
    channel_ = along_d.quotient * Depth;
  }

  KREG_DEVICE void advance() {
    const auto carries = [](int& digit, bool carry, int end) {
      const bool wraps = digit + carry == end;
      digit = wraps ? 0 : digit + carry;
      return wraps;
    };
    if (carries(index_.d, carries(index_.h, carries(index_.w, true, count_.w), count_.h), count_.d)) channel_ += Depth;
  }

  KREG_DEVICE WindowTap tap() const {
    const WindowAxis* axes = params_.windows.axes;
    const Point further{index_.w * axes[0].dilation, index_.h * axes[1].dilation, index_.d * axes[2].dilation};
    return {first_.offset + further,
            first_.number + index_.w * axes[0].tap_step + index_.h * axes[1].tap_step + index_.d * axes[2].tap_step};
  }

  KREG_DEVICE uint32_t channel() const { return channel_; }
  KREG_DEVICE bool reaches(int depth) const { return depth < params_.images.channels - channel_; }

 private:
  const PortableGatherParams& params_;
  WindowTap first_;
  Point count_, index_{};
  int channel_ = 0;
};

// The addresses of a thread's units, each of which is a step's offset plus one of its own. Both count in units.
// MatrixReader says why `AddressPerPass` is faster.
template <int Passes, bool AddressPerPass>
class UnitAddresses {
 public:
  KREG_DEVICE explicit UnitAddresses(const void* data) : data_(static_cast<const char*>(data)) {}

  KREG_DEVICE void set_own(int pass, uint32_t offset) {
    if constexpr (AddressPerPass) {
      own_[pass] = moved_by<unit_bytes>(data_, offset);
    } else {
      own_[pass] = offset;
    }
  }

  KREG_DEVICE void enter_step(int32_t offset) {
    move_ = offset - step_;
    step_ = offset;
  }

  // Once for each pass of each step.
  KREG_DEVICE const char* take(int pass) {
    if constexpr (AddressPerPass) {
      asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(own_[pass]) : "r"(move_), "n"(unit_bytes));
      return own_[pass];
    } else {
      return moved_by<unit_bytes>(data_ + int64_t{step_} * unit_bytes, own_[pass]);
    }
  }

 private:
  const char* data_;
  std::conditional_t<AddressPerPass, const char*, uint32_t> own_[Passes];
  int32_t step_ = 0, move_ = 0;
};

// The lanes that copy one line of the tile have the same windows. So they form a team, in which each lane looks after
// the window of one pass for all.
template <StagedOperand Operand, bool AddressPerPass>
class WindowReader {
 public:
  KREG_DEVICE WindowReader(const PortableGatherParams& params, const Work& work)
      : params_(params), cursor_(params, work), addresses_(params.images.data) {
    const Spot own = first_unit();
#pragma unroll
    for (int first = 0; first < passes; first += team) {
      const int row = work.tile_row * Operand.extent + own.row + (first + lane_index() % team) * pass_rows;
      const Window window = params.windows.window(min(row, params.images.windows - 1));
      corners_[first / team] = window.corner;
      const uint32_t offset = params.windows.group(work.batch) * params.images.group_stride +
                              params.images.offset(window.corner, window.image);
#pragma unroll
      for (int pass = first; pass < min(first + team, passes); ++pass)
        addresses_.set_own(pass, __shfl_sync(all_lanes, offset, pass, team) + lane_index() % team);
    }
    enter_step();
  }

  static KREG_DEVICE Spot first_unit() { return StagedOperand(Operand).first_unit(threadIdx.x, true); }

  KREG_DEVICE Source source(int pass) { return {addresses_.take(pass), present_[pass / team] & 1U << pass % team}; }

  KREG_DEVICE void advance() {
    cursor_.advance();
    enter_step();
  }

 private:
  static constexpr int passes = Operand.passes();
  static constexpr int pass_rows = Operand.pass_offset(1).row;
  static constexpr int unit_elements = Operand.unit_elements();
  static constexpr int team = Operand.line_bytes() / unit_bytes;
  static constexpr int own_windows = ceil_div(passes, team);
  static_assert(Operand.k_major && Operand.unit_bytes == unit_bytes && team <= warp_size);

  KREG_DEVICE void enter_step() {
    const Point tap = cursor_.tap().offset;
    addresses_.enter_step(params_.images.offset(tap, 0) + cursor_.channel() / unit_elements);
#pragma unroll
    for (int i = 0; i < own_windows; ++i) {
      const uint32_t votes = __ballot_sync(all_lanes, params_.windows.inside(corners_[i] + tap));
      present_[i] = cursor_.reaches(first_unit().depth) ? votes >> lane_index() / team * team : 0;
    }
  }

  const PortableGatherParams& params_;
  TapCursor<Operand.depth> cursor_;
  UnitAddresses<passes, AddressPerPass> addresses_;
  Point corners_[own_windows];
  uint32_t present_[own_windows];  // a bit for each lane of the team
};

template <StagedOperand Operand, bool AddressPerPass>
class FilterReader {
 public:
  KREG_DEVICE FilterReader(const PortableGatherParams& params, const Work& work)
      : filters_(params.filters), cursor_(params, work), addresses_(params.filters.data) {
    const int column = work.tile_column * Operand.extent + first_unit().row;
    const uint32_t offset =
        params.windows.group(work.batch) * filters_.group_stride + first_unit().depth / unit_elements;
    columns_left_ = filters_.columns - column;
#pragma unroll
    for (int pass = 0; pass < passes; ++pass)
      addresses_.set_own(pass, offset + (column + pass * pass_rows) * filters_.column_stride);
    enter_step();
  }

  static KREG_DEVICE Spot first_unit() { return StagedOperand(Operand).first_unit(threadIdx.x, true); }

  KREG_DEVICE Source source(int pass) { return {addresses_.take(pass), pass * pass_rows < present_columns_}; }

  KREG_DEVICE void advance() {
    cursor_.advance();
    enter_step();
  }

 private:
  static constexpr int passes = Operand.passes();
  static constexpr int pass_rows = Operand.pass_offset(1).row;
  static constexpr int unit_elements = Operand.unit_elements();

  KREG_DEVICE void enter_step() {
    addresses_.enter_step(cursor_.tap().number * filters_.tap_stride + cursor_.channel() / unit_elements);
    present_columns_ = settled(cursor_.reaches(first_unit().depth) ? columns_left_ : 0);
  }

  const UnitFilters& filters_;
  TapCursor<Operand.depth> cursor_;
  UnitAddresses<passes, AddressPerPass> addresses_;
  int columns_left_, present_columns_;
};

}  // namespace kreg
