// Reads and writes one number of a type known only at run time. Offsets count numbers of that type.
#pragma once

#include <kreg/problem.h>

#include "reference/definition/minifloat.hpp"

namespace kreg::reference {

KREG_PLAIN bool is_integer(kreg_type type) {
  return type == KREG_TYPE_S32 || type == KREG_TYPE_S8 || type == KREG_TYPE_U8 || type == KREG_TYPE_S4 ||
         type == KREG_TYPE_U4 || type == KREG_TYPE_B1;
}

// The type of each part of a complex number; a real type itself.
KREG_PLAIN kreg_type part_type(kreg_type type) {
  switch (type) {
    case KREG_TYPE_CF16: return KREG_TYPE_F16;
    case KREG_TYPE_CF32: return KREG_TYPE_F32;
    case KREG_TYPE_CF64: return KREG_TYPE_F64;
    default: return type;
  }
}

// Where C is the output, another thread may be writing the other half of the byte.
KREG_PLAIN int32_t load_nibble(const void* data, int64_t at) {
  const uint8_t* address = static_cast<const uint8_t*>(data) + (at >> 1);
#ifdef __CUDA_ARCH__
  const uint8_t byte = *address;
#else
  const uint8_t byte = __atomic_load_n(address, __ATOMIC_RELAXED);
#endif
  return byte >> (at & 1) * 4 & 15;
}

KREG_PLAIN void store_nibble(void* data, int64_t at, int32_t value) {
  uint8_t* address = static_cast<uint8_t*>(data) + (at >> 1);
  const unsigned shift = (at & 1) * 4;
#ifdef __CUDA_ARCH__
  // A GPU has no atomics on bytes.
  const unsigned byte = reinterpret_cast<uintptr_t>(address) % 4;
  auto* word = reinterpret_cast<unsigned*>(address - byte);
  atomicAnd(word, ~(15U << (byte * 8 + shift)));
  atomicOr(word, (value & 15U) << (byte * 8 + shift));
#else
  __atomic_fetch_and(address, static_cast<uint8_t>(~(15U << shift)), __ATOMIC_RELAXED);
  __atomic_fetch_or(address, static_cast<uint8_t>((value & 15U) << shift), __ATOMIC_RELAXED);
#endif
}

KREG_PLAIN int32_t load_integer(const void* data, kreg_type type, int64_t at) {
  switch (type) {
    case KREG_TYPE_S8: return static_cast<const int8_t*>(data)[at];
    case KREG_TYPE_U8: return static_cast<const uint8_t*>(data)[at];
    case KREG_TYPE_S4: return (load_nibble(data, at) ^ 8) - 8;
    case KREG_TYPE_U4: return load_nibble(data, at);
    case KREG_TYPE_B1: return static_cast<const uint8_t*>(data)[at >> 3] >> (at & 7) & 1;
    default: return static_cast<const int32_t*>(data)[at];
  }
}

KREG_PLAIN double load_real(const void* data, kreg_type type, int64_t at) {
  if (type == KREG_TYPE_F16) return F16::decode(static_cast<const uint16_t*>(data)[at]);
  if (type == KREG_TYPE_BF16) return Bf16::decode(static_cast<const uint16_t*>(data)[at]);
  if (type == KREG_TYPE_F32 || type == KREG_TYPE_TF32) return static_cast<const float*>(data)[at];
  if (type == KREG_TYPE_F64) return static_cast<const double*>(data)[at];
  if (type == KREG_TYPE_E4M3) return E4m3::decode(static_cast<const uint8_t*>(data)[at]);
  if (type == KREG_TYPE_E5M2) return E5m2::decode(static_cast<const uint8_t*>(data)[at]);
  return load_integer(data, type, at);
}

KREG_PLAIN void store_float(void* data, kreg_type type, int64_t at, double value) {
  switch (type) {
    case KREG_TYPE_F16: static_cast<uint16_t*>(data)[at] = static_cast<uint16_t>(F16::encode(value)); break;
    case KREG_TYPE_BF16: static_cast<uint16_t*>(data)[at] = static_cast<uint16_t>(Bf16::encode(value)); break;
    case KREG_TYPE_TF32: static_cast<uint32_t*>(data)[at] = Tf32::encode(value) << 13; break;
    case KREG_TYPE_E4M3: static_cast<uint8_t*>(data)[at] = static_cast<uint8_t>(E4m3::encode(value)); break;
    case KREG_TYPE_E5M2: static_cast<uint8_t*>(data)[at] = static_cast<uint8_t>(E5m2::encode(value)); break;
    case KREG_TYPE_F32: static_cast<float*>(data)[at] = static_cast<float>(value); break;
    default: static_cast<double*>(data)[at] = value;
  }
}

KREG_PLAIN int32_t saturate(double whole, double lowest, double highest) {
  return static_cast<int32_t>(std::fmin(std::fmax(whole, lowest), highest));
}

// Rounds, adds the zero point, then saturates. A NaN rounds to 0.
KREG_PLAIN void store_integer(void* data, kreg_type type, int64_t at, double value, int32_t zero) {
  const double whole = (std::isnan(value) ? 0 : std::rint(value)) + zero;
  switch (type) {
    case KREG_TYPE_S8: static_cast<int8_t*>(data)[at] = static_cast<int8_t>(saturate(whole, -128, 127)); break;
    case KREG_TYPE_U8: static_cast<uint8_t*>(data)[at] = static_cast<uint8_t>(saturate(whole, 0, 255)); break;
    case KREG_TYPE_S4: store_nibble(data, at, saturate(whole, -8, 7)); break;
    case KREG_TYPE_U4: store_nibble(data, at, saturate(whole, 0, 15)); break;
    default: static_cast<int32_t*>(data)[at] = saturate(whole, INT32_MIN, INT32_MAX);
  }
}

template <class Part>
struct Complex {
  Part real;
  Part imag;

  KREG_PLAIN Complex& operator+=(const Complex& other) {
    real += other.real;
    imag += other.imag;
    return *this;
  }
  KREG_PLAIN Complex operator*(const Complex& other) const {
    return {real * other.real - imag * other.imag, real * other.imag + imag * other.real};
  }
};

// How an operand's elements are stored. Element `at` starts at number `at * spacing`; its imaginary part lies
// `imag_offset` numbers further.
struct Format {
  kreg_type part;
  int32_t spacing;
  int64_t imag_offset;

  static Format of(kreg_type type, bool planar, int64_t plane_stride) {
    if (part_type(type) == type) return {type, 1, 0};
    return planar ? Format{part_type(type), 1, plane_stride} : Format{part_type(type), 2, 1};
  }
};

KREG_PLAIN Complex<double> load_complex(const void* data, const Format& format, int64_t at) {
  const int64_t first = at * format.spacing;
  return {load_real(data, format.part, first), load_real(data, format.part, first + format.imag_offset)};
}

KREG_PLAIN void store_complex(void* data, const Format& format, int64_t at, const Complex<double>& value) {
  const int64_t first = at * format.spacing;
  store_float(data, format.part, first, value.real);
  store_float(data, format.part, first + format.imag_offset, value.imag);
}

}  // namespace kreg::reference
