// The keys of all operations in one table. Parsing, printing, hashing and the check of a plugin's keys follow from it.
#pragma once

#include "src/ops/key.hpp"

namespace kreg::core {

// In the order in which they print.
std::span<const Key> all_keys();
// By either spelling; null if there is none.
const Key* find_key(std::string_view name);

// Whether a pin may hold this name or glob: one that reads back from words and from a file.
bool is_pin_name(std::string_view name);
inline constexpr std::string_view pin_name_rule =
    "expected one name, of 1 to 256 printable ASCII characters without spaces or commas";

KeySet differing_keys(const kreg_problem& left, const kreg_problem& right);
uint64_t hash_keys(const kreg_problem& problem);

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void refuse(kreg_op op, std::string_view key, const Parts&... why) {
  throw KeyFailure(*find_key(key), op, concat(why...));
}

}  // namespace kreg::core
