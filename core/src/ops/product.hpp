// What gemm and the convolutions share: the types, the epilogue and its operands.
#pragma once

#include "src/ops/key_table.hpp"
#include "src/ops/operation.hpp"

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
};

inline constexpr auto has_alpha = any_of<&kreg_problem::alpha, &kreg_problem::alpha_imag>;
inline constexpr auto has_beta = any_of<&kreg_problem::beta, &kreg_problem::beta_imag>;

inline constexpr std::array<Operand, 7> operands{{
    {KREG_OPERAND_A, KREG_POINTER(a), input, type_in<&kreg_problem::type>, has_alpha},
    {KREG_OPERAND_B, KREG_POINTER(b), input, type_in<&kreg_problem::b_type>, has_alpha},
    {KREG_OPERAND_C, KREG_POINTER(c), input_or_out, type_in<&kreg_problem::c_type>, has_beta},
    {KREG_OPERAND_OUT, KREG_POINTER(out), output, type_in<&kreg_problem::out_type>, always<true>},
    {KREG_OPERAND_BIAS, KREG_POINTER(bias), input, type_in<&kreg_problem::bias>, any_of<&kreg_problem::bias>},
    {KREG_OPERAND_ROW_SCALE, KREG_POINTER(row_scale), input, always<KREG_TYPE_F32>, any_of<&kreg_problem::row_scale>},
    {KREG_OPERAND_COL_SCALE, KREG_POINTER(col_scale), input, always<KREG_TYPE_F32>, any_of<&kreg_problem::col_scale>},
}};

// Derives the types, and checks that they and the epilogue go together.
void resolve_numerics(Resolver& resolver);

}  // namespace kreg::core::product
