// Where the elements of a convolution lie. Each group is one product of the batch:
//
//   pass    a    b    i               j          l
//   fprop   x    w    pixel of y      filter k   tap, channel c
//   dgrad   dy   w    pixel of x      channel c  tap, filter k
//   wgrad   x    dy   channel c, tap  filter k   pixel of y
#pragma once

#include "reference/definition/contraction.hpp"

namespace kreg::reference {

// Images whose channels are stored in blocks: of one in nchw, of all in nhwc. A filter is such a tensor too, with k
// for its images and taps for its pixels.
class Tensor {
 public:
  Tensor() = default;
  Tensor(kreg_layout layout, int64_t channels, int64_t pixels)
      : channels_(channels), pixels_(pixels), block_(block(layout, channels)) {}

  [[nodiscard]] KREG_PLAIN int64_t pixels() const { return pixels_; }
  [[nodiscard]] KREG_PLAIN int64_t image(int64_t n) const { return n * channels_ * pixels_; }
  [[nodiscard]] KREG_PLAIN int64_t channel(int64_t c) const { return c / block_ * pixels_ * block_ + c % block_; }
  [[nodiscard]] KREG_PLAIN int64_t pixel(int64_t p) const { return p * block_; }
  // `index` counts pixels through all the images.
  [[nodiscard]] KREG_PLAIN int64_t batch_pixel(int64_t index) const {
    return image(index / pixels_) + pixel(index % pixels_);
  }

 private:
  static int64_t block(kreg_layout layout, int64_t channels) {
    if (channels <= 1) return 1;  // a depthwise filter is the same in every layout
    switch (layout) {
      case KREG_LAYOUT_NHWC: return channels;
      case KREG_LAYOUT_NCHW4: return 4;
      case KREG_LAYOUT_NCHW32: return 32;
      case KREG_LAYOUT_NCHW64: return 64;
      default: return 1;
    }
  }

  int64_t channels_ = 0;
  int64_t pixels_ = 0;
  int64_t block_ = 1;
};

class Conv {
 public:
  static constexpr bool has_padding = true;
  static constexpr bool is_routed = false;
  using Column = int64_t;

  // Half of a place in a: a pixel's or a tap's. Two halves name an element if their phases agree and their
  // coordinates add up to a point inside the image.
  struct Row {
    int64_t offset;
    int64_t coordinate[KREG_MAX_AXES];
    int64_t phase;
  };
  struct Step {
    Row a;
    int64_t b;
  };

  explicit Conv(const kreg_problem& p)
      : pass_(p.pass),
        flips_(p.mode == KREG_MODE_CONVOLUTION),
        images_(p.n),
        groups_(p.groups),
        group_c_(p.c / p.groups),
        group_k_(p.k / p.groups) {
    int64_t x_pixels = 1;
    int64_t y_pixels = 1;
    for (int d = 0; d < KREG_MAX_AXES; ++d) {
      const int64_t y_size = kreg_output_size(&p, d);
      const int64_t a_size = pass_ == KREG_PASS_DGRAD ? y_size : p.size[d];
      axes_[d] = {p.size[d], y_size, a_size, p.filter[d], p.stride[d], p.pad[d], p.dilation[d]};
      x_pixels *= p.size[d];
      y_pixels *= y_size;
      taps_ *= p.filter[d];
    }
    const auto x = [&](kreg_layout layout) { return Tensor(layout, p.c, x_pixels); };
    const auto y = [&](kreg_layout layout) { return Tensor(layout, p.k, y_pixels); };
    const auto w = [&](kreg_layout layout) { return Tensor(layout, group_c_, taps_); };
    a_ = pass_ == KREG_PASS_DGRAD ? y(p.layout) : x(p.layout);
    b_ = pass_ == KREG_PASS_WGRAD ? y(p.layout) : w(p.layout);
    out_ = pass_ == KREG_PASS_FPROP ? y(p.out_layout) : pass_ == KREG_PASS_DGRAD ? x(p.out_layout) : w(p.out_layout);
  }

  [[nodiscard]] Extents extents() const {
    switch (pass_) {
      case KREG_PASS_FPROP: return {groups_, images_ * out_.pixels(), group_k_, taps_ * group_c_};
      case KREG_PASS_DGRAD: return {groups_, images_ * out_.pixels(), group_c_, taps_ * group_k_};
      default: return {groups_, group_c_ * taps_, group_k_, images_ * b_.pixels()};
    }
  }

  [[nodiscard]] KREG_PLAIN Row row(int64_t group, int64_t i) const {
    switch (pass_) {
      case KREG_PASS_FPROP: return window_in_x(i);
      case KREG_PASS_DGRAD: return window_in_y(i);
      default: return tap_in_x(i % taps_, group * group_c_ + i / taps_);
    }
  }

