#include "common/plan/gemm/inputs.hpp"

#include <algorithm>
#include <bit>
#include <optional>

#include "common/plan/copies.hpp"
#include "common/plan/cost.hpp"
#include "common/sdk/launch.hpp"
#include "common/sdk/tensor_maps.hpp"

namespace kreg {
namespace {

constexpr int unit_bytes = 16;
// Lines of a copy start on a sector, and long ones on a cache line, so that no load straddles two.
int64_t packed_line_bytes(int64_t bytes) { return round_up(bytes, bytes > 512 ? 128 : 2 * unit_bytes); }

bool is_aligned(const kreg_problem& problem, const Input& input, int64_t depth, const InputRules& rules) {
  const Matrix& matrix = input.matrix;
  const int bits = kreg_type_bits(matrix.type);
  const int64_t count = std::max(rules.alignment * 8 / bits, 1);
  const std::array strides{input.line_stride(), matrix.view.inner_stride, matrix.view.outer_stride};
  if (rules.whole_lines && (input.k_major ? depth : matrix.rows) % count != 0) return false;
  return problem.align >= rules.alignment && std::all_of(strides.begin(), strides.end(), [&](int64_t stride) {
           return stride % count == 0 && stride / 8 <= tma_max_stride_bytes / bits;
         });
}

Input route(const kreg_problem& problem, const Matrix& source, bool is_b, int64_t depth, const InputRules& rules) {
  const bool doubled = is_complex(source.type) && is_b && rules.complex == ComplexInputs::real_product;
  Input input{.matrix = source};
  if (rules.complex == ComplexInputs::as_stored) return input;
  Matrix& matrix = input.matrix;
  matrix.type = widened_type(part_type(source.type));
  if (doubled) matrix.rows *= 2;

  bool loadable = source.plain();
  if (!is_complex(source.type)) {
    const Contiguous wanted = is_b ? rules.b : rules.a;
    const bool has_depth = !source.is_strided();
    input.k_major = wanted == Contiguous::either ? has_depth : wanted == Contiguous::depth;
    loadable = loadable && matrix.type == source.type &&
               (input.k_major ? has_depth : source.view.row_strides[0] <= 1) &&
               (matrix.type != KREG_TYPE_B1 || depth % 8 == 0);
  } else {
    loadable =
        loadable && !doubled && !source.conjugate && source.imaginary_offset == 1 && source.view.column_stride == 2;
    matrix.view.column_stride = 1;
  }
  if (loadable && is_aligned(problem, input, depth, rules)) return input;

  const int64_t lines = input.k_major ? matrix.rows : depth;
  const int64_t line_bytes = packed_line_bytes(bytes_of(matrix.type, input.k_major ? depth : matrix.rows));
  const int64_t line_stride = line_bytes * 8 / kreg_type_bits(matrix.type);
  matrix.row_radix = {};
  matrix.view = {.outer_stride = matrix.outer_batches > 1 ? lines * line_stride * matrix.inner_batches : 0,
                 .inner_stride = matrix.inner_batches > 1 ? lines * line_stride : 0,
                 .row_strides = {input.k_major ? line_stride : 1},
                 .column_stride = input.k_major ? 1 : line_stride};
  input.repacked = true;
  return input;
}

std::optional<Copy> copy_of(const Matrix& source, const Input& input, int align) {
  if (!input.repacked) return {};
  const View& view = source.view;
  // An interleaved matrix keeps either its rows or its columns in blocks.
  const bool blocked_rows = source.row_radix.divisors > 0;
  CopySource from{part_type(source.type), align, view, 0, is_complex(source.type) && source.conjugate};
  if (blocked_rows) {
    from.channels = {.column_stride = view.row_strides[0],
                     .block_stride = view.row_strides[1],
                     .block_shift = std::countr_zero<unsigned>(source.row_radix.sizes[0].value())};
  }
  const auto rows = [&](int64_t size) {
    return blocked_rows ? channel_axis(size, source.rows) : strided_axis(size, view.row_strides[0], source.rows);
  };
  const auto columns = [&](int64_t size) {
    return blocked_rows ? strided_axis(size, view.column_stride, source.columns) : channel_axis(size, source.columns);
  };
  const CopyAxis heads = strided_axis(source.inner_batches, view.inner_stride);
  const CopyAxis batches = strided_axis(source.outer_batches, view.outer_stride);
  const int64_t line = input.line_stride();
  if (!input.k_major) return plan_copy(from, {rows(line), columns(source.columns), heads, batches});
  if (!is_complex(source.type)) return plan_copy(from, {columns(line), rows(source.rows), heads, batches});

  const CopyAxis doubling = doubling_axis(input.matrix.rows > source.rows);
  if (source.plain() && source.imaginary_offset == 1 && view.column_stride == 2)
    return plan_copy(from, {strided_axis(line, 1, 2 * source.columns), doubling, rows(source.rows), heads, batches});
  return plan_copy(
      from, {strided_axis(2, source.imaginary_offset), columns(line / 2), doubling, rows(source.rows), heads, batches});
}

SummedRows summed_rows(const Matrix& matrix) {
  return {.from = {nullptr, matrix.view, matrix.type},
          .count = static_cast<int>(matrix.rows * matrix.batches()),
          .rows = Divisor(matrix.rows),
          .inner_batches = Divisor(matrix.inner_batches)};
}

Term sums_term(const SummedRows& summed, const Matrix& matrix, bool along_rows, int64_t factor) {
  const View view{.outer_stride = matrix.outer_batches > 1 ? matrix.rows * matrix.inner_batches : 0,
                  .inner_stride = matrix.inner_batches > 1 ? matrix.rows : 0,
                  .row_strides = {along_rows ? 1 : 0},
                  .column_stride = along_rows ? 0 : 1};
  return {.tensor = {summed.sums, view, KREG_TYPE_S32}, .factor = {.s32 = wrapped(factor)}};
}

// sum((a - x)(b - y)) = sum(ab) - y sum(a) - x sum(b) + kxy, and popc(a ^ b) = popc(a) + popc(b) - 2 popc(a & b).
Step correction_step(const kreg_problem& problem, const Product& product, const InputRoutes& inputs,
                     std::array<size_t, 2> offsets, const kreg_device& device) {
  SumRowsParams planned{{summed_rows(inputs.a.matrix), summed_rows(inputs.b.matrix)},
                        static_cast<int>(bytes_of(inputs.a.matrix.type, inputs.depth))};
  // An operand's sums are multiplied by the other one's zero point.
  const bool swapped = product.output.transposed;
  const bool hamming = problem.type == KREG_TYPE_B1;
  if (!hamming && problem.b_zero == 0) planned.operands[swapped ? 1 : 0].count = 0;
  if (!hamming && problem.a_zero == 0) planned.operands[swapped ? 0 : 1].count = 0;
  const int64_t blocks = ceil_div(planned.operands[0].count + planned.operands[1].count, helper_threads / warp_size);
  const Launch launch(*sum_rows_rows.front().kernel, device, {.blocks = blocks, .threads = helper_threads});
  return [=](Run& run) {
    SumRowsParams params = planned;
    auto& [a, b] = params.operands;
    a.from.data = const_cast<void*>(swapped ? run.operands.b : run.operands.a);
    b.from.data = const_cast<void*>(swapped ? run.operands.a : run.operands.b);
    if (a.count > 0) a.sums = reinterpret_cast<int32_t*>(run.workspace + offsets[0]);
    if (b.count > 0) b.sums = reinterpret_cast<int32_t*>(run.workspace + offsets[1]);
    launch(params, run.stream);

    const kreg_scalars& scalars = *run.operands.scalars;
    const int64_t a_zero = swapped ? scalars.b_zero : scalars.a_zero;
    const int64_t b_zero = swapped ? scalars.a_zero : scalars.b_zero;
    run.correction = {.factor = hamming ? -2 : 1,
                      .offset = wrapped(inputs.depth * a_zero * b_zero),
                      .row_term = sums_term(a, inputs.a.matrix, true, hamming ? 1 : -b_zero),
                      .column_term = sums_term(b, inputs.b.matrix, false, hamming ? 1 : -a_zero)};
  };
}

}  // namespace

InputRoutes::InputRoutes(const kreg_problem& problem, const Product& product, const InputRules& rules,
                         const kreg_device& device, Steps& steps)
    : depth(product.depth * (is_complex(problem.type) && rules.complex != ComplexInputs::as_stored ? 2 : 1)) {
  const bool corrected = needs_correction(problem);
  const InputRules needed =
      corrected ? InputRules{unit_bytes, Contiguous::depth, Contiguous::depth, rules.whole_lines} : rules;
  a = route(problem, product.a, false, depth, needed);
  b = route(problem, product.b, true, depth, needed);
  try {
    add_input_copies(steps, device, {product.a_operand(), copy_of(product.a, a, problem.align)},
                     {product.b_operand(), copy_of(product.b, b, problem.align)});
  } catch (const std::length_error&) {
    objection = "an input that needs repacking must be under 32 GiB";
  }
  if (!corrected) return;

  const int64_t a_rows = a.matrix.rows * a.matrix.batches();
  const int64_t b_rows = b.matrix.rows * b.matrix.batches();
  if (a_rows + b_rows > max_blocks / 2) objection = "with zero points or xor, the inputs must have under 2^30 rows";
  const std::array offsets{steps.workspace.take(bytes_of(KREG_TYPE_S32, a_rows)),
                           steps.workspace.take(bytes_of(KREG_TYPE_S32, b_rows))};
  steps.add(helper_us(device, bytes()), [&] { return correction_step(problem, product, *this, offsets, device); });
}

double InputRoutes::bytes() const {
  const int64_t rows = a.matrix.rows * a.matrix.batches() + b.matrix.rows * b.matrix.batches();
  return static_cast<double>(rows) * static_cast<double>(bytes_of(a.matrix.type, depth));
}

}  // namespace kreg
