#pragma once

#include "common/device/epilogue/run_access.cuh"

namespace kreg {

// Not fmax, which would turn a NaN into the floor.
template <class T>
KREG_DEVICE T max_or_nan(T value, T floor) {
#if __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<T, float>) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(floor));
    return value;
  }
#endif
  return value < floor ? floor : value;
}

KREG_DEVICE double min_or_nan(double value, double ceiling) { return value > ceiling ? ceiling : value; }
KREG_DEVICE float min_or_nan(float value, float ceiling) {
#if __CUDA_ARCH__ >= 800
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(ceiling));
  return value;
#else
  return value > ceiling ? ceiling : value;
#endif
}

template <class T>
KREG_DEVICE T relu(T value) {
  return max_or_nan(value, T{0});
}

// Of an s32 that travels as the bits of a float.
KREG_DEVICE float relu_of_bits(float value) { return __int_as_float(max(__float_as_int(value), 0)); }

// Two 16-bit floats in a word, as pair_from_floats() gives them, after a relu.
template <kreg_type Type>
KREG_DEVICE uint32_t rectified_pair_from_floats(float first, float second) {
#if __CUDA_ARCH__ >= 800
  uint32_t pair;
  if constexpr (Type == KREG_TYPE_F16) {
    asm("cvt.rn.relu.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  } else {
    asm("cvt.rn.relu.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  }
  return pair;
#else
  return pair_from_floats<Type>(relu(first), relu(second));
#endif
}

inline constexpr double log2_of_e = 1.44269504088896340736;

// In f32, one instruction each. The library's forms add three for subnormal numbers, which no activation needs, and an
// exact division is a call, which serialises a kernel's wgmma.
KREG_DEVICE float power_of_two(float exponent) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(exponent));
  return exponent;
}
KREG_DEVICE float reciprocal(float value) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}
KREG_DEVICE double power_of_two(double exponent) { return exp2(exponent); }
KREG_DEVICE double reciprocal(double value) { return 1 / value; }

template <class Real>
KREG_DEVICE Real sigmoid(Real x) {
  return reciprocal(1 + power_of_two(x * static_cast<Real>(-log2_of_e)));
}

// For kernels that are short of issue slots: Logistic spends twice as many to spare a MUFU.
KREG_DEVICE float silu(float x) { return x * sigmoid(x); }

// Within 0 to 1, where a NaN gives 0.
KREG_DEVICE float saturated(float value) { return __saturatef(value); }
KREG_DEVICE double saturated(double value) { return fmin(fmax(value, 0.0), 1.0); }

// The normal distribution function. In f32, its tail is 2 to the power of a polynomial in |x|, which takes one MUFU
// where erfcf takes two and twice the arithmetic. The minimax fit errs by 5e-8, and falls for ever beyond its range.
KREG_DEVICE double normal_cdf(double x) { return 0.5 * erfc(x * -0.70710678118654752440); }
KREG_DEVICE float normal_cdf(float x) {
  constexpr float coefficients[] = {2.73859787e-05F, -0.000135369657F, -0.000244146533F, 0.00718252966F,
                                    -0.0525637791F,  -0.459190875F,    -1.1511066F,      -1.0F};
  float exponent = -1.73045669e-06F;
#pragma unroll
  for (const float coefficient : coefficients) exponent = fmaf(exponent, fabsf(x), coefficient);
  const float tail = power_of_two(exponent);
  return x < 0 ? tail : 1.0F - tail;
}

template <class Real>
KREG_DEVICE Real gelu(Real x) {
  return x * normal_cdf(x);
}

// (1 + tanh(u)) / 2 is sigmoid(2u), so the tanh form of gelu is x * sigmoid(linear * (x + cubic * x^3)).
inline constexpr double gelu_linear = 1.59576912160573071176;  // twice the root of 2 / pi
inline constexpr double gelu_cubic = 0.044715;

// silu or gelu_tanh, each of which is x times a sigmoid.
template <class Real>
class Logistic {
 public:
  KREG_DEVICE explicit Logistic(kreg_activation activation)
      : linear_(static_cast<Real>(activation == KREG_ACTIVATION_GELU_TANH ? -log2_of_e * gelu_linear : -log2_of_e)),
        cubic_(static_cast<Real>(activation == KREG_ACTIVATION_GELU_TANH ? -log2_of_e * gelu_linear * gelu_cubic
                                                                         : -least)) {}

  KREG_DEVICE Real operator()(Real x) const { return x * reciprocal(denominator(x)); }

