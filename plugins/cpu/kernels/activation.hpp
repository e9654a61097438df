// The activations, a vector at a time.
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
  return x <= lowest ? 0 : (x >= highest ? splat(HUGE_VALF) : power);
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

// A NaN stays one.
template <class Real>
KREG_ALWAYS_INLINE Vector<Real> activate(kreg_activation activation, Vector<Real> v) {
  constexpr Real sqrt_half = std::numbers::sqrt2 / 2;
  constexpr Real tanh_slope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  switch (activation) {
    case KREG_ACTIVATION_RELU: return v < 0 ? 0 : v;
    case KREG_ACTIVATION_HSWISH: return v * (v < -3 ? 0 : (v > 3 ? 6 : v + 3)) / 6;
    case KREG_ACTIVATION_GELU: return v / 2 * complementary_error(-v * sqrt_half);
    case KREG_ACTIVATION_GELU_TANH: return v / (1 + exponential(-tanh_slope * (v + Real(0.044715) * v * v * v)));
    case KREG_ACTIVATION_SILU: return v / (1 + exponential(-v));
    default: return v;
  }
}

}  // namespace KREG_HOST_LEVEL
}  // namespace kreg::cpu
