// How each type stores a real number. Written apart from the plugins' conversions, so that it can judge them.
#pragma once

#include <kreg/problem.h>

#include <cstddef>
#include <cstdint>

namespace kreg::harness {

struct Format {
  int bits;
  int precision;      // significant bits, the hidden one included; 0 for an integer
  int exponent_bias;  // the smallest normal number is 2^(1 - bias)
  double lowest;
  double highest;

  [[nodiscard]] bool is_integer() const { return precision == 0; }
  [[nodiscard]] bool has_infinity() const;
  // The distance from `value` to the next number away from zero.
  [[nodiscard]] double step(double value) const;
  // The nearest number of this format, ties to even; finite values saturate.
  [[nodiscard]] double round(double value) const;

  [[nodiscard]] uint64_t encode(double value) const;
  [[nodiscard]] double decode(uint64_t code) const;

  // `index` counts numbers of this format; sub-byte ones pack lowest bits first.
  [[nodiscard]] uint64_t load(const std::byte* memory, size_t index) const;
  void store(std::byte* memory, size_t index, uint64_t code) const;
  [[nodiscard]] double read(const std::byte* memory, size_t index) const { return decode(load(memory, index)); }
};

// For a complex type, the format of each part. For nf4, that of its codes.
const Format& format_of(kreg_type type);

template <class Integer>
constexpr Integer round_up(Integer value, Integer multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

constexpr bool is_complex(kreg_type type) {
  return type == KREG_TYPE_CF16 || type == KREG_TYPE_CF32 || type == KREG_TYPE_CF64;
}

}  // namespace kreg::harness
