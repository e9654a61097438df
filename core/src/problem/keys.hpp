// The table of keys. Parsing, printing, limits, hashing and the check of a plugin's keys all follow from it.
#pragma once

#include <kreg/problem.h>

#include <bitset>
#include <cstring>
#include <optional>
#include <span>
#include <string_view>

#include "src/support/error.hpp"

namespace kreg::core {

// Bit i stands for the value i of an enumeration.
using ValueSet = uint32_t;

template <class... Values>
constexpr ValueSet set_of(Values... values) {
  return ((ValueSet{1} << values) | ...);
}
constexpr bool contains(ValueSet set, int32_t value) { return value >= 0 && value < 32 && (set >> value & 1U) != 0; }

inline constexpr ValueSet convolutions = set_of(KREG_OP_CONV, KREG_OP_DWCONV);
inline constexpr ValueSet reductions = set_of(KREG_OP_ALL_REDUCE, KREG_OP_REDUCE, KREG_OP_REDUCE_SCATTER);
inline constexpr ValueSet collectives = reductions | set_of(KREG_OP_ALL_GATHER, KREG_OP_BROADCAST, KREG_OP_SENDRECV);
inline constexpr ValueSet matrix_layouts = set_of(KREG_LAYOUT_ROW, KREG_LAYOUT_COL, KREG_LAYOUT_ROW32,
                                                  KREG_LAYOUT_COL32, KREG_LAYOUT_ROW64, KREG_LAYOUT_COL64);
inline constexpr ValueSet tensor_layouts =
    set_of(KREG_LAYOUT_NCHW, KREG_LAYOUT_NHWC, KREG_LAYOUT_NCHW4, KREG_LAYOUT_NCHW32, KREG_LAYOUT_NCHW64);

struct Key {
  enum class Kind : uint8_t { choice, flag, int32, int64, real, spatial, text };
  enum class Role : uint8_t {
    operation,  // changes what is computed or how, so a plugin must know it
    steering,   // applied by the core
    hidden,     // has no text of its own
  };

  std::string_view name;
  size_t offset;
  Kind kind;
  ValueSet ops;
  int64_t min = 0;
  int64_t max = INT64_MAX;
  std::span<const std::string_view> value_names = {};  // of a choice, by value
  ValueSet values = 0;                                 // those that it may hold
  std::string_view conv_name = {};
  Role role = Role::operation;

  [[nodiscard]] size_t index() const;
  [[nodiscard]] std::string_view name_in(kreg_op op) const {
    return !conv_name.empty() && contains(convolutions, op) ? conv_name : name;
  }

  template <class T>
  [[nodiscard]] T get(const kreg_problem& problem, int axis = 0) const {
    T value;
    std::memcpy(&value, reinterpret_cast<const char*>(&problem) + offset + axis * sizeof(T), sizeof(T));
    return value;
  }
  template <class T>
  void set(kreg_problem& problem, T value, int axis = 0) const {
    std::memcpy(reinterpret_cast<char*>(&problem) + offset + axis * sizeof(T), &value, sizeof(T));
  }
};

// By Key::index.
using KeySet = std::bitset<128>;

inline constexpr kreg_problem default_problem{};

// In the order in which they print.
std::span<const Key> all_keys();
// By either spelling; null if there is none.
const Key* find_key(std::string_view name);

std::optional<int32_t> find_value(const Key& choice, std::string_view name);
// A tensor layout's name depends on the number of spatial axes.
std::string_view value_name(const Key& choice, int32_t value, int axes = 2);
std::string list_values(const Key& choice, ValueSet values);
std::string_view type_name(kreg_type type);
std::string_view op_name(kreg_op op);

// Whether a pin may hold this name or glob: one that reads back from words and from a file.
bool is_pin_name(std::string_view name);
inline constexpr std::string_view pin_name_rule =
    "expected one name, of 1 to 256 printable ASCII characters without spaces or commas";

KeySet differing_keys(const kreg_problem& left, const kreg_problem& right);
uint64_t hash_keys(const kreg_problem& problem);

// A fault in one key, whose name starts the message.
class KeyFailure : public Failure {
 public:
  KeyFailure(const Key& key, kreg_op op, const std::string& why)
      : Failure(KREG_INVALID, concat(key.name_in(op), ": ", why)), key_(&key) {}
  [[nodiscard]] const Key& key() const { return *key_; }

 private:
  const Key* key_;
};

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void refuse(kreg_op op, std::string_view key, const Parts&... why) {
  throw KeyFailure(*find_key(key), op, concat(why...));
}

}  // namespace kreg::core
