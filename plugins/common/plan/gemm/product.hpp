// A gemm problem as kernels see it: out[i][j] = sum over d of a[i][d] * b[j][d], with the output's rows contiguous.
#pragma once

#include "common/plan/steps.hpp"

namespace kreg {

// One input: `rows` by `columns`, which are the product's depth. A complex one counts its strides in parts.
struct Matrix {
  kreg_type type = KREG_TYPE_NONE;
  int64_t rows = 0, columns = 0;
  View view;
  RowRadix row_radix;
  int64_t imaginary_offset = 0;
  bool conjugate = false;
  // The distinct matrices: 1 along an axis that is broadcast.
  int64_t outer_batches = 1, inner_batches = 1;

  [[nodiscard]] bool plain() const { return row_radix.divisors == 0 && view.block_shift == View::unblocked; }
  [[nodiscard]] bool is_strided() const { return plain() && view.column_stride != 1; }  // along the depth
  [[nodiscard]] int64_t batches() const { return outer_batches * inner_batches; }
};

struct Product {
  Matrix a, b;
  int64_t depth;       // 0 also if alpha is: the inputs are then not read
  OutputShape output;  // complex numbers are two columns

  explicit Product(const kreg_problem& problem);

  // The same real product, or its transpose if that brings a strided input, or the larger of two, into A's place. The
  // output's columns are then contiguous, not its rows.
  [[nodiscard]] Product with_strided_a() const;

  // Of both inputs, once.
  [[nodiscard]] double input_bytes() const;

  // A column-major output is the transposed problem, in which the operands swap.
  [[nodiscard]] InputOperand a_operand() const { return output.transposed ? &kreg_operands::b : &kreg_operands::a; }
  [[nodiscard]] InputOperand b_operand() const { return output.transposed ? &kreg_operands::a : &kreg_operands::b; }
};

// Of one slice's partial sums.
constexpr View view_of(const Partials& sums, const OutputShape& shape) {
  return {.outer_stride = sums.batch_stride * shape.inner_batches,
          .inner_stride = sums.batch_stride,
          .row_strides = {sums.row_stride},
          .column_stride = 1};
}

// Null if Product and the tiled kernels can describe the problem, else why not.
const char* product_objection(const kreg_problem& problem);

}  // namespace kreg
