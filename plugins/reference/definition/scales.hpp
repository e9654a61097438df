// Inputs whose elements come in groups that share a scale.
#pragma once

#include <kreg/quantized.h>

#include "reference/definition/storage.hpp"

namespace kreg::reference {

// Where an element lies, and where its group's scale and offset do.
struct Place {
  int64_t element;
  int64_t group;

  KREG_PLAIN Place operator+(const Place& other) const { return {element + other.element, group + other.group}; }
};

struct GatedPlaces {
  Place gate;
  Place partner;
};

KREG_PLAIN GatedPlaces operator+(const Place& step, const GatedPlaces& column) {
  return {step + column.gate, step + column.partner};
}

KREG_PLAIN double load_code(const void* data, kreg_type type, int64_t at) {
  if (type == KREG_TYPE_E2M1 || type == KREG_TYPE_NF4) return kreg_table_value(type, load_nibble(data, at));
  return load_real(data, type, at);
}

// An input without them has null pointers.
struct GroupScales {
  const void* scales = nullptr;
  const void* offsets = nullptr;
  kreg_type type = KREG_TYPE_NONE;
  kreg_group_offset offset = KREG_GROUP_OFFSET_NONE;

  [[nodiscard]] KREG_PLAIN double apply(double value, int64_t group) const {
    if (scales == nullptr) return value;
    if (offset == KREG_GROUP_OFFSET_ZERO) value -= static_cast<const uint8_t*>(offsets)[group];
    value *= load(scales, group);
    return offset == KREG_GROUP_OFFSET_MIN ? value + load(offsets, group) : value;
  }

 private:
  [[nodiscard]] KREG_PLAIN double load(const void* data, int64_t group) const {
    if (type != KREG_TYPE_E8M0) return load_real(data, type, group);
    const int exponent = static_cast<const uint8_t*>(data)[group];
    return exponent == 255 ? NAN : std::ldexp(1.0, exponent - 127);
  }
};

}  // namespace kreg::reference
