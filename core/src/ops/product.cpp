// Which types go together, and what the epilogue of each may do.
#include "src/ops/product.hpp"

#include <cmath>
#include <limits>

#include "src/ops/resolver.hpp"
#include "src/ops/types.hpp"

namespace kreg::core {
namespace {

constexpr ValueSet real_types = float_types | integer_types;
constexpr ValueSet counted_types = integer_types | set_of(KREG_TYPE_B1);
constexpr std::string_view for_this_type = " for this type";

ValueSet partners_of(kreg_type type) {
  if (contains(fp8_types, type)) return fp8_types;
  if (contains(narrow_integer_types, type)) return narrow_integer_types;
  return set_of(type);
}

kreg_type accumulator_of(kreg_type type) {
  if (contains(counted_types, type)) return KREG_TYPE_S32;
  return part_bits(type) == 64 ? KREG_TYPE_F64 : KREG_TYPE_F32;
}

kreg_type output_of(kreg_type type) {
  if (contains(counted_types, type)) return KREG_TYPE_S32;
  if (contains(fp8_types, type)) return KREG_TYPE_BF16;
  return type == KREG_TYPE_TF32 ? KREG_TYPE_F32 : type;
}

void resolve_input_types(Resolver& resolver) {
  const kreg_problem& problem = resolver.problem();
  const kreg_type type = problem.type;
  const kreg_type b_type = resolver.derive(&kreg_problem::b_type, type);
  if (problem.b_layout == KREG_LAYOUT_TILED) {
    constexpr std::string_view with = " with b_layout=tiled";
    resolver.require_one_of(layer_types, type, "type", with);
    resolver.require_one_of(code_types, b_type, "b_type", with);
    return;
  }
  resolver.require_one_of(float_types | complex_types | counted_types, type, "type", {});
  const bool could_be_quantized =
      problem.op == KREG_OP_GEMM && contains(layer_types, type) && contains(code_types, b_type);
  resolver.require_one_of(partners_of(type), b_type, "b_type",
                          could_be_quantized ? " for this type unless b_layout is tiled" : for_this_type);
}

void resolve_types(Resolver& resolver) {
  resolve_input_types(resolver);
  const kreg_problem& problem = resolver.problem();
  const kreg_type type = problem.type;
  const ValueSet outputs = contains(complex_types, type) ? complex_types : real_types;
  const kreg_type out_type = resolver.derive(&kreg_problem::out_type, output_of(type));
  resolver.require_one_of(outputs, out_type, "out_type", for_this_type);
  resolver.require_one_of(outputs, resolver.derive(&kreg_problem::c_type, out_type), "c_type", for_this_type);
  resolver.require_one_of(real_types | set_of(KREG_TYPE_NONE), problem.bias, "bias", {});

  const bool fits_f16 = contains(fp8_types | set_of(KREG_TYPE_F16, KREG_TYPE_CF16), type);
  resolver.require_one_of(set_of(accumulator_of(type)) | (fits_f16 ? set_of(KREG_TYPE_F16) : 0),
                          resolver.derive(&kreg_problem::acc_type, accumulator_of(type)), "acc_type", for_this_type);
  resolver.require(problem.fast_accum == 0 || contains(fp8_types, type), "fast_accum", "is only for e4m3 and e5m2");
  resolver.require(problem.bit_op == KREG_BIT_OP_XOR || type == KREG_TYPE_B1, "bit_op", "is only for b1");
}

void check_complex(const Resolver& resolver) {
  const kreg_problem& problem = resolver.problem();
  constexpr std::string_view why = "is not for complex types, which take only alpha and beta";
  resolver.require(problem.bias == KREG_TYPE_NONE, "bias", why);
  resolver.require(problem.activation == KREG_ACTIVATION_NONE, "activation", why);
  resolver.require(problem.bias_scale == 1, "bias_scale", why);
  resolver.require(problem.out_scale == 1, "out_scale", why);
  resolver.require(problem.row_scale == 0, "row_scale", why);
  resolver.require(problem.col_scale == 0, "col_scale", why);
  resolver.require(problem.mask == 0, "mask", why);
  resolver.require(problem.column_sums == 0, "column_sums", why);
  resolver.require(problem.derivative == KREG_ACTIVATION_NONE, "derivative", why);
  resolver.require(problem.residual_last == 0, "residual_last", why);
  resolver.require(problem.pre_activation == 0, "pre_activation", why);
  resolver.require(problem.device_scalars == 0 || (problem.op == KREG_OP_GEMM && problem.planar == 0), "device_scalars",
                   "takes complex types only in a gemm that is not planar");
}

void check_slope(const Resolver& resolver) {
  const kreg_problem& problem = resolver.problem();
  if (problem.activation == KREG_ACTIVATION_LEAKY_RELU || problem.derivative == KREG_ACTIVATION_LEAKY_RELU) {
    resolver.require(problem.slope != 0, "slope", "must be given for leaky_relu, such as 0.01; for 0, use relu");
    resolver.require(std::abs(problem.slope) <= std::numeric_limits<float>::max(), "slope", problem.slope,
                     " is outside the range of f32");
  } else {
    resolver.require(problem.slope == 0, "slope", "is only for leaky_relu");
  }
}

bool is_plain_integer_gemm(const kreg_problem& p) {
  const bool whole = p.alpha == std::trunc(p.alpha) && p.beta == std::trunc(p.beta);
  const bool scaled = p.out_scale != 1 || p.bias_scale != 1 || p.row_scale != 0 || p.col_scale != 0;
  const bool shifted = p.bias != KREG_TYPE_NONE || (p.a_zero | p.b_zero | p.c_zero | p.out_zero) != 0;
  return p.op == KREG_OP_GEMM && contains(integer_types, p.type) && contains(integer_types, p.c_type) && whole &&
         !scaled && !shifted && p.activation == KREG_ACTIVATION_NONE && p.mask == 0 && p.column_sums == 0;
}

void check_output_type(const Resolver& resolver) {
  const kreg_problem& problem = resolver.problem();
  if (!contains(set_of(KREG_TYPE_F16, KREG_TYPE_BF16, KREG_TYPE_F32, KREG_TYPE_F64), problem.out_type)) {
    constexpr std::string_view why = "needs an out_type of f16, bf16, f32 or f64, since its operand has no scale";
    resolver.require(problem.derivative == KREG_ACTIVATION_NONE, "derivative", why);
    resolver.require(problem.pre_activation == 0, "pre_activation", why);
  }
  if (problem.out_type == KREG_TYPE_S32) {
    constexpr std::string_view why = "is not for an s32 output, which it would make inexact";
    resolver.require(problem.residual_last == 0, "residual_last", why);
    resolver.require(
        problem.device_scalars == 0 || is_plain_integer_gemm(problem), "device_scalars",
        "takes an s32 output only in a gemm of integers with a whole alpha and beta, and no other epilogue");
  }
}

void check_real(const Resolver& resolver) {
  const kreg_problem& problem = resolver.problem();
  constexpr std::string_view why = "is only for complex types";
  resolver.require(problem.alpha_imag == 0, "alpha_imag", why);
  resolver.require(problem.beta_imag == 0, "beta_imag", why);
  resolver.require(problem.conj_a == 0, "conj_a", why);
  resolver.require(problem.conj_b == 0, "conj_b", why);
  resolver.require(problem.planar == 0, "planar", why);
  resolver.require(problem.derivative == KREG_ACTIVATION_NONE || problem.activation == KREG_ACTIVATION_NONE,
                   "derivative", "takes the place of an activation, so only one of the two may be given");
  check_output_type(resolver);
}

}  // namespace

void product::resolve_numerics(Resolver& resolver) {
  resolve_types(resolver);
  const kreg_problem& problem = resolver.problem();
  if (contains(complex_types, problem.type)) {
    check_complex(resolver);
  } else {
    check_real(resolver);
  }
  check_slope(resolver);
}

}  // namespace kreg::core
