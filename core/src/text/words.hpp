// The values of keys as text.
#pragma once

#include <variant>

#include "src/problem/resolve.hpp"

namespace kreg::core {

// One number, or one for each spatial axis, or a pin's name.
using Value = std::variant<int64_t, double, std::vector<int64_t>, std::string>;

// By either spelling. Throws for an unknown name, and suggests the near one.
const Key& key_named(std::string_view name);

// A spatial key takes an item for each axis, any other key one item.
Value parse_value(const Key& key, std::string_view spelling, std::span<const std::string_view> items);

// The problem borrows a pin's name from `value`. A single spatial value serves all axes.
void assign(kreg_problem& problem, const Key& key, const Value& value);

std::string format_word(const kreg_problem& problem, const Key& key);
std::string format_problem(const Resolved& resolved);
// The same keys as the inside of a TOML table.
std::string format_toml_keys(const Resolved& resolved);

}  // namespace kreg::core
