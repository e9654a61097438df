// Every operation is a batch of matrix products whose elements lie somewhere in its operands:
//
//   result(batch, i, j) = sum over l of a(batch, i, l) * b(batch, l, j)
//
// An Operation says where. It works on each index apart, so that a loop pays for each index once:
//
//   extents()              the range of each index
//   row(batch, i)          a Row: what i contributes to the place of a
//   step(batch, l)         a Step: what l contributes to the place of a, and in its member `b`, to that of b
//   column(batch, j)       a Column: what j contributes to the place of b
//   locate_a(row, step)    the place of a, or `padding`
//   target(batch, i, j)    the Target of the result
//
// If it `is_routed`, a batch may have only some of the rows, or of the depth.
#pragma once

#include "reference/definition/arithmetic.hpp"
#include "reference/definition/epilogue.hpp"
#include "reference/definition/routing.hpp"

namespace kreg::reference {

inline constexpr int64_t padding = -1;

KREG_PLAIN bool is_padding(int64_t at) { return at == padding; }
KREG_PLAIN bool is_padding(const Place& /*at*/) { return false; }

struct Extents {
  int64_t batches;
  int64_t rows;
  int64_t columns;
  int64_t depth;

  [[nodiscard]] KREG_PLAIN int64_t results() const { return batches * rows * columns; }
  [[nodiscard]] KREG_PLAIN int64_t flatten(int64_t batch, int64_t i, int64_t j) const {
    return (batch * rows + i) * columns + j;
  }
};

KREG_PLAIN int64_t pieces(int64_t whole, int64_t piece) { return (whole + piece - 1) / piece; }

// Removes the lowest digit of a mixed-radix number, and returns it.
KREG_PLAIN int64_t take_digit(int64_t& number, int64_t radix) {
  const int64_t rest = number / radix;
  const int64_t digit = number - rest * radix;
  number = rest;
  return digit;
}

// The second stage of `column_sums`, over the values that Contraction::finish kept.
struct ColumnSums {
  Extents extents;
  const double* values;
  void* sums;
  kreg_type type;

  static ColumnSums of(const kreg_problem& problem, const Extents& extents, const double* values, void* sums) {
    return {extents, values, sums, problem.type == KREG_TYPE_F64 ? KREG_TYPE_F64 : KREG_TYPE_F32};
  }

  [[nodiscard]] KREG_PLAIN int64_t count() const { return extents.batches * extents.columns; }

  KREG_PLAIN void write(int64_t index) const {
    const double* column = values + extents.flatten(index / extents.columns, 0, index % extents.columns);
    double sum = 0;
    for (int64_t i = 0; i < extents.rows; ++i) sum += column[i * extents.columns];
    store_float(sums, type, index, sum);
  }
};

// One run of an operation.
template <class Operation>
struct Contraction {
  Operation operation;
  Extents extents;
  Input a;
  Input b;
  Routing routing;
  Epilogue epilogue;
  double* values;             // one for each result if there are column sums, else null
  int64_t batches_per_entry;  // of the arrays of pointers; 0 without them

  Contraction(const kreg_problem& problem, const kreg_operands& operands, double* kept_values)
      : operation(problem),
        extents(operation.extents()),
        a{operands.a,
          Format::of(problem.type, problem.planar != 0, problem.a_plane_stride),
          operands.scalars->a_zero,
          problem.conj_a != 0,
          {operands.a_group_scales, nullptr, problem.scale_type}},
        b{operands.b,
          Format::of(problem.b_type, problem.planar != 0, problem.b_plane_stride),
          operands.scalars->b_zero,
          problem.conj_b != 0,
          {operands.b_group_scales, operands.b_group_offsets, problem.scale_type, problem.group_offset}},
        routing{problem.ragged, operands.ends, operands.row_index, problem.a_rows},
        epilogue(problem, operands),
        values(kept_values),
        batches_per_entry(problem.pointer_arrays != 0 ? problem.heads : 0) {
    if (operands.scalars->alpha == 0 && operands.scalars->alpha_imag == 0) extents.depth = 0;
  }

  [[nodiscard]] KREG_PLAIN int64_t entry(int64_t batch) const {
    return batches_per_entry != 0 ? batch / batches_per_entry : Target::no_entry;
  }

  [[nodiscard]] KREG_PLAIN Range rows_of(int64_t batch) const {
    return Operation::is_routed ? routing.share(KREG_RAGGED_M, extents.rows, batch) : Range{0, extents.rows};
  }
  [[nodiscard]] KREG_PLAIN Range depth_of(int64_t batch) const {
    return Operation::is_routed ? routing.share(KREG_RAGGED_K, extents.depth, batch) : Range{0, extents.depth};
  }
  [[nodiscard]] KREG_PLAIN typename Operation::Row row(int64_t batch, int64_t i) const {
    return operation.row(batch, Operation::is_routed ? routing.row_of_a(i) : i);
  }

  // `a` or `b`, as one batch finds it.
  [[nodiscard]] KREG_PLAIN Input input_of(int64_t batch, Input input) const {
    input.data = follow(input.data, entry(batch));
    return input;
  }

  // The definition, over a range of l. The loops that do the work only share its terms among results.
  template <class Sum>
  [[nodiscard]] KREG_PLAIN typename Sum::Value sum(int64_t batch, int64_t i, int64_t j, int64_t begin,
                                                   int64_t end) const {
    const auto own_row = row(batch, i);
    const auto column = operation.column(batch, j);
    const Input own_a = input_of(batch, a);
    const Input own_b = input_of(batch, b);
    typename Sum::Value total{};
    for (int64_t l = begin; l < end; ++l) {
      const auto step = operation.step(batch, l);
      const auto at = operation.locate_a(own_row, step);
      if (!is_padding(at)) total += Sum::product(Sum::load(own_a, at), Sum::load(own_b, step.b + column));
    }
    return total;
  }

  template <class Sum>
  KREG_PLAIN void finish(int64_t batch, int64_t i, int64_t j, const typename Sum::Value& total) const {
    Target target = operation.target(batch, i, j);
    target.entry = entry(batch);
    const double value = epilogue.write(target, Sum::result(total));
    if (values != nullptr) values[extents.flatten(batch, i, j)] = value;
  }
};

}  // namespace kreg::reference
