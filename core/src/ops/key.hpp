// A field of kreg_problem as the core knows it: its name, its kind and its limits.
#pragma once

#include <bitset>
#include <cstring>
#include <optional>
#include <span>

#include "src/ops/values.hpp"
#include "src/support/error.hpp"

namespace kreg::core {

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
  ValueSet ops = ~ValueSet{0};  // of those whose tables hold it, the ones that take it
  int64_t min = 0;
  int64_t max = INT64_MAX;
  std::span<const std::string_view> value_names = {};  // of a choice, by value
  ValueSet values = 0;                                 // those that it may hold
  std::string_view conv_name = {};
  Role role = Role::operation;
  size_t position = 0;  // among the keys of all operations

  [[nodiscard]] size_t index() const { return position; }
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

// By either spelling; null if there is none.
const Key* find_key(std::span<const Key> keys, std::string_view name);

std::optional<int32_t> find_value(const Key& choice, std::string_view name);
// A tensor layout's name depends on the number of spatial axes.
std::string_view value_name(const Key& choice, int32_t value, int axes = 2);
std::string list_values(const Key& choice, ValueSet values);

// A fault in one key, whose name starts the message.
class KeyFailure : public Failure {
 public:
  KeyFailure(const Key& key, kreg_op op, const std::string& why)
      : Failure(KREG_INVALID, concat(key.name_in(op), ": ", why)), key_(&key) {}
  [[nodiscard]] const Key& key() const { return *key_; }

 private:
  const Key* key_;
};

}  // namespace kreg::core
