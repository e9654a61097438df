// The terms in which an operation declares its keys. A key's default is that of its field in problem.h.
#pragma once

#include "src/ops/key.hpp"

// clang-format off
#define KREG_FIELD(name) Field{#name, offsetof(kreg_problem, name)}
// clang-format on

namespace kreg::core::key_table {

using Kind = Key::Kind;
using Role = Key::Role;

struct Field {
  std::string_view name;
  size_t offset;
};

constexpr Key plain(Field field, Kind kind, int64_t min = 0, int64_t max = INT64_MAX) {
  return {.name = field.name, .offset = field.offset, .kind = kind, .min = min, .max = max};
}
constexpr Key integer(Field field, int64_t min = 0) { return plain(field, Kind::int64, min); }
constexpr Key flag(Field field) { return plain(field, Kind::flag, 0, 1); }
constexpr Key real(Field field) { return plain(field, Kind::real); }

constexpr Key choice(Field field, std::span<const std::string_view> value_names, ValueSet values = ~ValueSet{0}) {
  Key key = plain(field, Kind::choice);
  key.value_names = value_names;
  key.values = values & ((ValueSet{1} << value_names.size()) - 1);
  return key;
}
constexpr Key only_in(ValueSet ops, Key key) {
  key.ops = ops;
  return key;
}
constexpr Key with_role(Role role, Key key) {
  key.role = role;
  return key;
}

// Every operation has these.
inline constexpr Key op = choice(KREG_FIELD(op), op_names);
inline constexpr Key type = choice(KREG_FIELD(type), type_names, ~set_of(KREG_TYPE_NONE));
inline constexpr std::array steering{
    with_role(Role::steering, plain(KREG_FIELD(align), Kind::int32, 1, 4096)),
    with_role(Role::steering, integer(KREG_FIELD(max_workspace))),
    with_role(Role::steering, plain(KREG_FIELD(plugin), Kind::text)),
    with_role(Role::steering, plain(KREG_FIELD(kernel), Kind::text)),
    with_role(Role::steering, integer(KREG_FIELD(variant))),
};

}  // namespace kreg::core::key_table
