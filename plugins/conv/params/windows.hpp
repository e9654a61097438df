// Which pixels and filter taps meet in a product. Host and device walk them with the same code.
// Spatial axes go innermost first: w, h, d.
#pragma once

#include "common/device/scheduler/schedule.hpp"

namespace kreg {

inline constexpr int spatial_axes = 3;
// Kernels load channels in units, on which every pixel starts.
inline constexpr int unit_bytes = 16;

struct Point {
  int w, h, d;

  constexpr bool operator==(const Point&) const = default;
};

// The taps that one phase of the output sees along one axis. Only a strided dgrad has more than one phase.
struct TapRun {
  Divisor count;         // at least 1, even if `empty`
  int first_offset = 0;  // from row * stride to the pixel under the first tap
  int first_tap = 0;     // what that tap adds to the filter's tap number
  bool empty = false;
};

struct WindowAxis {
  static constexpr int max_phases = 4;

  int size = 1;  // of the input
  int stride = 1;
  int dilation = 1;
  int tap_step = 0;  // what each further tap adds to the filter's tap number
  TapRun phases[max_phases];
};

struct Window {
  Point corner;  // before any tap's offset
  int image;
};

struct WindowTap {
  Point offset;
  int number;  // in the filter
};

// The outer batch of a product is the phase along h. The inner one is the group, or else the phase along w.
struct Windows {
  RowRadix pixels;  // splits a window's number into w, h, d and image
  WindowAxis axes[spatial_axes];
  bool inner_is_phase = false;

  [[nodiscard]] KREG_HOST_DEVICE constexpr int group(BatchIndex batch) const {
    return inner_is_phase ? 0 : batch.inner;
  }

  [[nodiscard]] KREG_HOST_DEVICE constexpr Window window(int number) const { return window(pixels.split(number)); }
  [[nodiscard]] KREG_HOST_DEVICE constexpr Window window(const RowIndex& row) const {
    return {{row.digits[0] * axes[0].stride, row.digits[1] * axes[1].stride, row.digits[2] * axes[2].stride},
            row.digits[3]};
  }

  [[nodiscard]] KREG_HOST_DEVICE constexpr bool inside(Point pixel) const {
    return static_cast<uint32_t>(pixel.w) < static_cast<uint32_t>(axes[0].size) &&
           static_cast<uint32_t>(pixel.h) < static_cast<uint32_t>(axes[1].size) &&
           static_cast<uint32_t>(pixel.d) < static_cast<uint32_t>(axes[2].size);
  }
};

KREG_HOST_DEVICE constexpr Point operator+(Point first, Point second) {
  return {first.w + second.w, first.h + second.h, first.d + second.d};
}

KREG_HOST_DEVICE constexpr Point operator-(Point first, Point second) {
  return {first.w - second.w, first.h - second.h, first.d - second.d};
}

// The taps of one batch. It keeps a reference to `windows`, which on a GPU lie in constant memory.
class PhaseTaps {
 public:
  // A step of a mainloop: one tap of one block of channels.
  struct Step {
    WindowTap tap;
    int k_block;
  };

  KREG_HOST_DEVICE constexpr PhaseTaps(const Windows& windows, BatchIndex batch)
      : windows_(windows), w_phase_(windows.inner_is_phase ? batch.inner : 0), h_phase_(batch.outer) {}

  [[nodiscard]] KREG_HOST_DEVICE constexpr int count() const {
    return w().empty || h().empty || d().empty ? 0 : w().count.value() * h().count.value() * d().count.value();
  }

  // The taps run fastest, so that the steps in flight read the same lines of L2.
  [[nodiscard]] KREG_HOST_DEVICE constexpr Step step(int number) const {
    const Divisor::Result along_w = w().count.divide(number);
    const Divisor::Result along_h = h().count.divide(along_w.quotient);
    const Divisor::Result along_d = d().count.divide(along_h.quotient);
    const WindowAxis* axes = windows_.axes;
    return {{{w().first_offset + along_w.remainder * axes[0].dilation,
              h().first_offset + along_h.remainder * axes[1].dilation,
              d().first_offset + along_d.remainder * axes[2].dilation},
             w().first_tap + h().first_tap + d().first_tap + along_w.remainder * axes[0].tap_step +
                 along_h.remainder * axes[1].tap_step + along_d.remainder * axes[2].tap_step},
            along_d.quotient};
  }

 private:
  [[nodiscard]] KREG_HOST_DEVICE constexpr const TapRun& w() const { return windows_.axes[0].phases[w_phase_]; }
  [[nodiscard]] KREG_HOST_DEVICE constexpr const TapRun& h() const { return windows_.axes[1].phases[h_phase_]; }
  [[nodiscard]] KREG_HOST_DEVICE constexpr const TapRun& d() const { return windows_.axes[2].phases[0]; }

  const Windows& windows_;
  int w_phase_, h_phase_;
};

// The columns of a wgrad's product: each tap's channels, padded to `per_tap`.
struct TapColumns {
  Divisor per_tap;
  int taps = 0;
  bool flipped = false;  // the output takes the taps last to first

  [[nodiscard]] KREG_HOST_DEVICE constexpr Point tap_offset(const Windows& windows, int tap) const {
    return PhaseTaps(windows, {}).step(flipped ? taps - 1 - tap : tap).tap.offset;
  }
};

// The depth of a product over windows, where phases may differ in their count of taps.
struct WindowSteps {
  int k_blocks = 1;  // of channels, one step deep each
  Divisor slices;
  Divisor k_blocks_per_tap;  // 1, or all of them where taps lie far apart and share nothing
  bool scheduled = false;    // the schedule's own steps stand

  KREG_HOST_DEVICE constexpr void deal(const Windows& windows, Work& work) const {
    if (scheduled) return;
    const int all = PhaseTaps(windows, work.batch).count() * k_blocks;
    const Divisor::Result each = slices.divide(all);
    const bool longer = work.slice < each.remainder;
    work.first_step = work.slice * each.quotient + (longer ? work.slice : each.remainder);
    work.steps = each.quotient + (longer ? 1 : 0);
  }

  [[nodiscard]] KREG_HOST_DEVICE constexpr PhaseTaps::Step step(const PhaseTaps& taps, int number) const {
    const Divisor::Result parts = k_blocks_per_tap.divide(number);
    PhaseTaps::Step step = taps.step(parts.quotient);
    step.k_block += parts.remainder;
    return step;
  }
};

}  // namespace kreg
