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

// value * sigmoid(gate). The f32 division is inline: an exact one is a call, and a call serialises a kernel's wgmma.
KREG_DEVICE float gated(float value, float gate) { return value * __fdividef(1.0F, 1.0F + __expf(-gate)); }
KREG_DEVICE double gated(double value, double gate) { return value / (1.0 + exp(-gate)); }

// The normal distribution function. In f32, its tail is exp(-x^2 / 2) times a polynomial in t = 1 / (1 + |x| / 4),
// fitted by least squares for relative error: that takes far fewer instructions than erfcf.
KREG_DEVICE double normal_cdf(double x) { return 0.5 * erfc(x * -0.70710678118654752440); }
KREG_DEVICE float normal_cdf(float x) {
  constexpr float coefficients[] = {0.0180051941F, -0.0706267357F, 0.0703194961F, 0.00317458459F, 0.0340673998F,
                                    0.0749831423F, 0.076118134F,   0.0946127623F, 0.0996040255F,  0.0997420028F};
  const float t = __fdividef(1.0F, fmaf(fabsf(x), 0.25F, 1.0F));
  float polynomial = 0;
#pragma unroll
  for (const float coefficient : coefficients) polynomial = fmaf(polynomial, t, coefficient);
  const float tail = polynomial * t * __expf(-0.5F * x * x);
  return x < 0 ? tail : 1.0F - tail;
}

template <class Real, int N>
KREG_DEVICE Vector<Real, N> activate(kreg_activation activation, const Vector<Real, N>& values) {
  switch (activation) {
    case KREG_ACTIVATION_NONE: return values;
    case KREG_ACTIVATION_RELU: return transformed<Real>(values, relu<Real>);
    case KREG_ACTIVATION_HSWISH:
      return transformed<Real>(
          values, [](Real x) { return x * (fmin(fmax(x + Real{3}, Real{0}), Real{6}) * static_cast<Real>(1.0 / 6)); });
    case KREG_ACTIVATION_GELU: return transformed<Real>(values, [](Real x) { return x * normal_cdf(x); });
    default: {
      // (1 + tanh(u)) / 2 is sigmoid(2u), so the tanh form of gelu is silu with a cubic gate.
      constexpr double twice_root_two_over_pi = 1.59576912160573071176;
      const bool is_silu = activation == KREG_ACTIVATION_SILU;
      const auto cubic = static_cast<Real>(0.044715 * twice_root_two_over_pi);
      const auto linear = static_cast<Real>(twice_root_two_over_pi);
      return transformed<Real>(values, [&](Real x) { return gated(x, is_silu ? x : x * (linear + cubic * x * x)); });
    }
  }
}

}  // namespace kreg
