// What gemm and the convolutions share: the types, the epilogue and its operands.
#pragma once

#include "src/ops/key_table.hpp"
#include "src/ops/operation.hpp"
#include "src/ops/types.hpp"

namespace kreg::core::product {

using namespace key_table;
using namespace operand_table;

constexpr Key zero_point(Field field) { return plain(field, Kind::int32, INT32_MIN, INT32_MAX); }
constexpr Key in_conv(std::string_view name, Key key) {
  key.conv_name = name;
  return key;
}

inline constexpr std::array types{
    type,
    in_conv("w_type", choice(KREG_FIELD(b_type), type_names)),
    choice(KREG_FIELD(out_type), type_names),
    choice(KREG_FIELD(c_type), type_names),
    choice(KREG_FIELD(acc_type), type_names),
    flag(KREG_FIELD(fast_accum)),
};
inline constexpr Key n = integer(KREG_FIELD(n));
inline constexpr Key k = integer(KREG_FIELD(k));
inline constexpr Key out_layout = choice(KREG_FIELD(out_layout), layout_names);
inline constexpr std::array epilogue{
    real(KREG_FIELD(alpha)),
    real(KREG_FIELD(alpha_imag)),
    real(KREG_FIELD(beta)),
    real(KREG_FIELD(beta_imag)),
    choice(KREG_FIELD(bias), type_names),
    real(KREG_FIELD(bias_scale)),
    real(KREG_FIELD(out_scale)),
    in_conv("in_zero", zero_point(KREG_FIELD(a_zero))),
    in_conv("w_zero", zero_point(KREG_FIELD(b_zero))),
    zero_point(KREG_FIELD(c_zero)),
    zero_point(KREG_FIELD(out_zero)),
    choice(KREG_FIELD(activation), activation_names),
    flag(KREG_FIELD(row_scale)),
    flag(KREG_FIELD(col_scale)),
    choice(KREG_FIELD(derivative), activation_names),
    real(KREG_FIELD(slope)),
    flag(KREG_FIELD(residual_last)),
    flag(KREG_FIELD(pre_activation)),
    flag(KREG_FIELD(device_scalars)),
};

inline constexpr auto has_alpha = any_of<&kreg_problem::alpha, &kreg_problem::alpha_imag>;
inline constexpr auto has_beta = any_of<&kreg_problem::beta, &kreg_problem::beta_imag>;

inline constexpr auto type_of_out = type_in<&kreg_problem::out_type>;
inline constexpr auto type_of_scales = type_in<&kreg_problem::scale_type>;

// The type in which the epilogue computes.
constexpr kreg_type real_type(const kreg_problem& problem) {
  return problem.type == KREG_TYPE_F64 ? KREG_TYPE_F64 : KREG_TYPE_F32;
}

// Of alpha and beta on the device. The output's type may not have been derived yet.
constexpr kreg_type factor_type(const kreg_problem& problem) {
  if (contains(complex_types, problem.type)) return problem.type == KREG_TYPE_CF64 ? KREG_TYPE_CF64 : KREG_TYPE_CF32;
  const bool counts = contains(integer_types | set_of(KREG_TYPE_B1), problem.type);
  const bool is_s32 = problem.out_type == KREG_TYPE_S32 || (counts && problem.out_type == KREG_TYPE_NONE);
  return is_s32 ? KREG_TYPE_S32 : real_type(problem);
}

constexpr bool has_device_scales(const kreg_problem& problem) {
  return problem.device_scalars != 0 && factor_type(problem) == real_type(problem);
}

constexpr bool has_b_scales(const kreg_problem& problem) {
  return has_alpha(problem) && problem.scale_type != KREG_TYPE_NONE;
}
constexpr bool has_a_scales(const kreg_problem& problem) {
  return has_b_scales(problem) && contains(fp8_types, problem.type);
}
constexpr bool has_b_offsets(const kreg_problem& problem) {
  return has_alpha(problem) && problem.group_offset != KREG_GROUP_OFFSET_NONE;
}
constexpr kreg_type type_of_offsets(const kreg_problem& problem) {
  return problem.group_offset == KREG_GROUP_OFFSET_ZERO ? KREG_TYPE_U8 : problem.scale_type;
}
constexpr bool has_row_index(const kreg_problem& problem) { return has_alpha(problem) && problem.a_rows != 0; }

constexpr Operand device_factor(kreg_operand id, Operand::Pointer pointer) {
  return {id, pointer, input, KREG_SHAPE_SCALAR, factor_type, any_of<&kreg_problem::device_scalars>};
}

constexpr Operand device_scale(kreg_operand id, Operand::Pointer pointer) {
  return {id, pointer, input, KREG_SHAPE_SCALAR, real_type, has_device_scales};
}

// By kreg_operand.
inline constexpr std::array<Operand, operand_count> operands{{
    {KREG_OPERAND_A, KREG_POINTER(a), input, KREG_SHAPE_OWN, type_in<&kreg_problem::type>, has_alpha},
    {KREG_OPERAND_B, KREG_POINTER(b), input, KREG_SHAPE_OWN, type_in<&kreg_problem::b_type>, has_alpha},
    {KREG_OPERAND_C, KREG_POINTER(c), input_or_out, KREG_SHAPE_OWN, type_in<&kreg_problem::c_type>, has_beta},
    {KREG_OPERAND_OUT, KREG_POINTER(out), output, KREG_SHAPE_OUTPUT, type_of_out, always<true>},
    {KREG_OPERAND_BIAS, KREG_POINTER(bias), input, KREG_SHAPE_COLUMNS, type_in<&kreg_problem::bias>,
     any_of<&kreg_problem::bias>},
    {KREG_OPERAND_ROW_SCALE, KREG_POINTER(row_scale), input, KREG_SHAPE_ROWS, always<KREG_TYPE_F32>,
     any_of<&kreg_problem::row_scale>},
    {KREG_OPERAND_COL_SCALE, KREG_POINTER(col_scale), input, KREG_SHAPE_COLUMNS, always<KREG_TYPE_F32>,
     any_of<&kreg_problem::col_scale>},
    {KREG_OPERAND_MASK, KREG_POINTER(mask), input, KREG_SHAPE_OUTPUT, type_of_out,
     any_of<&kreg_problem::mask, &kreg_problem::derivative>},
    {KREG_OPERAND_COLUMN_SUMS, KREG_POINTER(column_sums), output, KREG_SHAPE_BATCH_COLUMNS, real_type,
     any_of<&kreg_problem::column_sums>},
    {KREG_OPERAND_PRE_ACTIVATION, KREG_POINTER(pre_activation), output, KREG_SHAPE_OUTPUT, type_of_out,
     any_of<&kreg_problem::pre_activation>},
    device_factor(KREG_OPERAND_DEVICE_ALPHA, KREG_POINTER(device_alpha)),
    device_scale(KREG_OPERAND_A_SCALE, KREG_POINTER(a_scale)),
    device_scale(KREG_OPERAND_B_SCALE, KREG_POINTER(b_scale)),
    device_factor(KREG_OPERAND_DEVICE_BETA, KREG_POINTER(device_beta)),
    device_scale(KREG_OPERAND_C_SCALE, KREG_POINTER(c_scale)),
    device_scale(KREG_OPERAND_D_SCALE, KREG_POINTER(d_scale)),
    {KREG_OPERAND_A_GROUP_SCALES, KREG_POINTER(a_group_scales), input, KREG_SHAPE_OWN, type_of_scales, has_a_scales},
    {KREG_OPERAND_B_GROUP_SCALES, KREG_POINTER(b_group_scales), input, KREG_SHAPE_OWN, type_of_scales, has_b_scales},
    {KREG_OPERAND_B_GROUP_OFFSETS, KREG_POINTER(b_group_offsets), input, KREG_SHAPE_OWN, type_of_offsets,
     has_b_offsets},
    {KREG_OPERAND_ENDS, KREG_POINTER(ends), input, KREG_SHAPE_OWN, always<KREG_TYPE_S32>,
     any_of<&kreg_problem::ragged>},
    {KREG_OPERAND_ROW_INDEX, KREG_POINTER(row_index), input, KREG_SHAPE_OWN, always<KREG_TYPE_S32>, has_row_index},
}};
static_assert(std::is_sorted(operands.begin(), operands.end(),
                             [](const Operand& left, const Operand& right) { return left.id < right.id; }),
              "each pointer of kreg_operands needs a row, in the order of kreg_operand");

// Derives the types, and checks that they and the epilogue go together.
void resolve_numerics(Resolver& resolver);

}  // namespace kreg::core::product
