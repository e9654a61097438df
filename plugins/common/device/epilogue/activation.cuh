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

// The normal distribution function. In f32, its tail is exp(-x^2 / 2) times a polynomial in t = 1 / (1 + |x| / 4),
// fitted by least squares for relative error: that takes far fewer instructions than erfcf.
KREG_DEVICE double normal_cdf(double x) { return 0.5 * erfc(x * -0.70710678118654752440); }
KREG_DEVICE float normal_cdf(float x) {
  constexpr float coefficients[] = {0.0180051941F, -0.0706267357F, 0.0703194961F, 0.00317458459F, 0.0340673998F,
                                    0.0749831423F, 0.076118134F,   0.0946127623F, 0.0996040255F,  0.0997420028F};
  const float t = reciprocal(fmaf(fabsf(x), 0.25F, 1.0F));
  float polynomial = 0;
#pragma unroll
  for (const float coefficient : coefficients) polynomial = fmaf(polynomial, t, coefficient);
  const float tail = polynomial * t * power_of_two(static_cast<float>(-0.5 * log2_of_e) * x * x);
  return x < 0 ? tail : 1.0F - tail;
}

// (1 + tanh(u)) / 2 is sigmoid(2u), so the tanh form of gelu is x * sigmoid(linear * (x + cubic * x^3)).
inline constexpr double gelu_linear = 1.59576912160573071176;  // twice the root of 2 / pi
inline constexpr double gelu_cubic = 0.044715;

KREG_DEVICE bool is_self_gated(kreg_activation activation) {
  return activation == KREG_ACTIVATION_SILU || activation == KREG_ACTIVATION_GELU_TANH;
}

// The sigmoid that is an activation, or that gates a self-gated one.
template <class Real>
class Logistic {
 public:
  KREG_DEVICE explicit Logistic(kreg_activation activation)
      : linear_(static_cast<Real>(activation == KREG_ACTIVATION_GELU_TANH ? -log2_of_e * gelu_linear : -log2_of_e)),
        cubic_(static_cast<Real>(activation == KREG_ACTIVATION_GELU_TANH ? -log2_of_e * gelu_linear * gelu_cubic
                                                                         : -least)) {}

  KREG_DEVICE Real operator()(Real x) const { return reciprocal(1 + power_of_two(x * (linear_ + cubic_ * (x * x)))); }

 private:
  // In place of 0, which times an infinite square is NaN. It changes no sum before the sigmoid is 0 or 1.
  static constexpr double least = 1e-30;

  Real linear_, cubic_;
};

// Any activation past relu. `leak` is the slope of leaky_relu.
template <class Real, int N>
KREG_DEVICE Vector<Real, N> apply_curve(kreg_activation activation, Real leak, const Vector<Real, N>& values) {
  if (activation == KREG_ACTIVATION_HSWISH) {
    return transformed<Real>(
        values, [](Real x) { return x * (fmin(fmax(x + Real{3}, Real{0}), Real{6}) * static_cast<Real>(1.0 / 6)); });
  }
  if (activation == KREG_ACTIVATION_GELU) return transformed<Real>(values, [](Real x) { return x * normal_cdf(x); });
  if (activation == KREG_ACTIVATION_LEAKY_RELU)
    return transformed<Real>(values, [&](Real x) { return x < 0 ? x * leak : x; });
  if (activation == KREG_ACTIVATION_RELU6 || activation == KREG_ACTIVATION_HARDSIGMOID) {
    const bool is_relu6 = activation == KREG_ACTIVATION_RELU6;
    const auto rise = static_cast<Real>(is_relu6 ? 1 : 1.0 / 6);
    const auto at_zero = static_cast<Real>(is_relu6 ? 0 : 0.5);
    const auto top = static_cast<Real>(is_relu6 ? 6 : 1);
    return transformed<Real>(values, [&](Real x) { return min_or_nan(relu(x * rise + at_zero), top); });
  }

  const Logistic<Real> gate(activation);
  return transformed<Real>(values,
                           [&](Real x) { return activation == KREG_ACTIVATION_SIGMOID ? gate(x) : x * gate(x); });
}

template <class Real, int N>
KREG_DEVICE Vector<Real, N> activate(kreg_activation activation, Real leak, const Vector<Real, N>& values) {
  if (activation == KREG_ACTIVATION_NONE) return values;
  return activation == KREG_ACTIVATION_RELU ? transformed<Real>(values, relu<Real>)
                                            : apply_curve(activation, leak, values);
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
  return (x < 0 ? small * upper : upper) + x * rise * (linear + 3 * square);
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
