// The activations and their derivatives, a vector at a time.
#pragma once

#include <cmath>
#include <numbers>

#include "cpu/kernels/codec.hpp"

namespace kreg::cpu {
inline namespace KREG_HOST_LEVEL {

using Doubles = Vector<double>;

// 2^n * e^r with |r| <= ln(2) / 2, where the series to r^7 is within a rounding error.
inline Floats exponential(Floats x) {
  constexpr float lowest = -87;
  constexpr float highest = 88;
  constexpr float ln2_high = 0.693359375F;  // short enough that its multiples are exact
  constexpr auto ln2_low = static_cast<float>(std::numbers::ln2 - ln2_high);
  const Floats inside = x > lowest && x < highest ? x : 0;
  const Floats n = round_to_whole(inside * std::numbers::log2e_v<float>);
  const Floats r = inside - n * ln2_high - n * ln2_low;
  Floats series = splat(1.0F / 5040);
  KREG_UNROLL
  for (const float factorial : {720.0F, 120.0F, 24.0F, 6.0F, 2.0F, 1.0F, 1.0F}) series = series * r + 1 / factorial;
  const Floats power = series * Floats((__builtin_convertvector(n, Ints) + 127) << 23);
  return x <= lowest ? 0 : (x < highest ? power : x * HUGE_VALF);  // a NaN stays one
}

// Formula 7.1.26 of Abramowitz and Stegun's handbook, which is within 1.5e-7.
inline Floats complementary_error(Floats x) {
  const Floats t = 1 / (1 + 0.3275911F * (x < 0 ? -x : x));
  const Floats series =
      t * (0.254829592F + t * (-0.284496736F + t * (1.421413741F + t * (-1.453152027F + t * 1.061405429F))));
  const Floats tail = series * exponential(-x * x);
  return x < 0 ? 2 - tail : tail;
}

inline Doubles exponential(Doubles x) {
  for (int lane = 0; lane < lanes<double>; ++lane) x[lane] = std::exp(x[lane]);
  return x;
}

inline Doubles complementary_error(Doubles x) {
  for (int lane = 0; lane < lanes<double>; ++lane) x[lane] = std::erfc(x[lane]);
  return x;
}

// gelu_tanh is v * sigmoid(linear * (v + cubic * v^3)).
template <class Real>
inline constexpr Real gelu_linear = 2 * std::numbers::sqrt2* std::numbers::inv_sqrtpi;
template <class Real>
inline constexpr Real gelu_cubic = 0.044715;
template <class Real>
inline constexpr Real sqrt_half = std::numbers::sqrt2 / 2;

// A NaN stays one. `slope` is that of leaky_relu.
template <class Real>
KREG_ALWAYS_INLINE Vector<Real> activate(kreg_activation activation, Real slope, Vector<Real> v) {
  switch (activation) {
    case KREG_ACTIVATION_RELU: return v < 0 ? 0 : v;
    case KREG_ACTIVATION_HSWISH: return v * (v < -3 ? 0 : (v > 3 ? 6 : v + 3)) / 6;
    case KREG_ACTIVATION_GELU: return v / 2 * complementary_error(-v * sqrt_half<Real>);
    case KREG_ACTIVATION_GELU_TANH:
      return v / (1 + exponential(-gelu_linear<Real> * (v + gelu_cubic<Real> * v * v * v)));
    case KREG_ACTIVATION_SILU: return v / (1 + exponential(-v));
    case KREG_ACTIVATION_RELU6: return v < 0 ? 0 : (v > 6 ? 6 : v);
    case KREG_ACTIVATION_LEAKY_RELU: return v < 0 ? slope * v : v;
    case KREG_ACTIVATION_SIGMOID: return 1 / (1 + exponential(-v));
    case KREG_ACTIVATION_HARDSIGMOID: return (v < -3 ? 0 : (v > 3 ? 6 : v + 3)) / 6;
    default: return v;
  }
}

// Of any activation past relu.
template <class Real>
KREG_ALWAYS_INLINE Vector<Real> derivative_at(kreg_activation activation, Real slope, Vector<Real> v) {
  using V = Vector<Real>;
  constexpr Real density_at_0 = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  const V one = V{} + 1;
  switch (activation) {
    case KREG_ACTIVATION_HSWISH: return v <= -3 ? 0 : (v >= 3 ? 1 : v / 3 + Real(0.5));
    case KREG_ACTIVATION_GELU:
      return complementary_error(-v * sqrt_half<Real>) / 2 + v * density_at_0 * exponential(-v * v / 2);
    case KREG_ACTIVATION_RELU6: return v > 0 && v < 6 ? one : 0;
    case KREG_ACTIVATION_LEAKY_RELU: return v > 0 ? one : slope;
    case KREG_ACTIVATION_HARDSIGMOID: return v > -3 && v < 3 ? one / 6 : 0;
    default: break;
  }
  // The rest are a sigmoid, or v times one. Taken from its small side, it neither overflows nor cancels.
  const bool is_gelu = activation == KREG_ACTIVATION_GELU_TANH;
  const V gate = is_gelu ? gelu_linear<Real> * (v + gelu_cubic<Real> * v * v * v) : v;
  const V small = exponential(gate < 0 ? gate : -gate);
  const V upper = 1 / (1 + small);
  const V rise = small * upper * upper;
  if (activation == KREG_ACTIVATION_SIGMOID) return rise;
  // From the left, so that a rise of 0 comes in before the square of a huge v can overflow.
  const V linear = v * rise * (is_gelu ? gelu_linear<Real> : 1);
  return (gate < 0 ? small * upper : upper) + linear + (is_gelu ? linear * v * v * (3 * gelu_cubic<Real>) : V{});
}

}  // namespace KREG_HOST_LEVEL
}  // namespace kreg::cpu