  [[nodiscard]] KREG_PLAIN Step step(int64_t group, int64_t l) const {
    if (pass_ == KREG_PASS_WGRAD) return {window_in_x(l), b_.batch_pixel(l)};
    if (pass_ == KREG_PASS_FPROP) {
      const int64_t tap = l / group_c_;
      const int64_t c = l % group_c_;
      return {tap_in_x(tap, group * group_c_ + c), b_.channel(c) + b_.pixel(tap)};
    }
    const int64_t tap = l / group_k_;
    const int64_t k = group * group_k_ + l % group_k_;
    return {tap_in_y(tap, k), b_.image(k) + b_.pixel(tap)};
  }

  [[nodiscard]] KREG_PLAIN int64_t column(int64_t group, int64_t j) const {
    switch (pass_) {
      case KREG_PASS_FPROP: return b_.image(group * group_k_ + j);
      case KREG_PASS_DGRAD: return b_.channel(j);
      default: return b_.channel(group * group_k_ + j);
    }
  }

  [[nodiscard]] KREG_PLAIN int64_t locate_a(const Row& row, const Step& step) const {
    const auto inside = [&](int d) {
      return static_cast<uint64_t>(row.coordinate[d] + step.a.coordinate[d]) < static_cast<uint64_t>(axes_[d].a_size);
    };
    return inside(0) && inside(1) && inside(2) && row.phase == step.a.phase ? row.offset + step.a.offset : padding;
  }

  [[nodiscard]] KREG_PLAIN Target target(int64_t group, int64_t i, int64_t j) const {
    int64_t pixel = i;
    int64_t channel = group * (pass_ == KREG_PASS_DGRAD ? group_c_ : group_k_) + j;
    if (pass_ == KREG_PASS_WGRAD) {
      pixel = channel * taps_ + i % taps_;
      channel = i / taps_;
    }
    const int64_t at = out_.batch_pixel(pixel) + out_.channel(channel);
    return {at, at, pixel, channel};
  }

 private:
  // Along each axis, pixel y meets pixel x = y * stride - pad + tap * dilation.
  struct Axis {
    int64_t x_size;
    int64_t y_size;
    int64_t a_size;
    int64_t filter;
    int64_t stride;
    int64_t pad;
    int64_t dilation;
  };

  [[nodiscard]] KREG_PLAIN Row window_in_x(int64_t y_pixel) const {
    Row half{};
    for (int d = KREG_MAX_AXES - 1; d >= 0; --d) {
      half.coordinate[d] = take_digit(y_pixel, axes_[d].y_size) * axes_[d].stride - axes_[d].pad;
    }
    return placed(half, a_.image(y_pixel));
  }

  [[nodiscard]] KREG_PLAIN Row tap_in_x(int64_t tap, int64_t c) const {
    Row half{};
    for (int d = KREG_MAX_AXES - 1; d >= 0; --d) half.coordinate[d] = take_reach(tap, axes_[d]);
    return placed(half, a_.channel(c));
  }

  // Backwards, y = (x + pad - tap * dilation) / stride. The stride divides that only if x + pad and tap * dilation
  // leave the same remainder; the phase holds these remainders for all axes.
  [[nodiscard]] KREG_PLAIN Row window_in_y(int64_t x_pixel) const {
    Row half{};
    for (int d = KREG_MAX_AXES - 1; d >= 0; --d) {
      const int64_t shifted = take_digit(x_pixel, axes_[d].x_size) + axes_[d].pad;
      half.coordinate[d] = shifted / axes_[d].stride;
      half.phase = half.phase * axes_[d].stride + shifted % axes_[d].stride;
    }
    return placed(half, a_.image(x_pixel));
  }

  [[nodiscard]] KREG_PLAIN Row tap_in_y(int64_t tap, int64_t k) const {
    Row half{};
    for (int d = KREG_MAX_AXES - 1; d >= 0; --d) {
      const int64_t reach = take_reach(tap, axes_[d]);
      half.coordinate[d] = -(reach / axes_[d].stride);
      half.phase = half.phase * axes_[d].stride + reach % axes_[d].stride;
    }
    return placed(half, a_.channel(k));
  }

  // Takes one axis off a tap's index, and returns how far along that axis the tap reaches.
  KREG_PLAIN int64_t take_reach(int64_t& tap, const Axis& axis) const {
    const int64_t position = take_digit(tap, axis.filter);
    return (flips_ ? axis.filter - 1 - position : position) * axis.dilation;
  }

  [[nodiscard]] KREG_PLAIN Row placed(Row half, int64_t start) const {
    int64_t pixel = 0;
    for (int d = 0; d < KREG_MAX_AXES; ++d) pixel = pixel * axes_[d].a_size + half.coordinate[d];
    half.offset = start + a_.pixel(pixel);
    return half;
  }

  kreg_pass pass_;
  bool flips_;
  int64_t images_;
  int64_t groups_;
  int64_t group_c_;
  int64_t group_k_;
  int64_t taps_ = 1;
  Axis axes_[KREG_MAX_AXES]{};
  Tensor a_;
  Tensor b_;
  Tensor out_;
};

}  // namespace kreg::reference