  // A MUFU takes eight times as long as an FFMA, so two values share one reciprocal. The ceiling keeps their product
  // finite, and a NaN away from the other value. A gate that has met it is rounded down to zero. Each result's last
  // bits depend on the other value, so that must be no leftover from past the output's edge.
  KREG_DEVICE void apply_to_pair(float& first, float& second) const {
    constexpr float ceiling = 0x1p60F;
    const float first_denominator = fminf(denominator(first), ceiling);
    const float second_denominator = fminf(denominator(second), ceiling);
    const float both = reciprocal(first_denominator * second_denominator);
    first *= saturated(fmaf(both, second_denominator, -2 / ceiling));
    second *= saturated(fmaf(both, first_denominator, -2 / ceiling));
  }

 private:
  // In place of 0, which times an infinite square is NaN. It changes no sum before the sigmoid is 0 or 1.
  static constexpr double least = 1e-30;

  KREG_DEVICE Real denominator(Real x) const { return 1 + power_of_two(x * (linear_ + cubic_ * (x * x))); }

  Real linear_, cubic_;
};

// `leak` is the slope of leaky_relu.
template <class Real, int N>
KREG_DEVICE Vector<Real, N> activate(kreg_activation activation, Real leak, const Vector<Real, N>& values) {
  constexpr auto sixth = static_cast<Real>(1.0 / 6);
  if (activation == KREG_ACTIVATION_SILU || activation == KREG_ACTIVATION_GELU_TANH)
    return transformed<Real>(values, Logistic<Real>(activation));
  if (activation == KREG_ACTIVATION_NONE) return values;
  if (activation == KREG_ACTIVATION_RELU) return transformed<Real>(values, relu<Real>);
  if (activation == KREG_ACTIVATION_GELU) return transformed<Real>(values, gelu<Real>);
  if (activation == KREG_ACTIVATION_HSWISH)
    return transformed<Real>(values, [](Real x) { return x * saturated((x + 3) * sixth); });
  if (activation == KREG_ACTIVATION_LEAKY_RELU)
    return transformed<Real>(values, [&](Real x) { return x < 0 ? x * leak : x; });
  if (activation == KREG_ACTIVATION_SIGMOID) return transformed<Real>(values, sigmoid<Real>);
  const bool is_relu6 = activation == KREG_ACTIVATION_RELU6;
  const Real rise = is_relu6 ? 1 : sixth;
  const auto at_zero = static_cast<Real>(is_relu6 ? 0 : 0.5);
  const auto top = static_cast<Real>(is_relu6 ? 6 : 1);
  return transformed<Real>(values, [&](Real x) { return min_or_nan(relu(x * rise + at_zero), top); });
}

// Of any activation past relu.
template <class Real>
KREG_DEVICE Real derivative_at(kreg_activation activation, Real leak, Real x) {
  constexpr auto sixth = static_cast<Real>(1.0 / 6);
  if (activation == KREG_ACTIVATION_GELU) {
    constexpr auto density_at_zero = static_cast<Real>(0.39894228040143267794);
    return normal_cdf(x) + x * density_at_zero * power_of_two(static_cast<Real>(-0.5 * log2_of_e) * x * x);
  }
  if (activation == KREG_ACTIVATION_HSWISH) return x <= -3 ? 0 : x >= 3 ? 1 : (2 * x + 3) * sixth;
  if (activation == KREG_ACTIVATION_RELU6) return x > 0 && x < 6 ? 1 : 0;
  if (activation == KREG_ACTIVATION_LEAKY_RELU) return x > 0 ? 1 : leak;
  if (activation == KREG_ACTIVATION_HARDSIGMOID) return fabs(x) < 3 ? sixth : 0;

  // The rest are a sigmoid, or x times one. Taken from its small side, it neither overflows nor cancels.
  const bool is_gelu = activation == KREG_ACTIVATION_GELU_TANH;
  const auto linear = static_cast<Real>(is_gelu ? gelu_linear : 1);
  const Real square = is_gelu ? static_cast<Real>(gelu_linear * gelu_cubic) * x * x : 0;
  const Real small = power_of_two(static_cast<Real>(-log2_of_e) * fabs(x) * (linear + square));
  const Real upper = reciprocal(1 + small);
  const Real rise = small * upper * upper;
  if (activation == KREG_ACTIVATION_SIGMOID) return rise;
  // A rise of 0 must not meet a square that has overflowed.
  return (x < 0 ? small * upper : upper) + x * rise * (rise == 0 ? 1 : linear + 3 * square);
}

// Takes both steps in the order asked for, with one copy of the code of each.
template <class AddResidual, class Activate>
KREG_DEVICE void add_residual_and_activate(bool residual_last, AddResidual add_residual, Activate activate) {
#pragma unroll 1
  for (uint32_t waiting = residual_last;; waiting = settled(waiting + 1)) {
    if (waiting != 1) add_residual();
    if (waiting == 2) break;
    activate();
    if (waiting == 0) break;
  }
}

}  // namespace kreg
