#include "gemm_tensorop/grouped/product.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "common/plan/gemm/portable.hpp"
#include "common/sdk/tensor_maps.hpp"

namespace kreg {
namespace {

Gating gating_of(const kreg_problem& problem) {
  switch (problem.gate) {
    case KREG_GATE_HALVES: return {.step = 1, .partner = static_cast<int>(problem.n / 2)};
    case KREG_GATE_PAIRS: return {.step = 2, .partner = 1};
    default: return {};
  }
}

// Groups of rows, gates and block scales tell A from B, so only a product that cuts the depth may be transposed.
Product product_of(const kreg_problem& problem) {
  if (problem.ragged == KREG_RAGGED_K) return Product(problem);
  kreg_problem upright = problem;
  upright.out_layout = KREG_LAYOUT_ROW;
  upright.ldo = std::max<int64_t>(problem.ldo, 2);
  if (problem.a_rows > 0) upright.m = problem.a_rows;

  Product product(upright);
  OutputShape& output = product.output;
  const bool by_rows = problem.out_layout == KREG_LAYOUT_ROW;
  output.rows = problem.m;
  output.out.row_strides[0] = by_rows ? problem.ldo : 1;
  output.out.column_stride = by_rows ? 1 : problem.ldo;
  output.gating = gating_of(problem);
  output.grouped_rows = problem.ragged == KREG_RAGGED_M;
  if (output.grouped_rows) output.column_vector.outer_stride = problem.n;
  return product;
}

OutputProblem output_problem_of(const kreg_problem& problem, int64_t depth) {
  OutputProblem output(problem);
  if (problem.ragged != KREG_RAGGED_NONE || depth == 0) output.split_k = 1;
  return output;
}

InputRules input_rules(const kreg_problem& problem, bool whole_lines) {
  if (problem.ragged == KREG_RAGGED_K) return {tma_alignment, Contiguous::rows, Contiguous::rows, whole_lines};
  // Where B's columns are neighbours, gates and partners must each come in whole units.
  const bool splits_units =
      problem.gate == KREG_GATE_PAIRS ||
      (problem.gate == KREG_GATE_HALVES && bytes_of(problem.type, problem.n / 2) % tma_alignment != 0);
  return {tma_alignment, Contiguous::depth,
          is_fp8(problem.type) || splits_units ? Contiguous::depth : Contiguous::either, whole_lines};
}

// Inputs that are never read need no repack: they stand as single elements, repeated, in the form that is wanted.
InputRoutes routes_of(const kreg_problem& problem, Product product, const kreg_device& device, bool whole_lines,
                      Steps& steps) {
  InputRules rules = input_rules(problem, whole_lines);
  if (product.depth == 0) {
    rules.alignment = 0;
    product.a.view = product.b.view = rules.a == Contiguous::rows ? View{.row_strides = {1}} : View{.column_stride = 1};
  }
  return {problem, product, rules, device, steps};
}

BlockScales scales_of(const kreg_problem& problem) {
  if (problem.scale_type == KREG_TYPE_NONE) return {};
  const int64_t steps = ceil_div(problem.k, scale_depth);
  const int64_t blocks = ceil_div(problem.n, problem.group_columns);
  const bool by_columns = problem.group_columns == 1;
  return {.b_batch_stride = steps * blocks,
          .b_step_stride = static_cast<uint32_t>(by_columns ? blocks : 1),
          .b_block_stride = static_cast<uint32_t>(by_columns ? 1 : steps),
          .block_shift = std::countr_zero(static_cast<uint64_t>(problem.group_columns))};
}

}  // namespace

const char* grouped_objection(const kreg_problem& problem) {
  if (problem.split_k > 1) return "a grouped, gated or block-scaled product takes no split_k";
  if (problem.ragged == KREG_RAGGED_K && is_fp8(problem.type)) return "ragged=k needs f16 or bf16 inputs";
  if (problem.type == KREG_TYPE_E5M2 || problem.b_type == KREG_TYPE_E5M2)
    return "in a grouped, gated or block-scaled product, fp8 inputs must both be e4m3";
  // Turns are 32-bit, and no tile is smaller.
  constexpr int smallest_side = 64;
  const bool cuts_rows = problem.ragged == KREG_RAGGED_M;
  const int64_t tile_rows = ceil_div(problem.m, smallest_side) + (cuts_rows ? problem.batch : 0);
  if (tile_rows * (ceil_div(problem.n, smallest_side) + 1) > max_blocks / 2) return "the output has too many tiles";
  return nullptr;
}

GroupedProduct::GroupedProduct(const kreg_problem& problem, const kreg_device& device, bool whole_lines, Steps& steps)
    : problem(problem),
      product(product_of(problem)),
      output_problem(output_problem_of(problem, product.depth)),
      inputs(routes_of(problem, product, device, whole_lines, steps)) {}

double GroupedProduct::live_groups() const {
  const auto groups = static_cast<double>(problem.batch);
  return std::max(groups * (1 - std::pow(1 - 1 / groups, problem.m)), 1.0);
}

OutputShape GroupedProduct::typical_shape(const Tile& tile) const {
  OutputShape shape = product.output;
  if (!cuts_rows()) return shape;
  // A group's last tile is half full.
  const double rows = static_cast<double>(problem.m) / live_groups();
  const double tile_rows = std::max(rows / tile.m + 0.5, 1.0);
  shape.rows = rows < tile.m ? std::llround(rows) : static_cast<int64_t>(tile_rows) * tile.m;
  shape.outer_batches = std::llround(live_groups() * tile_rows / std::floor(tile_rows));
  return shape;
}

Tiling::Load GroupedProduct::typical_load(const Tile& tile) const {
  Tiling::Load load{.steps = ceil_div(inputs.depth, tile.k), .operand_bytes = inputs.bytes()};
  if (cuts_rows()) {
    const double rows = static_cast<double>(problem.m) + live_groups() * static_cast<double>(problem.n);
    load.operand_bytes = rows * static_cast<double>(bytes_of(problem.type, inputs.depth));
  } else if (problem.ragged == KREG_RAGGED_K) {
    load.steps = ceil_div(inputs.depth / problem.batch + tile.k / 2, tile.k);
  }
  load.steps = std::max<int64_t>(load.steps, 1);
  return load;
}

int64_t GroupedProduct::most_tile_rows(const Tile& tile) const {
  const int64_t live = std::min(problem.batch, problem.m);
  return live + (problem.m - live) / tile.m;
}

GroupSchedule GroupedProduct::schedule(const Tile& tile, const Schedule& even) const {
  const int64_t extent = cuts_rows() ? problem.m : inputs.depth;
  const int blocks_together = even.multicast() == Multicast::none ? 1 : 2;
  return {even,
          {.count = extent > 0 ? static_cast<int>(problem.batch) : 0, .extent = static_cast<int>(extent)},
          static_cast<int>(product.output.rows),
          static_cast<int>(inputs.depth),
          Divisor(round_up(ceil_div(product.output.columns, tile.n), blocks_together)),
          static_cast<int>(ceil_div(inputs.depth, tile.k))};
}

GroupedInputs GroupedProduct::kernel_inputs() const {
  return {.a = strided(inputs.a.matrix, inputs.depth),
          .b = strided(inputs.b.matrix, inputs.depth),
          .gating = product.output.gating,
          .scales = scales_of(problem)};
}

}  // namespace kreg
