// From a finished sum to a stored element.
#pragma once

#include "reference/definition/activation.hpp"
#include "reference/definition/arithmetic.hpp"

namespace kreg::reference {

// Where one result goes, and which entries of the epilogue's vectors belong to it.
struct Target {
  int64_t out;
  int64_t c;
  int64_t row;
  int64_t column;
  int64_t entry = no_entry;  // of the arrays of pointers
  int64_t partner = 0;       // with a gate: the column by which the activated one is multiplied

  static constexpr int64_t no_entry = -1;
};

// The memory of an operand, which may be an array of pointers.
template <class Void>
KREG_PLAIN Void* follow(Void* operand, int64_t entry) {
  return entry == Target::no_entry || operand == nullptr ? operand : static_cast<void* const*>(operand)[entry];
}

// A part is absent if its pointer is null. Each `write` returns the value that the column sums take.
class Epilogue {
 public:
  Epilogue(const kreg_problem& problem, const kreg_operands& operands)
      : operands_(operands),
        scalars_(*operands.scalars),
        out_format_(Format::of(problem.out_type, problem.planar != 0, problem.out_plane_stride)),
        c_format_(Format::of(problem.c_type, problem.planar != 0, problem.c_plane_stride)),
        bias_type_(problem.bias),
        scalar_type_(problem.type == KREG_TYPE_F64 || problem.type == KREG_TYPE_CF64 ? KREG_TYPE_F64 : KREG_TYPE_F32),
        activation_(problem.activation),
        derivative_(problem.derivative),
        slope_(problem.slope),
        residual_last_(problem.residual_last != 0),
        exact_(stays_whole()) {}

  KREG_PLAIN double write(const Target& target, double sum) const {
    double v = scaled_and_biased(target.row, target.column, sum);
    if (!residual_last_) v = with_residual(target, v);
    if (operands_.pre_activation != nullptr) store_float(operands_.pre_activation, out_format_.part, target.out, v);
    v = activate(activation_, slope_, v);
    if (operands_.mask != nullptr) {
      const double factor = derivative_at(derivative_, slope_, load_real(operands_.mask, out_format_.part, target.out));
      v = factor == 0 ? 0 : v * factor;
    }
    if (residual_last_) v = with_residual(target, v);

    const double scaled = v * scalars_.out_scale * scalar(operands_.d_scale);
    if (is_integer(out_format_.part)) {
      store_integer(out(target), out_format_.part, target.out, scaled, scalars_.out_zero);
    } else {
      store_float(out(target), out_format_.part, target.out, scaled);
    }
    return v;
  }

  KREG_PLAIN double write(const Target& target, const Gated& sums) const {
    const double v = activate(activation_, slope_, scaled_and_biased(target.row, target.column, sums.gate)) *
                     scaled_and_biased(target.row, target.partner, sums.partner);
    store_float(out(target), out_format_.part, target.out, v * scalar(operands_.d_scale));
    return v;
  }

  // Unsigned, so that the arithmetic wraps; it stands for an s32.
  KREG_PLAIN double write(const Target& target, uint32_t sum) const {
    if (!exact_) return write(target, static_cast<double>(static_cast<int32_t>(sum)));

    uint32_t v = wrap(scalars_.alpha) * whole_scalar(operands_.device_alpha) * sum;
    if (operands_.bias != nullptr) v += load_integer(operands_.bias, bias_type_, target.column);
    if (operands_.c != nullptr) {
      const uint32_t c = load_integer(follow(operands_.c, target.entry), c_format_.part, target.c);
      v += wrap(scalars_.beta) * whole_scalar(operands_.device_beta) * (c - scalars_.c_zero);
    }
    if (masked(target) || (activation_ == KREG_ACTIVATION_RELU && static_cast<int32_t>(v) < 0)) v = 0;
    static_cast<uint32_t*>(out(target))[target.out] = v + scalars_.out_zero;
    return static_cast<int32_t>(v);
  }

