#include "conv/lowering/outputs.hpp"

namespace kreg {

Stored written_tensor(const ConvProblem& problem, const ConvShape& geometry) {
  switch (problem.pass) {
    case KREG_PASS_FPROP: return geometry.y(problem.out_type, problem.out_layout).in_parts();
    case KREG_PASS_DGRAD: return geometry.x(problem.out_type, problem.out_layout).in_parts();
    default: return geometry.w(problem.out_type, problem.out_layout).in_parts();
  }
}

OutputShape pixel_output(const Stored& tensor, const Extents& rows, const Extents& spacing, bool joined) {
  OutputShape shape;
  shape.rows = volume(rows) * tensor.images;
  shape.columns = tensor.channels;
  shape.out = tensor.view();
  shape.row_vector = {};
  const View pixels = Stored(tensor.type, KREG_LAYOUT_NHWC, tensor.images, 1, tensor.extents, tensor.plane).view();
  const View elements = shape.out;
  std::fill_n(shape.out.row_strides, max_row_digits, 0);

  int last = -1;
  int64_t last_size = 1;
  for (int digit = 0; digit < max_row_digits; ++digit) {
    const int64_t size = digit < spatial_axes ? rows.at(digit) : tensor.images;
    const int64_t step = digit < spatial_axes ? spacing.at(digit) : 1;
    if (joined && size == 1) continue;
    if (joined && last >= 0 && elements.row_strides[digit] * step == shape.out.row_strides[last] * last_size &&
        pixels.row_strides[digit] * step == shape.row_vector.row_strides[last] * last_size) {
      last_size *= size;
      continue;
    }
    if (last >= 0) shape.row_radix.sizes[shape.row_radix.divisors++] = Divisor(last_size);
    ++last;
    last_size = size;
    shape.out.row_strides[last] = elements.row_strides[digit] * step;
    shape.row_vector.row_strides[last] = pixels.row_strides[digit] * step;
  }
  shape.c = shape.out;
  return shape;
}

OutputShape packed_output(int64_t rows, int64_t columns, int64_t groups) {
  OutputShape shape;
  shape.rows = rows;
  shape.columns = columns;
  shape.inner_batches = groups;
  shape.out = shape.c = {.inner_stride = groups > 1 ? rows * columns : 0, .row_strides = {columns}, .column_stride = 1};
  return shape;
}

OutputShape whole_output(const ConvProblem& problem) {
  if (problem.pass != KREG_PASS_WGRAD) return output_by_pixels(problem);
  const Stored filter = written_tensor(problem, ConvShape(problem));
  return packed_output(filter.images, filter.image_stride());
}

OutputShape output_by_pixels(const ConvProblem& problem) {
  const Stored tensor = written_tensor(problem, ConvShape(problem));
  return pixel_output(tensor, tensor.extents, {1, 1, 1}, true);
}

}  // namespace kreg
