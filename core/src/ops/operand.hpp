// A pointer of kreg_operands as the core knows it, and the terms in which an operation declares its own.
#pragma once

#include <kreg/kreg.h>

#include <cstring>

// clang-format off
#define KREG_POINTER(name) Operand::Pointer{#name, offsetof(kreg_operands, name)}
// clang-format on

namespace kreg::core {

// Every field but struct_size and `scalars`.
inline constexpr size_t operand_count = sizeof(kreg_operands) / sizeof(void*) - 2;

struct Operand {
  enum class Access : uint8_t {
    input,
    input_or_out,  // it may be `out` itself, if each element lies where that one's does
    output,
  };

  struct Pointer {
    const char* name;
    size_t offset;

    [[nodiscard]] uintptr_t get(const kreg_operands& operands) const {
      uintptr_t address = 0;
      std::memcpy(&address, reinterpret_cast<const char*>(&operands) + offset, sizeof address);
      return address;
    }
    void set(kreg_operands& operands, uintptr_t address) const {
      std::memcpy(reinterpret_cast<char*>(&operands) + offset, &address, sizeof address);
    }
  };

  kreg_operand id;
  Pointer pointer;
  Access access;
  kreg_shape shape;
  kreg_type (*type)(const kreg_problem& resolved);
  // Whether the keys call for it, whatever its size. The problem need not be resolved.
  bool (*is_used)(const kreg_problem& problem);

  [[nodiscard]] bool is_scalar() const { return shape == KREG_SHAPE_SCALAR; }
  // Whether the problem's `align` applies to it. Indices are often a slice of a longer array.
  [[nodiscard]] bool keeps_align() const {
    return !is_scalar() && id != KREG_OPERAND_ENDS && id != KREG_OPERAND_ROW_INDEX;
  }
};

namespace operand_table {

inline constexpr auto input = Operand::Access::input;
inline constexpr auto input_or_out = Operand::Access::input_or_out;
inline constexpr auto output = Operand::Access::output;

template <auto Value>
constexpr auto always(const kreg_problem& /*problem*/) {
  return Value;
}

template <kreg_type kreg_problem::*Field>
constexpr kreg_type type_in(const kreg_problem& problem) {
  return problem.*Field;
}

// Whether any of these keys is not zero, false or none.
template <auto... Fields>
constexpr bool any_of(const kreg_problem& problem) {
  return ((problem.*Fields != 0) || ...);
}

}  // namespace operand_table
}  // namespace kreg::core
