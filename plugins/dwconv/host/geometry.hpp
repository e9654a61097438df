// A depthwise problem's sizes, and where its operands keep their elements.
#pragma once

#include <array>

#include "common/layouts.hpp"
#include "common/plan/output.hpp"
#include "dwconv/device/params.hpp"

namespace kreg::dwconv {

// Null if the kernels' 32-bit coordinates hold the problem, else why not.
const char* size_objection(const kreg_problem& problem);

// One side of the convolution: x and dx, or y and dy.
struct Side {
  int channels = 0;
  std::array<int, KREG_MAX_AXES> size{1, 1, 1};  // innermost first

  [[nodiscard]] int width() const { return size[0]; }
  [[nodiscard]] int height() const { return size[1]; }
  [[nodiscard]] int pixels() const { return size[0] * size[1] * size[2]; }
};

// Of a problem that size_objection() accepts.
struct DepthwiseShape {
  struct Axis {
    int filter = 1, stride = 1, pad = 0, dilation = 1;
  };

  explicit DepthwiseShape(const kreg_problem& problem);

  const kreg_problem& problem;
  int images;
  Side x, y;
  std::array<Axis, KREG_MAX_AXES> axes;  // innermost first
  int taps = 1;

  [[nodiscard]] bool is_wgrad() const { return problem.pass == KREG_PASS_WGRAD; }
  [[nodiscard]] bool is_dgrad() const { return problem.pass == KREG_PASS_DGRAD; }
  // The side of operand a, and the other, which is the output or in wgrad operand b.
  [[nodiscard]] const Side& source() const { return is_dgrad() ? y : x; }
  [[nodiscard]] const Side& target() const { return is_dgrad() ? x : y; }

  [[nodiscard]] int64_t elements(const Side& side) const { return int64_t{images} * side.channels * side.pixels(); }
  // Of both sides, in the inputs' type.
  [[nodiscard]] double bytes() const;
  [[nodiscard]] bool has_product() const { return problem.alpha != 0 && elements(x) != 0 && elements(y) != 0; }

  // Whether it has at most two axes, and this stride along both.
  [[nodiscard]] bool is_flat(int stride) const;
  // Whether each image of a channel is one contiguous row, which one filter takes at stride 1.
  [[nodiscard]] bool is_sequence() const;
  [[nodiscard]] bool is_dilated() const { return axes[0].dilation > 1 || axes[1].dilation > 1 || axes[2].dilation > 1; }
  // The first along which the target has several pixels, if any.
  [[nodiscard]] int innermost_axis() const;
  // The filter as the pass applies it. With `as_fprop`, a dgrad becomes the fprop that equals it at stride 1.
  [[nodiscard]] Filter filter(bool as_fprop) const;
};

// For a blocked layout, only channels that start a block have the offset that this gives.
Images images_of(const Side& side, kreg_layout layout);

// A pixel a row, with the pixel within its image and the image as digits; a channel a column.
View pixel_view(const Side& side, kreg_layout layout);

// The output as the epilogue's matrix. A filter's pixels are its taps.
enum class OutputRows { pixels, channels };
OutputShape output_shape(const DepthwiseShape& geometry, OutputRows rows);

}  // namespace kreg::dwconv
