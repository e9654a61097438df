#include "common/plan/gemm/cut.hpp"

#include <algorithm>
#include <bit>

namespace kreg {
namespace {

kreg_type type_of_sums(kreg_type input) {
  const kreg_type real = accumulator_type(input);
  return !is_complex(input) ? real : real == KREG_TYPE_F64 ? KREG_TYPE_CF64 : KREG_TYPE_CF32;
}

}  // namespace

Cut::Cut(const kreg_problem& problem, const Product& product)
    : all_{problem, product},
      whole_align_(problem.align),
      whole_{product.output.outer_batches, product.output.inner_batches, product.a.rows, product.b.rows, product.depth},
      piece_(whole_) {
  all_.problem.variant = KREG_AUTO;
}

std::optional<Cut> Cut::along(size_t axis, int64_t count) const {
  constexpr int64_t widest_interleave = 64;
  constexpr int64_t usual_tile = 128;
  const kreg_layout out_layout = all_.problem.out_layout;
  const bool plain = all_.product.a.plain() && all_.product.b.plain() &&
                     (out_layout == KREG_LAYOUT_ROW || out_layout == KREG_LAYOUT_COL);
  // A multiple of a power of two keeps the pieces aligned, and their tiles whole.
  const int64_t even_share = ceil_div(whole_[axis], count);
  const int64_t least_grain = axis < Axis::rows || plain ? 1 : widest_interleave;
  const int64_t grain = std::clamp(static_cast<int64_t>(std::bit_floor<uint64_t>(even_share)), least_grain, usual_tile);
  Cut cut = *this;
  cut.piece_[axis] = std::min(round_up(even_share, grain), whole_[axis]);
  if (cut.piece_ == piece_) return {};

  int64_t bits = int64_t{whole_align_} * 8;
  for (size_t each = 0; each < Axis::count; ++each) {
    Extents second{};
    second[each] = cut.piece_[each] % whole_[each];
    const auto [a, b, out, c, bias, row_scale, col_scale] = offsets(second);
    bits |= a | b | out | c | bias | row_scale | col_scale;
  }
  if (bits % 8 != 0) return {};
  cut.all_.problem.align = static_cast<int32_t>((bits & -bits) / 8);
  return cut;
}

std::optional<Cut> Cut::halved(size_t axis) const {
  return along(axis, ceil_div(whole_[axis], ceil_div(piece_[axis], 2)));
}

std::vector<Cut::Shape> Cut::shapes() const {
  std::vector<Shape> shapes{{piece_, 1}};
  for (size_t axis = 0; axis < Axis::count; ++axis) {
    const int64_t rest = whole_[axis] % piece_[axis];
    for (size_t i = 0, known = shapes.size(); i < known; ++i) {
      Shape last = shapes[i];
      last.extents[axis] = rest;
      shapes[i].pieces *= whole_[axis] / piece_[axis];
      if (rest > 0) shapes.push_back(last);
    }
  }
  return shapes;
}

int64_t Cut::count() const {
  int64_t pieces = 1;
  for (size_t axis = 0; axis < Axis::count; ++axis) pieces *= count(axis);
  return pieces;
}

Extents Cut::origin(int64_t number) const {
  Extents origin{};
  for (size_t axis = Axis::count; axis-- > 0; number /= count(axis)) origin[axis] = number % count(axis) * piece_[axis];
  return origin;
}

Extents Cut::extents_at(const Extents& origin) const {
  Extents extents{};
  for (size_t axis = 0; axis < Axis::count; ++axis) extents[axis] = std::min(piece_[axis], whole_[axis] - origin[axis]);
  return extents;
}

Cut::Offsets Cut::offsets(const Extents& origin) const {
  const auto& [problem, product] = all_;
  const BatchIndex batch{static_cast<int>(origin[Axis::outer]), static_cast<int>(origin[Axis::inner])};
  const auto row = static_cast<int>(origin[Axis::rows]);
  const auto column = static_cast<int>(origin[Axis::columns]);
  const auto of_input = [&](const Matrix& matrix, int first_row) {
    return (matrix.view.row_offset(batch, matrix.row_radix.split(first_row)) +
            matrix.view.column_offset(static_cast<int>(origin[Axis::depth]))) *
           kreg_type_bits(part_type(matrix.type));
  };
  const auto of_output = [&](const View& view, kreg_type type) {
    return (view.row_offset(batch, {{row}}) + view.column_offset(column * (is_complex(type) ? 2 : 1))) *
           kreg_type_bits(part_type(type));
  };
  const bool reads_c = problem.beta != 0 || problem.beta_imag != 0;
  const int64_t i = product.output.transposed ? column : row;
  const int64_t j = product.output.transposed ? row : column;
  return {.a = of_input(product.a, row),
          .b = of_input(product.b, column),
          .out = of_output(product.output.out, problem.out_type),
          .c = reads_c ? of_output(product.output.c, problem.c_type) : 0,
          .bias = problem.bias != KREG_TYPE_NONE ? j * kreg_type_bits(problem.bias) : 0,
          .row_scale = problem.row_scale ? i * kreg_type_bits(KREG_TYPE_F32) : 0,
          .col_scale = problem.col_scale ? j * kreg_type_bits(KREG_TYPE_F32) : 0};
}

kreg_operands Cut::operands_at(const Extents& origin, kreg_operands operands) const {
  const Offsets by = offsets(origin);
  advance(operands.*all_.product.a_operand(), by.a / 8);
  advance(operands.*all_.product.b_operand(), by.b / 8);
  advance(operands.out, by.out / 8);
  advance(operands.mask, by.out / 8);
  advance(operands.pre_activation, by.out / 8);
  advance(operands.c, by.c / 8);
  advance(operands.bias, by.bias / 8);
  advance(operands.row_scale, by.row_scale / 8);
  advance(operands.col_scale, by.col_scale / 8);
  return operands;
}

Piece Cut::piece(const Extents& extents) const {
  Piece piece = all_;
  const auto shorten = [&](Matrix& matrix, int64_t rows) {
    matrix.rows = rows;
    matrix.columns = extents[Axis::depth];
    matrix.outer_batches = std::min(matrix.outer_batches, extents[Axis::outer]);
    matrix.inner_batches = std::min(matrix.inner_batches, extents[Axis::inner]);
  };
  Product& product = piece.product;
  shorten(product.a, extents[Axis::rows]);
  shorten(product.b, extents[Axis::columns]);
  product.depth = extents[Axis::depth];
  product.output.rows = extents[Axis::rows];
  product.output.columns = extents[Axis::columns] * (is_complex(piece.problem.type) ? 2 : 1);
  product.output.outer_batches = extents[Axis::outer];
  product.output.inner_batches = extents[Axis::inner];
  return piece;
}

Piece Cut::summing_piece(const Extents& extents, const Partials& sums) const {
  Piece summing = piece(extents);
  kreg_problem& problem = summing.problem;
  problem.out_type = problem.c_type = type_of_sums(problem.type);
  problem.alpha = problem.beta = problem.bias_scale = problem.out_scale = 1;
  problem.alpha_imag = problem.beta_imag = 0;
  problem.c_zero = problem.out_zero = 0;
  problem.bias = KREG_TYPE_NONE;
  problem.activation = problem.derivative = KREG_ACTIVATION_NONE;
  problem.row_scale = problem.col_scale = problem.mask = problem.residual_last = problem.pre_activation = 0;
  problem.device_scalars = 0;
  // The pieces stand in for the slices that were asked for.
  if (problem.split_k > 1) problem.split_k = KREG_AUTO;

  OutputShape& output = summing.product.output;
  output.out = output.c = view_of(sums, output);
  return summing;
}

}  // namespace kreg
