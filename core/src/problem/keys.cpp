#include "src/problem/keys.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "src/problem/operations.hpp"

namespace kreg::core {
namespace {

using Kind = Key::Kind;

// Each key once, in an order that agrees with that of every operation's own table.
struct MergedKeys {
  std::array<Key, KeySet().size()> keys{};
  size_t count = 0;

  constexpr void add(const Operation& operation) {
    size_t next = 0;
    for (const Key& key : operation.keys) {
      size_t at = 0;
      while (at < count && keys[at].offset != key.offset) ++at;
      if (at == count) {
        for (++count; at > next; --at) keys.at(at) = keys[at - 1];
        keys[at] = key;
        keys[at].ops = 0;
      }
      keys[at].ops |= key.ops & operation.ops;
      next = at + 1;
    }
  }
};

constexpr MergedKeys merged = [] {
  MergedKeys all;
  for (const Operation* operation : operations) all.add(*operation);
  return all;
}();

constexpr auto table = [] {
  std::array<Key, merged.count> keys{};
  for (size_t i = 0; i < keys.size(); ++i) {
    keys[i] = merged.keys[i];
    keys[i].position = i;
  }
  return keys;
}();

std::string_view text_of(const Key& key, const kreg_problem& problem) {
  const char* text = key.get<const char*>(problem);
  return text != nullptr ? text : "";
}

[[gnu::always_inline]] inline bool same(const Key& key, const kreg_problem& left, const kreg_problem& right) {
  using Axes = std::array<int64_t, KREG_MAX_AXES>;
  switch (key.kind) {
    case Kind::int64: return key.get<int64_t>(left) == key.get<int64_t>(right);
    case Kind::real: return key.get<double>(left) == key.get<double>(right);
    case Kind::spatial: return key.get<Axes>(left) == key.get<Axes>(right);
    case Kind::text: return text_of(key, left) == text_of(key, right);
    default: return key.get<int32_t>(left) == key.get<int32_t>(right);
  }
}

[[gnu::always_inline]] inline uint64_t digest(const Key& key, const kreg_problem& problem) {
  switch (key.kind) {
    case Kind::int64: return key.get<uint64_t>(problem);
    case Kind::real: return std::bit_cast<uint64_t>(key.get<double>(problem) + 0.0);  // the sum makes -0 into 0
    case Kind::spatial:
      return key.get<uint64_t>(problem, 0) ^ std::rotl(key.get<uint64_t>(problem, 1), 21) ^
             std::rotl(key.get<uint64_t>(problem, 2), 42);
    case Kind::text: return std::hash<std::string_view>()(text_of(key, problem));
    default: return key.get<uint32_t>(problem);
  }
}

}  // namespace

std::span<const Key> all_keys() { return table; }

const Key* find_key(std::string_view name) { return find_key(table, name); }

bool is_pin_name(std::string_view name) {
  constexpr size_t longest = 256;
  const auto is_allowed = [](char letter) { return letter > ' ' && letter <= '~' && letter != ','; };
  return !name.empty() && name.size() <= longest && std::all_of(name.begin(), name.end(), is_allowed);
}

// These two are on the path of every plan. Unrolled, the table folds away and leaves one operation a field.
KeySet differing_keys(const kreg_problem& left, const kreg_problem& right) {
  KeySet differing;
#pragma GCC unroll 128
  for (size_t i = 0; i < table.size(); ++i) {
    if (!same(table[i], left, right)) differing[i] = true;
  }
  return differing;
}

uint64_t hash_keys(const kreg_problem& problem) {
  constexpr uint64_t odd_multiplier = 0x9e3779b97f4a7c15;
  uint64_t hash = 0;
#pragma GCC unroll 128
  for (const Key& key : table) hash = (std::rotl(hash, 23) ^ digest(key, problem)) * odd_multiplier;
  return hash;
}

}  // namespace kreg::core
