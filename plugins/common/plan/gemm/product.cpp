#include "common/plan/gemm/product.hpp"

#include <algorithm>
#include <bit>

namespace kreg {
namespace {

// Rows and columns are 32-bit in kernels, with room for a ragged tile past the end.
constexpr int64_t max_extent = INT32_MAX - 4096;

int interleave(kreg_layout layout) {
  if (layout == KREG_LAYOUT_ROW32 || layout == KREG_LAYOUT_COL32) return 32;
  return layout == KREG_LAYOUT_ROW64 || layout == KREG_LAYOUT_COL64 ? 64 : 1;
}

// Whether neighbours in a row are neighbours in memory, at least within a block.
bool runs_along_rows(kreg_layout layout) {
  return layout == KREG_LAYOUT_ROW || layout == KREG_LAYOUT_COL32 || layout == KREG_LAYOUT_COL64;
}

struct Storage {
  kreg_layout layout;
  int64_t ld, batch_stride, head_stride, plane_stride;
};

// The stored matrix, or its transpose, which is then `rows` by `columns`. Strides that are never used become 0, so
// that they stand in no alignment's way.
Matrix matrix_of(const kreg_problem& problem, kreg_type type, const Storage& storage, bool transpose, int64_t rows,
                 int64_t columns) {
  const int64_t parts = is_complex(type) && !problem.planar ? 2 : 1;
  const int block = interleave(storage.layout);
  Matrix matrix{.type = type, .rows = rows, .columns = columns, .view = {}, .row_radix = {}};
  View& view = matrix.view;
  if (runs_along_rows(storage.layout) != transpose) {
    view.column_stride = parts;
    view.row_strides[0] = (block == 1 ? storage.ld : block) * parts;
    if (block > 1) {
      view.block_shift = std::countr_zero(static_cast<unsigned>(block));
      view.block_stride = storage.ld * parts;
    }
  } else {
    view.row_strides[0] = parts;
    view.column_stride = (block == 1 ? storage.ld : block) * parts;
    if (block > 1) {
      matrix.row_radix = {1, {Divisor(block)}};
      view.row_strides[1] = storage.ld * parts;
    }
  }
  if (rows == 1) view.row_strides[0] = 0;
  if (columns == 1 && block == 1) view.column_stride = parts;
  view.outer_stride = problem.batch > 1 ? storage.batch_stride * parts : 0;
  view.inner_stride = problem.heads > 1 ? storage.head_stride * parts : 0;
  matrix.outer_batches = view.outer_stride == 0 ? 1 : problem.batch;
  matrix.inner_batches = view.inner_stride == 0 ? 1 : problem.heads;
  matrix.imaginary_offset = problem.planar ? storage.plane_stride : 1;
  return matrix;
}

// A view in which each part of a complex number is a column.
View by_parts(const Matrix& matrix) {
  View view = matrix.view;
  if (!is_complex(matrix.type)) return view;
  if (matrix.imaginary_offset == 1 && view.column_stride == 2) {
    view.column_stride = 1;
    if (view.block_shift != View::unblocked) ++view.block_shift;
  } else {
    view.block_shift = 1;
    view.block_stride = view.column_stride;
    view.column_stride = matrix.imaginary_offset;
  }
  return view;
}

bool transposes(const kreg_problem& problem) {
  const bool by_layout = !runs_along_rows(problem.out_layout);
  // A single packed column is just as well a row, which kernels store far better.
  const int64_t columns = by_layout ? problem.m : problem.n;
  const bool packed_column = interleave(problem.out_layout) == 1 && columns == 1 && problem.ldo == 1;
  return by_layout != packed_column;
}

}  // namespace

Product::Product(const kreg_problem& problem) : depth(problem.alpha == 0 && problem.alpha_imag == 0 ? 0 : problem.k) {
  const kreg_problem& p = problem;
  a = matrix_of(p, p.type, {p.a_layout, p.lda, p.a_batch_stride, p.a_head_stride, p.a_plane_stride}, false, p.m, p.k);
  b = matrix_of(p, p.b_type, {p.b_layout, p.ldb, p.b_batch_stride, p.b_head_stride, p.b_plane_stride}, true, p.n, p.k);
  a.conjugate = p.conj_a != 0;
  b.conjugate = p.conj_b != 0;
  output.transposed = transposes(p);
  if (output.transposed) std::swap(a, b);

  const auto view = [&](kreg_type type, const Storage& storage) {
    return by_parts(matrix_of(p, type, storage, output.transposed, a.rows, b.rows));
  };
  output.rows = a.rows;
  output.columns = b.rows * (is_complex(p.type) ? 2 : 1);
  output.outer_batches = p.batch;
  output.inner_batches = p.heads;
  output.out = view(p.out_type, {p.out_layout, p.ldo, p.out_batch_stride, p.out_head_stride, p.out_plane_stride});
  output.c = view(p.c_type, {p.out_layout, p.ldc, p.c_batch_stride, p.c_head_stride, p.c_plane_stride});
}

Product Product::with_strided_a() const {
  const bool wanted = b.is_strided() && (!a.is_strided() || b.rows * b.batches() > a.rows * a.batches());
  const bool possible = output.rows > 1 && output.columns > 1 && output.out.block_shift == View::unblocked;
  Product turned = *this;
  if (!wanted || !possible) return turned;
  std::swap(turned.a, turned.b);
  std::swap(turned.output.rows, turned.output.columns);
  for (View* view : {&turned.output.out, &turned.output.c}) std::swap(view->row_strides[0], view->column_stride);
  turned.output.transposed = !output.transposed;
  return turned;
}

double Product::input_bytes() const {
  const auto bytes = [&](const Matrix& matrix) {
    return static_cast<double>(matrix.rows * matrix.batches()) * static_cast<double>(bytes_of(matrix.type, depth));
  };
  return bytes(a) + bytes(b);
}

const char* product_objection(const kreg_problem& problem) {
  const int64_t parts = is_complex(problem.type) ? 2 : 1;
  if (std::max({problem.m, problem.n, problem.k}) > max_extent / parts || problem.batch * problem.heads > max_extent) {
    return "m, n, k and the number of matrices must each be under 2^31 - 4096, and complex sizes under half that";
  }
  if (problem.planar && interleave(problem.out_layout) > 1) return "a planar output must have layout row or col";
  return epilogue_objection(problem);
}

}  // namespace kreg
