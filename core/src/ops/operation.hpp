// What a family of operations declares. Parsing, printing, sizes and the checks of a run all follow from it.
#pragma once

#include <algorithm>

#include "src/ops/key.hpp"
#include "src/ops/operand.hpp"

namespace kreg::core {

class Resolver;

struct Operation {
  ValueSet ops;
  // In the order in which they print. Keys that several families have come in the same order in each.
  std::span<const Key> keys;
  std::span<const Operand> operands;
  // Checks what the keys' own limits cannot, derives the keys that were left out, and places each operand.
  void (*resolve)(Resolver& resolver);
};

template <class Row>
constexpr std::array<Row, 1> rows_of(const Row& row) {
  return {row};
}
template <class Row, size_t Count>
constexpr std::array<Row, Count> rows_of(const std::array<Row, Count>& rows) {
  return rows;
}

// One table, from single rows and from arrays of them.
template <class... Parts>
constexpr auto joined(const Parts&... parts) {
  using Row = std::common_type_t<typename decltype(rows_of(parts))::value_type...>;
  std::array<Row, (std::tuple_size_v<decltype(rows_of(parts))> + ...)> table{};
  auto next = table.begin();
  const auto append = [&](const auto& rows) { next = std::copy(rows.begin(), rows.end(), next); };
  (append(rows_of(parts)), ...);
  return table;
}

}  // namespace kreg::core
