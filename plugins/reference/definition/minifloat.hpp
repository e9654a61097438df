// Floats narrower than f32, converted in software so that the oracle shares no instruction with what it checks.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define KREG_PLAIN __host__ __device__ __forceinline__
#else
#define KREG_PLAIN [[gnu::always_inline]] inline
#endif

namespace kreg::reference {

enum class Overflow { to_infinity, saturates };

// A sign bit, then the exponent, then the mantissa. `largest` is the code of the largest finite value. The code after
// it is infinity, unless it is the last; all later ones are NaN.
template <int exponent_bits, int mantissa_bits, uint32_t largest, Overflow overflow>
class Minifloat {
 public:
  KREG_PLAIN static double decode(uint32_t code) {
    const uint32_t magnitude = code & nan;
    const uint32_t sign = code >> sign_bit << 31;
    if (magnitude > largest) {
      const bool infinite = has_infinity && magnitude == largest + 1;
      return from_high_word(sign | (infinite ? 0x7ff00000U : 0x7ff80000U));
    }
    if (magnitude >> mantissa_bits == 0) return magnitude * from_high_word(sign | power(min_exponent - mantissa_bits));
    return from_high_word(sign | ((magnitude << (20 - mantissa_bits)) + power(min_exponent - 1)));
  }

  // Rounds once, to nearest with ties to even.
  KREG_PLAIN static uint32_t encode(double value) {
    if (std::isnan(value)) return nan;
    const uint32_t sign = std::signbit(value) ? 1U << sign_bit : 0;
    const uint32_t limit = overflow == Overflow::saturates ? largest : largest + 1;
    if (std::isinf(value)) return sign | limit;

    const double magnitude = std::fabs(value);
    const int exponent = magnitude < from_high_word(power(min_exponent)) ? min_exponent : std::ilogb(magnitude);
    const auto steps = static_cast<uint32_t>(std::rint(std::ldexp(magnitude, mantissa_bits - exponent)));
    // The leading one of a normal number carries into the exponent, and so does rounding up.
    const uint32_t code = (static_cast<uint32_t>(exponent - min_exponent) << mantissa_bits) + steps;
    return sign | (code < limit ? code : limit);
  }

 private:
  static constexpr int sign_bit = exponent_bits + mantissa_bits;
  static constexpr uint32_t nan = (1U << sign_bit) - 1;
  static constexpr bool has_infinity = largest + 1 < nan;
  static constexpr int min_exponent = 2 - (1 << (exponent_bits - 1));

  // The high word of the f64 that is two to this power.
  KREG_PLAIN static uint32_t power(int exponent) { return static_cast<uint32_t>(exponent + 1023) << 20; }

  KREG_PLAIN static double from_high_word(uint32_t word) {
    const uint64_t bits = static_cast<uint64_t>(word) << 32;
    double value = 0;
    std::memcpy(&value, &bits, sizeof value);
    return value;
  }
};

using F16 = Minifloat<5, 10, 0x7bff, Overflow::to_infinity>;
using Bf16 = Minifloat<8, 7, 0x7f7f, Overflow::to_infinity>;
using Tf32 = Minifloat<8, 10, 0x3fbff, Overflow::to_infinity>;
using E4m3 = Minifloat<4, 3, 0x7e, Overflow::saturates>;
using E5m2 = Minifloat<5, 2, 0x7b, Overflow::saturates>;

}  // namespace kreg::reference
