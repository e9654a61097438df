// Elements to and from f32. A value travels as its bits, in the low end of a word. Rounding is to nearest, ties to
// even.
#pragma once

#include "common/types.hpp"

namespace kreg {

KREG_DEVICE float f16_to_float(uint32_t bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<uint16_t>(bits)));
  return value;
}

KREG_DEVICE uint32_t float_to_f16(float value) {
  uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

// The bits of an f32 without the last `Dropped` of its mantissa. A carry moves on into the exponent, as it should.
template <int Dropped>
KREG_DEVICE uint32_t shortened(float value) {
  const uint32_t bits = __float_as_uint(value);
  return (bits + (1U << (Dropped - 1)) - 1 + (bits >> Dropped & 1)) >> Dropped;
}

// Two 8-bit floats in the low half of a word, the first lowest. From sm_89.
template <kreg_type Type>
KREG_DEVICE uint32_t fp8_pair_from_floats(float first, float second) {
  uint16_t pair;
  if constexpr (Type == KREG_TYPE_E4M3) {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(second), "f"(first));
  } else {
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(second), "f"(first));
  }
  return pair;
}

template <kreg_type Type>
KREG_DEVICE uint32_t float_to_fp8(float value) {
#if __CUDA_ARCH__ >= 890
  return fp8_pair_from_floats<Type>(value, 0.0F);
#else
  constexpr int mantissa_bits = Type == KREG_TYPE_E4M3 ? 3 : 2;
  constexpr int bias = Type == KREG_TYPE_E4M3 ? 7 : 15;
  constexpr float smallest_normal = 1.0F / (1 << (bias - 1));
  const float magnitude = fminf(fabsf(value), Type == KREG_TYPE_E4M3 ? 448.0F : 57344.0F);
  const uint32_t code = magnitude < smallest_normal
                            ? __float2uint_rn(magnitude * ((1 << mantissa_bits) / smallest_normal))
                            : shortened<23 - mantissa_bits>(magnitude) - ((127 - bias) << mantissa_bits);
  return isnan(value) ? 0x7f : code | (__float_as_uint(value) >> 24 & 0x80);
#endif
}

template <kreg_type Type>
KREG_DEVICE uint32_t from_float(float value) {
  if constexpr (Type == KREG_TYPE_F16) {
    return float_to_f16(value);
  } else if constexpr (Type == KREG_TYPE_BF16) {
#if __CUDA_ARCH__ >= 800
    uint16_t bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
#else
    return isnan(value) ? 0x7fff : shortened<16>(value);
#endif
  } else if constexpr (Type == KREG_TYPE_TF32) {
    return isnan(value) ? 0x7fffe000 : shortened<13>(value) << 13;
  } else if constexpr (is_fp8(Type)) {
    return float_to_fp8<Type>(value);
  } else {
    static_assert(Type == KREG_TYPE_F32);
    return __float_as_uint(value);
  }
}

// Two 16-bit floats in a word, the first in the low half.
template <kreg_type Type>
KREG_DEVICE uint32_t pair_from_floats(float first, float second) {
  static_assert(Type == KREG_TYPE_F16 || Type == KREG_TYPE_BF16);
#if __CUDA_ARCH__ >= 800
  uint32_t pair;
  if constexpr (Type == KREG_TYPE_F16) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  }
  return pair;
#else
  return from_float<Type>(first) | from_float<Type>(second) << 16;
#endif
}

// Two saturated bytes in the low half of a word, the first lowest; NaN gives 0. From sm_86 this is one instruction,
// where converting each by itself runs at an eighth of the arithmetic rate.
template <kreg_type Type>
KREG_DEVICE uint32_t bytes_from_floats(float first, float second) {
  static_assert(Type == KREG_TYPE_S8 || Type == KREG_TYPE_U8);
  uint32_t pair;
  if constexpr (Type == KREG_TYPE_S8) {
    asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, 0;"
        : "=r"(pair)
        : "r"(__float2int_rn(second)), "r"(__float2int_rn(first)));
  } else {
    asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, 0;"
        : "=r"(pair)
        : "r"(__float2int_rn(second)), "r"(__float2int_rn(first)));
  }
  return pair;
}

// Widens the low `width` bits of a word, whatever lies above them.
KREG_DEVICE int32_t to_integer(uint32_t bits, int width, bool is_signed) {
  const uint32_t top = bits << (32 - width);
  return is_signed ? static_cast<int32_t>(top) >> (32 - width) : static_cast<int32_t>(top >> (32 - width));
}

template <kreg_type Type>
KREG_DEVICE float to_float(uint32_t bits) {
  if constexpr (Type == KREG_TYPE_F16) {
    return f16_to_float(bits);
  } else if constexpr (Type == KREG_TYPE_BF16) {
    return __uint_as_float(bits << 16);
  } else if constexpr (Type == KREG_TYPE_E5M2) {
    return f16_to_float(bits << 8);
  } else if constexpr (Type == KREG_TYPE_E4M3) {
    // As an f16 the value is 2^8 too small, subnormals included; only the NaN code needs care.
    const uint32_t magnitude = bits & 0x7f;
    return f16_to_float((magnitude == 0x7f ? 0x7fff : magnitude << 7) | (bits & 0x80) << 8) * 256.0F;
  } else if constexpr (is_integer(Type)) {
    return static_cast<float>(to_integer(bits, kreg_type_bits(Type), is_signed_integer(Type)));
  } else {
    static_assert(Type == KREG_TYPE_F32 || Type == KREG_TYPE_TF32);
    return __uint_as_float(bits);
  }
}

}  // namespace kreg