  KREG_PLAIN double write(const Target& target, const Complex<double>& sum) const {
    const Complex<double> alpha = scale({scalars_.alpha, scalars_.alpha_imag}, complex_scalar(operands_.device_alpha));
    const Complex<double> beta = scale({scalars_.beta, scalars_.beta_imag}, complex_scalar(operands_.device_beta));
    Complex<double> v = scale(alpha, alpha.real == 0 && alpha.imag == 0 ? Complex<double>{} : sum);
    if (operands_.c != nullptr && (beta.real != 0 || beta.imag != 0)) {
      v += scale(beta, load_complex(follow(operands_.c, target.entry), c_format_, target.c));
    }
    store_complex(out(target), out_format_, target.out, v);
    return v.real;
  }

 private:
  // Whether an integer sum reaches an s32 output through whole numbers alone.
  [[nodiscard]] bool stays_whole() const {
    const auto whole = [](double x) { return std::isfinite(x) && x == std::rint(x); };
    return out_format_.part == KREG_TYPE_S32 && whole(scalars_.alpha) && scalars_.out_scale == 1 &&
           operands_.row_scale == nullptr && operands_.col_scale == nullptr &&
           (operands_.bias == nullptr || (bias_type_ == KREG_TYPE_S32 && scalars_.bias_scale == 1)) &&
           (operands_.c == nullptr || (is_integer(c_format_.part) && whole(scalars_.beta))) &&
           (activation_ == KREG_ACTIVATION_NONE || activation_ == KREG_ACTIVATION_RELU);
  }

  [[nodiscard]] KREG_PLAIN double scaled_and_biased(int64_t row, int64_t column, double sum) const {
    const double alpha =
        scalars_.alpha * scalar(operands_.device_alpha) * scalar(operands_.a_scale) * scalar(operands_.b_scale);
    double v = alpha;
    if (operands_.row_scale != nullptr) v *= operands_.row_scale[row];
    if (operands_.col_scale != nullptr) v *= operands_.col_scale[column];
    v *= alpha == 0 ? 0 : sum;
    return operands_.bias != nullptr ? v + scalars_.bias_scale * load_real(operands_.bias, bias_type_, column) : v;
  }

  [[nodiscard]] KREG_PLAIN double scalar(const void* on_device) const {
    if (on_device == nullptr) return 1;
    return scalar_type_ == KREG_TYPE_F64 ? *static_cast<const double*>(on_device)
                                         : *static_cast<const float*>(on_device);
  }

  [[nodiscard]] KREG_PLAIN Complex<double> complex_scalar(const void* on_device) const {
    if (on_device == nullptr) return {1, 0};
    return {scalar(on_device), scalar(static_cast<const char*>(on_device) + kreg_type_bits(scalar_type_) / 8)};
  }

  KREG_PLAIN static uint32_t whole_scalar(const void* on_device) {
    return on_device == nullptr ? 1 : *static_cast<const uint32_t*>(on_device);
  }

  [[nodiscard]] KREG_PLAIN void* out(const Target& target) const { return follow(operands_.out, target.entry); }

  [[nodiscard]] KREG_PLAIN double with_residual(const Target& target, double v) const {
    const double beta = scalars_.beta * scalar(operands_.device_beta) * scalar(operands_.c_scale);
    if (operands_.c == nullptr || beta == 0) return v;
    return v + beta * (load_real(follow(operands_.c, target.entry), c_format_.part, target.c) - scalars_.c_zero);
  }

  [[nodiscard]] KREG_PLAIN bool masked(const Target& target) const {
    return operands_.mask != nullptr && !(load_real(operands_.mask, out_format_.part, target.out) > 0);
  }

  KREG_PLAIN static uint32_t wrap(double whole) {
    return static_cast<uint32_t>(static_cast<int64_t>(std::fmod(whole, 4294967296.0)));
  }

  // A real factor keeps an infinite part from spoiling the other one.
  KREG_PLAIN static Complex<double> scale(const Complex<double>& factor, const Complex<double>& x) {
    return factor.imag == 0 ? Complex<double>{factor.real * x.real, factor.real * x.imag} : factor * x;
  }

  kreg_operands operands_;
  kreg_scalars scalars_;
  Format out_format_;
  Format c_format_;
  kreg_type bias_type_;
  kreg_type scalar_type_;
  kreg_activation activation_;
  kreg_activation derivative_;
  double slope_;
  bool residual_last_;
  bool exact_;
};

}  // namespace kreg::reference
