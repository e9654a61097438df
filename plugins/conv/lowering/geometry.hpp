// A convolution's shape, and where its layouts keep the elements.
#pragma once

#include <kreg/problem.h>

#include <algorithm>
#include <array>

#include "common/types.hpp"
#include "conv/params/windows.hpp"

namespace kreg {

// The sizes along w, h and d.
using Extents = std::array<int64_t, spatial_axes>;

inline int64_t volume(const Extents& extents) { return extents[0] * extents[1] * extents[2]; }
inline int64_t parts_of(kreg_type type) { return is_complex(type) ? 2 : 1; }

// The caller's problem, or a piece of it. A piece that is cut from the images keeps their planes' strides.
struct ConvProblem : kreg_problem {
  int64_t x_plane = 1, y_plane = 1;  // the pixels of one whole image
  int64_t filter_order = 0;          // if the channels stand for the taps of another filter, a number for their order

  explicit ConvProblem(const kreg_problem& whole);
};

inline bool has_unblocked_layouts(const kreg_problem& problem) {
  const auto unblocked = [](kreg_layout layout) { return layout == KREG_LAYOUT_NCHW || layout == KREG_LAYOUT_NHWC; };
  return unblocked(problem.layout) && unblocked(problem.out_layout);
}

// A tensor of the caller's. A filter is one too, with k for its images and taps for its pixels.
struct Stored {
  kreg_type type;
  int64_t images, channels;
  Extents extents;
  int64_t plane;  // the pixels that an image has room for
  int64_t block;  // how many channels lie side by side: all in nhwc, one in nchw

  Stored(kreg_type element, kreg_layout layout, int64_t image_count, int64_t channel_count, const Extents& sizes,
         int64_t plane_pixels);

  [[nodiscard]] int64_t pixels() const { return volume(extents); }
  [[nodiscard]] int64_t image_stride() const { return channels * plane; }
  [[nodiscard]] bool packed() const { return plane == pixels() || (images == 1 && channels_last()); }
  [[nodiscard]] bool channels_last() const { return block == channels; }
  // A complex tensor as a real one of twice the channels.
  [[nodiscard]] Stored in_parts() const;
  // Its rows are pixels, by w, h, d and image, and its columns are channels.
  [[nodiscard]] View view() const;
};

// Axes that the problem lacks are one element wide.
struct ConvShape {
  Extents size, out, filter, stride, pad, dilation;
  int64_t images, groups, group_c, group_k;
  int64_t x_plane, y_plane;
  bool flipped;

  explicit ConvShape(const ConvProblem& problem);

  [[nodiscard]] int64_t taps() const { return volume(filter); }
  [[nodiscard]] bool pointwise() const;
  // From a window's first tap to its last.
  [[nodiscard]] int64_t reach(int axis) const { return (filter.at(axis) - 1) * dilation.at(axis); }
  // The last axis along which x or y has more than one pixel, or else w.
  [[nodiscard]] int outermost_axis() const;

  [[nodiscard]] Stored x(kreg_type type, kreg_layout layout) const;
  [[nodiscard]] Stored y(kreg_type type, kreg_layout layout) const;
  [[nodiscard]] Stored w(kreg_type type, kreg_layout layout) const;
};

// How the windows of a pass move along one axis: over x in fprop and wgrad, over dy in dgrad.
class Sweep {
 public:
  struct Phase {
    int64_t rows, taps, first_offset, first_tap;
  };

  Sweep() = default;
  static Sweep forwards(const ConvShape& geometry, int axis);
  // Output i * stride + p is row i of phase p, a unit-stride convolution with the taps that land on a pixel of dy.
  static Sweep backwards(const ConvShape& geometry, int axis);
  // One row for each of `size` pixels.
  static Sweep each_pixel(int64_t size);
  // One row that sums all `size` pixels.
  static Sweep all_pixels(int64_t size);

  [[nodiscard]] Phase phase(int64_t number) const;
  [[nodiscard]] int64_t phases() const { return std::min(spacing_, rows_); }
  // How many phases have as many rows as the first. The others have one fewer.
  [[nodiscard]] int64_t long_phases() const { return (rows_ - 1) % spacing_ + 1; }
  // Between the outputs of one phase.
  [[nodiscard]] int64_t spacing() const { return spacing_; }

  // The pixels that any window touches, padding included: from `lowest` up to, but without, `end`.
  [[nodiscard]] int64_t lowest() const;
  [[nodiscard]] int64_t end() const;
  [[nodiscard]] bool meets_padding() const { return lowest() < 0 || end() > size_; }
  // The input is now a copy of exactly those pixels.
  void cover_padding();

  // The phases from `first` on, as a kernel sees them.
  [[nodiscard]] WindowAxis axis(int64_t first, int64_t count, int64_t tap_weight) const;

 private:
  int64_t size_ = 1, rows_ = 1, filter_ = 1;
  int64_t stride_ = 1, spacing_ = 1, dilation_ = 1, pad_ = 0;
  int64_t shift_ = 0;  // the padding written out before the input
  bool backwards_ = false, flipped_ = false;
};

}  // namespace kreg
