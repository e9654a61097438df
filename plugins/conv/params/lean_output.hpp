// The commonest epilogues, for the kernels that finish run by run: alpha, column scales, a bias, a residual and then an
// activation, into f16, bf16 or f32. These take a fifth of the general path's instructions.
#pragma once

#include "common/device/epilogue/params.hpp"

namespace kreg {

struct LeanOutput {
  bool applies = false;
  kreg_activation activation = KREG_ACTIVATION_NONE;
  float alpha = 1, bias_scale = 0, beta = 0, slope = 0;
  const float* scales = nullptr;
  const void* bias = nullptr;
  const void* residual = nullptr;  // stored as the output is
  kreg_type bias_type = KREG_TYPE_F32;

  static constexpr bool takes(kreg_type type) {
    return type == KREG_TYPE_F16 || type == KREG_TYPE_BF16 || type == KREG_TYPE_F32;
  }

  // The activations that are common and short enough to stand unrolled over a tile.
  static constexpr bool unrolls(kreg_activation activation) {
    return activation <= KREG_ACTIVATION_RELU || activation == KREG_ACTIVATION_SILU;
  }

  // Whether of() applies to every run of a problem of real floats, whose output is not blocked.
  static constexpr bool takes(const kreg_problem& problem) {
    return takes(problem.out_type) && (problem.bias == KREG_TYPE_NONE || takes(problem.bias)) &&
           (problem.beta == 0 ||
            (problem.c_type == problem.out_type && problem.c_zero == 0 && !problem.residual_last)) &&
           problem.out_scale == 1 && !problem.row_scale && !problem.mask &&
           problem.derivative == KREG_ACTIVATION_NONE && !problem.pre_activation && !problem.device_scalars;
  }

  static constexpr bool takes_in_own_type(const kreg_problem& problem) {
    return takes(problem) && problem.out_type == (problem.type == KREG_TYPE_TF32 ? KREG_TYPE_F32 : problem.type);
  }

  // Of an epilogue whose sums are f32.
  static constexpr LeanOutput of(const EpilogueParams& epilogue) {
    const bool scaled = epilogue.fast.column_scale != FastTerms::absent;
    const bool biased = epilogue.fast.column_add != FastTerms::absent;
    const bool adds = epilogue.fast.residual != FastTerms::absent;
    const Term bias = biased ? epilogue.terms[epilogue.fast.column_add] : Term{};
    const Term residual = adds ? epilogue.terms[epilogue.fast.residual] : Term{};
    const bool plain_residual = residual.tensor.type == epilogue.out.type && residual.zero == 0 &&
                                epilogue.beta_imag.f64 == 0 && !epilogue.fast.residual_last;
    const bool applies = takes(epilogue.out.type) && epilogue.out.view.block_shift == View::unblocked &&
                         epilogue.term_count == (scaled ? 1 : 0) + (biased ? 1 : 0) + (adds ? 1 : 0) &&
                         (!biased || takes(bias.tensor.type)) && (!adds || plain_residual) &&
                         epilogue.out_scale.f64 == 1 && epilogue.alpha_imag.f64 == 0 && !epilogue.on_device.exist() &&
                         epilogue.pre_activation == nullptr;
    if (!applies) return {};
    return {
        .applies = true,
        .activation = epilogue.activation,
        .alpha = epilogue.alpha.f32,
        .bias_scale = bias.factor.f32,
        .beta = residual.factor.f32,
        .slope = epilogue.slope.f32,
        .scales = scaled ? static_cast<const float*>(epilogue.terms[epilogue.fast.column_scale].tensor.data) : nullptr,
        .bias = bias.tensor.data,
        .residual = residual.tensor.data,
        .bias_type = bias.tensor.type};
  }
};

}  // namespace kreg
