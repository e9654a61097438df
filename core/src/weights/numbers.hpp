// The narrow floats of scales and codes, to and from f32.
#pragma once

#include <kreg/problem.h>
#include <kreg/quantized.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace kreg::core {

template <class T>
T load_unaligned(const void* data, int64_t index = 0) {
  T value;
  std::memcpy(&value, static_cast<const char*>(data) + index * sizeof(T), sizeof(T));
  return value;
}

// To nearest with ties to even, below 2^22. Unlike rint, it needs no call on a baseline x86-64.
inline float rounded(float value) { return value + 0x1.8p23F - 0x1.8p23F; }

// A sign, an exponent and a mantissa. Magnitudes past `largest` are not finite.
template <int exponent_bits, int mantissa_bits, uint32_t largest>
class NarrowFloat {
 public:
  static float decode(uint32_t code) {
    const uint32_t magnitude = code & (sign - 1);
    float value = std::bit_cast<float>((magnitude << shift) + rebias);
    if (exponent_bits < 8 && magnitude >> mantissa_bits == 0) value = static_cast<float>(magnitude) * smallest;
    if (magnitude > largest) value = magnitude << (32 - mantissa_bits) == 0 ? Limits::infinity() : Limits::quiet_NaN();
    return std::bit_cast<float>(std::bit_cast<uint32_t>(value) | (code & sign) << (31 - exponent_bits - mantissa_bits));
  }

  // To nearest with ties to even. What is too large becomes infinite, or the largest in a type with no infinity.
  static uint32_t encode(float value) {
    if (std::isnan(value)) return sign - 1;
    const float size = std::fabs(value);
    const uint32_t bits = std::bit_cast<uint32_t>(size) - rebias;
    uint32_t magnitude = (bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
    if (exponent_bits < 8 && size < least_normal) magnitude = static_cast<uint32_t>(rounded(size / smallest));
    return (std::signbit(value) ? sign : 0) | std::min(magnitude, largest + has_infinity);
  }

 private:
  using Limits = std::numeric_limits<float>;
  static constexpr uint32_t sign = 1U << (exponent_bits + mantissa_bits);
  static constexpr uint32_t has_infinity = largest + 2 < sign ? 1 : 0;
  static constexpr int shift = 23 - mantissa_bits;
  static constexpr uint32_t rebias = (128U - (1U << (exponent_bits - 1))) << 23;
  static constexpr float least_normal = std::bit_cast<float>(rebias + (1U << 23));
  static constexpr float smallest = least_normal / (1 << mantissa_bits);
};

using F16 = NarrowFloat<5, 10, 0x7bff>;
using Bf16 = NarrowFloat<8, 7, 0x7f7f>;
using E4m3 = NarrowFloat<4, 3, 0x7e>;

// Two to the power of code - 127. Encoding rounds down.
struct E8m0 {
  static float decode(uint32_t code) {
    return code == 255 ? std::numeric_limits<float>::quiet_NaN() : std::bit_cast<float>(std::max(code << 23, 1U << 22));
  }
  static uint32_t encode(float value) { return std::bit_cast<uint32_t>(value) >> 23 & 255; }
};

// `type` is f16, bf16, e4m3, e8m0 or f32.
inline float decode(kreg_type type, uint32_t code) {
  switch (type) {
    case KREG_TYPE_F16: return F16::decode(code);
    case KREG_TYPE_BF16: return Bf16::decode(code);
    case KREG_TYPE_E4M3: return E4m3::decode(code);
    case KREG_TYPE_E8M0: return E8m0::decode(code);
    default: return std::bit_cast<float>(code);
  }
}

inline uint32_t encode(kreg_type type, float value) {
  switch (type) {
    case KREG_TYPE_F16: return F16::encode(value);
    case KREG_TYPE_BF16: return Bf16::encode(value);
    case KREG_TYPE_E4M3: return E4m3::encode(value);
    case KREG_TYPE_E8M0: return E8m0::encode(value);
    default: return std::bit_cast<uint32_t>(value);
  }
}

inline float load_number(const void* data, kreg_type type, int64_t index) {
  switch (type) {
    case KREG_TYPE_F16: return F16::decode(load_unaligned<uint16_t>(data, index));
    case KREG_TYPE_BF16: return Bf16::decode(load_unaligned<uint16_t>(data, index));
    case KREG_TYPE_F32: return load_unaligned<float>(data, index);
    case KREG_TYPE_F64: return static_cast<float>(load_unaligned<double>(data, index));
    case KREG_TYPE_S8: return load_unaligned<int8_t>(data, index);
    case KREG_TYPE_U8: return load_unaligned<uint8_t>(data, index);
    case KREG_TYPE_S32: return static_cast<float>(load_unaligned<int32_t>(data, index));
    case KREG_TYPE_S64: return static_cast<float>(load_unaligned<int64_t>(data, index));
    default: return decode(type, load_unaligned<uint8_t>(data, index));
  }
}

// What a code stands for, before its zero and its scale.
inline float code_value(kreg_type type, int code) {
  switch (type) {
    case KREG_TYPE_NF4:
    case KREG_TYPE_E2M1: return kreg_table_value(type, code);
    case KREG_TYPE_E4M3: return E4m3::decode(code);
    default: return static_cast<int8_t>(code);
  }
}

}  // namespace kreg::core
