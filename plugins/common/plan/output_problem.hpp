#pragma once

#include <kreg/problem.h>

namespace kreg {

// What is asked of one product's sums, whatever the operation. Its scalars are the planned ones.
struct OutputProblem : kreg_scalars {
  kreg_type type;  // of the inputs
  kreg_type out_type, c_type = KREG_TYPE_NONE, bias = KREG_TYPE_NONE;
  kreg_bit_op bit_op = KREG_BIT_OP_XOR;
  kreg_activation activation = KREG_ACTIVATION_NONE, derivative = KREG_ACTIVATION_NONE;
  double slope = 0;
  bool row_scale = false, col_scale = false, mask = false, residual_last = false;
  bool pre_activation = false, column_sums = false;
  int align = 16;

  // How the sums may be split, and the pins that make more ways worth offering.
  int64_t split_k = KREG_AUTO, max_workspace = KREG_AUTO;
  kreg_split_mode split_mode = KREG_SPLIT_MODE_PARALLEL;
  const char *plugin = nullptr, *kernel = nullptr;

  // The bare sums, in the workspace.
  OutputProblem(kreg_type input, kreg_type output) : type(input), out_type(output) {}

  // NOLINTNEXTLINE(google-explicit-constructor): most products make their problem's own output
  OutputProblem(const kreg_problem& p)
      : kreg_scalars{sizeof(kreg_scalars), p.alpha,  p.alpha_imag, p.beta,   p.beta_imag, p.bias_scale,
                     p.out_scale,          p.a_zero, p.b_zero,     p.c_zero, p.out_zero},
        type(p.type),
        out_type(p.out_type),
        c_type(p.c_type),
        bias(p.bias),
        bit_op(p.bit_op),
        activation(p.activation),
        derivative(p.derivative),
        slope(p.slope),
        row_scale(p.row_scale),
        col_scale(p.col_scale),
        mask(p.mask),
        residual_last(p.residual_last),
        pre_activation(p.pre_activation),
        column_sums(p.column_sums),
        align(p.align),
        split_k(p.split_k),
        max_workspace(p.max_workspace),
        split_mode(p.split_mode),
        plugin(p.plugin),
        kernel(p.kernel) {}

  // Whether the output is more than the sums, converted.
  [[nodiscard]] bool is_fused() const {
    return bias != KREG_TYPE_NONE || beta != 0 || activation != KREG_ACTIVATION_NONE || row_scale || col_scale || mask;
  }
};

}  // namespace kreg
