// Facts about element types, for host and device.
#pragma once

#include <kreg/problem.h>

#include <type_traits>

#include "common/arithmetic.hpp"

namespace kreg {

KREG_HOST_DEVICE constexpr bool is_complex(kreg_type type) {
  return type == KREG_TYPE_CF16 || type == KREG_TYPE_CF32 || type == KREG_TYPE_CF64;
}

KREG_HOST_DEVICE constexpr bool is_fp8(kreg_type type) { return type == KREG_TYPE_E4M3 || type == KREG_TYPE_E5M2; }

KREG_HOST_DEVICE constexpr bool is_signed_integer(kreg_type type) {
  return type == KREG_TYPE_S4 || type == KREG_TYPE_S8 || type == KREG_TYPE_S32 || type == KREG_TYPE_S64;
}

KREG_HOST_DEVICE constexpr bool is_integer(kreg_type type) {
  return is_signed_integer(type) || type == KREG_TYPE_B1 || type == KREG_TYPE_U4 || type == KREG_TYPE_U8 ||
         type == KREG_TYPE_U32 || type == KREG_TYPE_U64;
}

// The type of a complex number's parts; any other type is its own.
KREG_HOST_DEVICE constexpr kreg_type part_type(kreg_type type) {
  switch (type) {
    case KREG_TYPE_CF16: return KREG_TYPE_F16;
    case KREG_TYPE_CF32: return KREG_TYPE_F32;
    case KREG_TYPE_CF64: return KREG_TYPE_F64;
    default: return type;
  }
}

// The byte type that holds a 4-bit type's values; any other type is its own.
KREG_HOST_DEVICE constexpr kreg_type widened_type(kreg_type type) {
  switch (type) {
    case KREG_TYPE_S4: return KREG_TYPE_S8;
    case KREG_TYPE_U4: return KREG_TYPE_U8;
    default: return type;
  }
}

// What products of `input` are summed in, part by part if it is complex.
KREG_HOST_DEVICE constexpr kreg_type accumulator_type(kreg_type input) {
  if (is_integer(input)) return KREG_TYPE_S32;
  return part_type(input) == KREG_TYPE_F64 ? KREG_TYPE_F64 : KREG_TYPE_F32;
}

template <kreg_type Input>
using Accumulator = std::conditional_t<is_integer(Input), int32_t,
                                       std::conditional_t<accumulator_type(Input) == KREG_TYPE_F64, double, float>>;

// kreg_type_bits() for a type known only at run time, as a shift instead of a chain of branches.
KREG_HOST_DEVICE constexpr int width_of(kreg_type type) {
  constexpr uint64_t exponents = [] {
    uint64_t table = 0;
    for (int each = KREG_TYPE_F16; each <= KREG_TYPE_U64; ++each) {
      uint64_t exponent = 0;
      while (1 << exponent < kreg_type_bits(static_cast<kreg_type>(each))) ++exponent;
      table |= exponent << 3 * each;
    }
    return table;
  }();
  return 1 << (exponents >> 3 * type & 7);
}

KREG_HOST_DEVICE constexpr int64_t bytes_of(kreg_type type, int64_t elements) {
  return ceil_div(elements * kreg_type_bits(type), 8);
}

}  // namespace kreg
