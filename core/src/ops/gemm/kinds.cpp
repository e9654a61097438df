#include "src/ops/gemm/kinds.hpp"

#include <algorithm>

#include "src/ops/types.hpp"

namespace kreg::core {
namespace {

constexpr int64_t block_scale_side = 128;
constexpr ValueSet plain_layouts = set_of(KREG_LAYOUT_ROW, KREG_LAYOUT_COL);
constexpr ValueSet row_layout = set_of(KREG_LAYOUT_ROW);

int64_t pieces(int64_t whole, int64_t piece) { return whole / piece + (whole % piece != 0 ? 1 : 0); }

// In each of these, `with` ends an error by naming the kind, as in " with a gate".
void require_absent(const Resolver& resolver, bool present, std::string_view key, std::string_view with) {
  resolver.require(!present, key, "does not go", with);
}

void check_plain_storage(const Resolver& resolver, std::string_view with) {
  const kreg_problem& problem = resolver.problem();
  resolver.require(problem.heads == 1, "heads", "must be 1", with);
  require_absent(resolver, problem.pointer_arrays != 0, "pointer_arrays", with);
  resolver.require_one_of(plain_layouts, problem.a_layout, "a_layout", with);
  resolver.require_one_of(plain_layouts | set_of(KREG_LAYOUT_TILED), problem.b_layout, "b_layout", with);
  resolver.require_one_of(plain_layouts, problem.out_layout, "out_layout", with);
}

// Scales, a bias and an activation.
void check_short_epilogue(const Resolver& resolver, std::string_view with) {
  const kreg_problem& problem = resolver.problem();
  resolver.require_one_of(layer_types | fp8_types, problem.type, "type", with);
  resolver.require_one_of(layer_types, problem.out_type, "out_type", with);
  resolver.require_one_of(layer_types | set_of(KREG_TYPE_NONE), problem.bias, "bias", with);
  require_absent(resolver, problem.beta != 0, "beta", with);
  require_absent(resolver, problem.bias_scale != 1, "bias_scale", with);
  require_absent(resolver, problem.out_scale != 1, "out_scale", with);
  require_absent(resolver, problem.mask != 0, "mask", with);
  require_absent(resolver, problem.derivative != KREG_ACTIVATION_NONE, "derivative", with);
  require_absent(resolver, problem.residual_last != 0, "residual_last", with);
  require_absent(resolver, problem.pre_activation != 0, "pre_activation", with);
  require_absent(resolver, problem.column_sums != 0, "column_sums", with);
}

void check_group_offset(const Resolver& resolver) {
  const kreg_problem& problem = resolver.problem();
  if (problem.group_offset == KREG_GROUP_OFFSET_NONE) return;
  resolver.require(problem.b_zero == 0, "b_zero", "does not go with a group_offset, which takes its place");
  if (problem.group_offset == KREG_GROUP_OFFSET_ZERO) {
    resolver.require_one_of(set_of(KREG_TYPE_U4), problem.b_type, "b_type", " with group_offset=zero");
  } else {
    constexpr std::string_view with = " with group_offset=min";
    resolver.require_one_of(set_of(KREG_TYPE_U4, KREG_TYPE_S8), problem.b_type, "b_type", with);
    resolver.require_one_of(layer_types, problem.scale_type, "scale_type", with);
  }
}

void resolve_quantized(Resolver& resolver) {
  const kreg_problem& problem = resolver.problem();
  constexpr std::string_view with = " with quantised weights";
  check_plain_storage(resolver, with);
  resolver.require_one_of(scale_types, problem.scale_type, "scale_type", with);
  const int64_t all = std::max<int64_t>(problem.k, 1);
  const int64_t size = resolver.derive(&kreg_problem::group_size, all);
  resolver.require(size == 16 || size % 32 == 0 || size == all, "group_size",
                   "must be 16, a multiple of 32, or k, not ", size);
  // Plugins add it to k to count the groups, which must not overflow.
  resolver.require(size <= INT32_MAX || size == all, "group_size", "must be under 2^31, or k");
  resolver.require(resolver.derive(&kreg_problem::group_columns, 1) == 1, "group_columns", "must be 1", with);
  check_group_offset(resolver);
}

void resolve_block_scales(Resolver& resolver) {
  const kreg_problem& problem = resolver.problem();
  constexpr std::string_view with = " with block scales";
  resolver.require(contains(fp8_types, problem.type), "scale_type",
                   "needs quantised weights (b_layout=tiled), or inputs of e4m3 or e5m2");
  check_plain_storage(resolver, with);
  check_short_epilogue(resolver, with);
  resolver.require_one_of(set_of(KREG_TYPE_F32), problem.scale_type, "scale_type", with);
  resolver.require(resolver.derive(&kreg_problem::group_size, block_scale_side) == block_scale_side, "group_size",
                   "must be ", block_scale_side, with);
  const int64_t columns = resolver.derive(&kreg_problem::group_columns, 1);
  resolver.require(columns == 1 || columns == block_scale_side, "group_columns", "must be 1 or ", block_scale_side,
                   with);
  require_absent(resolver, problem.group_offset != KREG_GROUP_OFFSET_NONE, "group_offset", with);
  resolver.require(problem.batch == 1 || problem.ragged != KREG_RAGGED_NONE, "batch", "must be 1", with,
                   ", unless the product is ragged");
}

void check_unscaled(const Resolver& resolver) {
  const kreg_problem& problem = resolver.problem();
  constexpr std::string_view why = "needs a scale_type";
  resolver.require(problem.group_size == default_problem.group_size, "group_size", why);
  resolver.require(problem.group_columns == default_problem.group_columns, "group_columns", why);
  resolver.require(problem.group_offset == KREG_GROUP_OFFSET_NONE, "group_offset", why);
}

void check_gate(const Resolver& resolver) {
  const kreg_problem& problem = resolver.problem();
  constexpr std::string_view with = " with a gate";
  check_plain_storage(resolver, with);
  check_short_epilogue(resolver, with);
  resolver.require(problem.n % 2 == 0, "n", "must be even", with, ", not ", problem.n);
  resolver.require_one_of(set_of(KREG_ACTIVATION_SILU, KREG_ACTIVATION_GELU, KREG_ACTIVATION_GELU_TANH),
                          problem.activation, "activation", with);
  resolver.require_one_of(row_layout, problem.out_layout, "out_layout", with);
}

void check_ragged(const Resolver& resolver) {
  const kreg_problem& problem = resolver.problem();
  const bool by_rows = problem.ragged == KREG_RAGGED_M;
  const std::string_view with = by_rows ? " with ragged=m" : " with ragged=k";
  check_plain_storage(resolver, with);
  check_short_epilogue(resolver, with);
  resolver.require((by_rows ? problem.m : problem.k) <= INT32_MAX, by_rows ? "m" : "k", "must be under 2^31", with);
  if (by_rows) {
    resolver.require_one_of(row_layout, problem.a_layout, "a_layout", with);
    resolver.require_one_of(row_layout, problem.out_layout, "out_layout", with);
    return;
  }
  require_absent(resolver, problem.scale_type != KREG_TYPE_NONE, "scale_type", with);
  require_absent(resolver, problem.gate != KREG_GATE_NONE, "gate", with);
  require_absent(resolver, problem.bias != KREG_TYPE_NONE, "bias", with);
  require_absent(resolver, problem.activation != KREG_ACTIVATION_NONE, "activation", with);
  require_absent(resolver, problem.row_scale != 0, "row_scale", with);
  require_absent(resolver, problem.col_scale != 0, "col_scale", with);
}

}  // namespace

void gemm::resolve_kinds(Resolver& resolver) {
  const kreg_problem& problem = resolver.problem();
  if (problem.ragged != KREG_RAGGED_NONE) check_ragged(resolver);
  resolver.require(problem.a_rows == 0 || problem.ragged == KREG_RAGGED_M, "a_rows", "needs ragged=m");
  if (problem.gate != KREG_GATE_NONE) check_gate(resolver);
  if (problem.b_layout == KREG_LAYOUT_TILED) {
    resolve_quantized(resolver);
  } else if (problem.scale_type != KREG_TYPE_NONE) {
    resolve_block_scales(resolver);
  } else {
    check_unscaled(resolver);
  }
}

void gemm::place_operands_of_kinds(Resolver& resolver) {
  const kreg_problem& problem = resolver.problem();
  if (problem.ragged != KREG_RAGGED_NONE) {
    resolver.place(KREG_OPERAND_ENDS, problem.batch, "batch");
    resolver.place(KREG_OPERAND_ROW_INDEX, problem.m, "m");
  }
  if (problem.scale_type == KREG_TYPE_NONE) return;
  const int64_t groups = pieces(problem.k, problem.group_size);
  const int64_t b_scales = problem.batch * groups * pieces(problem.n, problem.group_columns);
  resolver.place(KREG_OPERAND_A_GROUP_SCALES, resolver.times(groups, rows_of_a(problem), "a_rows"), "m");
  resolver.place(KREG_OPERAND_B_GROUP_SCALES, b_scales, "n");
  resolver.place(KREG_OPERAND_B_GROUP_OFFSETS, b_scales, "n");
}

}  // namespace kreg::core
