#pragma once

#include "common/epilogue/run_access.cuh"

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

// Any activation past relu.
template <class Real, int N>
KREG_DEVICE Vector<Real, N> apply_curve(kreg_activation activation, const Vector<Real, N>& values) {
  if (activation == KREG_ACTIVATION_HSWISH) {
    return transformed<Real>(
        values, [](Real x) { return x * (fmin(fmax(x + Real{3}, Real{0}), Real{6}) * static_cast<Real>(1.0 / 6)); });
  }
  if (activation == KREG_ACTIVATION_GELU) return transformed<Real>(values, [](Real x) { return x * normal_cdf(x); });

  // Both are x / (1 + 2^(x * slope)): (1 + tanh(u)) / 2 is sigmoid(2u), so the tanh form of gelu is silu with a cubic
  // gate.
  constexpr double linear = -log2_of_e * 1.59576912160573071176;  // twice the root of 2 / pi
  const bool is_silu = activation == KREG_ACTIVATION_SILU;
  const auto constant = static_cast<Real>(is_silu ? -log2_of_e : linear);
  const auto cubic = static_cast<Real>(0.044715 * linear);
  return transformed<Real>(values, [&](Real x) {
    const Real slope = is_silu ? constant : constant + cubic * (x * x);
    return x * reciprocal(1 + power_of_two(x * slope));
  });
}

template <class Real, int N>
KREG_DEVICE Vector<Real, N> activate(kreg_activation activation, const Vector<Real, N>& values) {
  if (activation == KREG_ACTIVATION_NONE) return values;
  return activation == KREG_ACTIVATION_RELU ? transformed<Real>(values, relu<Real>) : apply_curve(activation, values);
}

}  // namespace kreg
