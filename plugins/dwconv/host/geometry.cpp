#include "dwconv/host/geometry.hpp"

#include <algorithm>
#include <bit>

namespace kreg::dwconv {
namespace {

// Leaves room for a ragged tile past the end, and for the sum of two coordinates.
constexpr int64_t max_count = INT32_MAX - (1 << 20);
constexpr int64_t max_side = max_count / 2;

OutputShape filter_shape(const DepthwiseShape& geometry, OutputRows rows) {
  OutputShape shape;
  shape.transposed = rows == OutputRows::channels;
  shape.rows = shape.transposed ? geometry.y.channels : geometry.taps;
  shape.columns = shape.transposed ? geometry.taps : geometry.y.channels;
  shape.out = shape.c = shape.transposed ? View{.row_strides = {geometry.taps}, .column_stride = 1}
                                         : View{.row_strides = {1}, .column_stride = geometry.taps};
  return shape;
}

}  // namespace

const char* size_objection(const kreg_problem& problem) {
  // Doubles, since an empty operand does not bound the product of its other sizes.
  auto x_pixels = static_cast<double>(std::max<int64_t>(problem.n, 1));
  double y_pixels = x_pixels;
  double taps = 1;
  for (int i = 0; i < problem.axes; ++i) {
    const int64_t padded = problem.size[i] + problem.pad[i] + problem.pad_end[i];
    if (std::max({padded, problem.stride[i], problem.dilation[i]}) > max_side) {
      return "a padded size, stride or dilation must be under 2^30 - 2^19";
    }
    x_pixels *= static_cast<double>(std::max<int64_t>(problem.size[i], 1));
    y_pixels *= static_cast<double>(kreg_output_size(&problem, i));
    taps *= static_cast<double>(problem.filter[i]);
  }
  if (std::max({x_pixels, y_pixels, taps}) > max_count || std::max({problem.c, problem.k}) > max_count) {
    return "the pixels of all images, the channels and the taps must each be under 2^31 - 2^20";
  }
  return nullptr;
}

DepthwiseShape::DepthwiseShape(const kreg_problem& problem)
    : problem(problem),
      images(static_cast<int>(problem.n)),
      x{static_cast<int>(problem.c)},
      y{static_cast<int>(problem.k)} {
  for (int i = 0; i < problem.axes; ++i) {
    const int axis = problem.axes - 1 - i;
    x.size.at(axis) = static_cast<int>(problem.size[i]);
    y.size.at(axis) = static_cast<int>(kreg_output_size(&problem, i));
    axes.at(axis) = {static_cast<int>(problem.filter[i]), static_cast<int>(problem.stride[i]),
                     static_cast<int>(problem.pad[i]), static_cast<int>(problem.dilation[i])};
    taps *= axes.at(axis).filter;
  }
}

double DepthwiseShape::bytes() const { return static_cast<double>(bytes_of(problem.type, elements(x) + elements(y))); }

bool DepthwiseShape::is_flat(int stride) const {
  return problem.axes <= 2 && axes[0].stride == stride && axes[1].stride == stride;
}

bool DepthwiseShape::is_sequence() const {
  return problem.layout == KREG_LAYOUT_NCHW && problem.multiplier == 1 && x.pixels() == x.width() &&
         y.pixels() == y.width() && taps == axes[0].filter && axes[0].stride == 1 && axes[1].pad == 0 &&
         axes[2].pad == 0;
}

int DepthwiseShape::innermost_axis() const {
  for (int axis = 0; axis < KREG_MAX_AXES; ++axis) {
    if (target().size.at(axis) > 1) return axis;
  }
  return 0;
}

Filter DepthwiseShape::filter(bool as_fprop) const {
  const bool turned = as_fprop && is_dgrad();
  const auto pad = [turned](const Axis& axis) {
    return turned ? (axis.filter - 1) * axis.dilation - axis.pad : axis.pad;
  };
  return {axes[1].filter, axes[0].filter, pad(axes[1]), pad(axes[0]),
          turned != (problem.mode == KREG_MODE_CONVOLUTION)};
}

Images images_of(const Side& side, kreg_layout layout) {
  const int block = channel_block(layout, side.channels);
  return {.image_stride = int64_t{side.channels} * side.pixels(),
          .channel_stride = layout == KREG_LAYOUT_NHWC ? 1 : side.pixels(),
          .row_stride = int64_t{side.width()} * block,
          .column_stride = block,
          .height = side.height(),
          .width = side.width()};
}

View pixel_view(const Side& side, kreg_layout layout) {
  const int block = channel_block(layout, side.channels);
  View view{.row_strides = {block, int64_t{side.channels} * side.pixels()}, .column_stride = 1};
  if (layout == KREG_LAYOUT_NCHW) {
    view.column_stride = side.pixels();
  } else if (layout != KREG_LAYOUT_NHWC) {
    view.block_stride = int64_t{block} * side.pixels();
    view.block_shift = std::countr_zero(static_cast<unsigned>(block));
  }
  return view;
}

OutputShape output_shape(const DepthwiseShape& geometry, OutputRows rows) {
  if (geometry.is_wgrad()) return filter_shape(geometry, rows);
  const Side& side = geometry.target();
  const kreg_layout layout = geometry.problem.out_layout;
  OutputShape shape;
  if (rows == OutputRows::pixels) {
    shape.rows = int64_t{geometry.images} * side.pixels();
    shape.columns = side.channels;
    shape.row_radix = {1, {Divisor(side.pixels())}};
    shape.out = pixel_view(side, layout);
    shape.row_vector = {.row_strides = {1, side.pixels()}};
  } else {
    const int block = channel_block(layout, side.channels);
    shape.transposed = true;
    shape.outer_batches = geometry.images;
    shape.rows = side.channels;
    shape.columns = side.pixels();
    shape.row_radix = {1, {Divisor(block)}};
    shape.out = {.outer_stride = int64_t{side.channels} * side.pixels(),
                 .row_strides = {1, int64_t{block} * side.pixels()},
                 .column_stride = block};
    shape.row_vector = {.row_strides = {1, block}};
    shape.column_vector = {.outer_stride = side.pixels(), .column_stride = 1};
  }
  shape.c = shape.out;
  return shape;
}

}  // namespace kreg::dwconv
