// What the rules of the operations work on.
#pragma once

#include "src/ops/resolved.hpp"

namespace kreg::core {

class Resolver {
 public:
  // A failure points to one of `keys`.
  Resolver(Resolved& result, std::span<const Key> keys) : result_(result), keys_(keys) {}

  [[nodiscard]] kreg_problem& problem() const { return result_.problem; }
  // What each key would be if it alone were left out.
  [[nodiscard]] kreg_problem& implied() { return implied_; }

  // Gives a key this value unless the problem states one, and returns what it then holds.
  template <class T>
  T derive(T kreg_problem::*field, std::type_identity_t<T> value) {
    implied_.*field = value;
    if (problem().*field == default_problem.*field) problem().*field = value;
    return problem().*field;
  }

  template <class... Parts>
  void require(bool holds, std::string_view key, const Parts&... otherwise) const {
    if (!holds) [[unlikely]]
      refuse(key, otherwise...);
  }
  void require_given(int64_t value, std::string_view key) const { require(value != KREG_AUTO, key, "must be given"); }
  void require_one_of(ValueSet allowed, int32_t value, std::string_view key, std::string_view context) const {
    if (!contains(allowed, value)) refuse_value(allowed, value, key, context);
  }

  // Arithmetic that blames a key for overflow.
  [[nodiscard]] int64_t times(int64_t left, int64_t right, std::string_view key) const {
    int64_t product = 0;
    require(!__builtin_mul_overflow(left, right, &product), key, overflows);
    return product;
  }
  [[nodiscard]] int64_t plus(int64_t left, int64_t right, std::string_view key) const {
    int64_t sum = 0;
    require(!__builtin_add_overflow(left, right, &sum), key, overflows);
    return sum;
  }

  // Records that an operand spans `extent` elements, with or without gaps.
  void place(kreg_operand id, int64_t extent, const Placement& placement, std::string_view key);
  void place(kreg_operand id, int64_t extent, std::string_view key) { place(id, extent, {.line_length = extent}, key); }
  void raise_alignment(kreg_operand id, size_t bytes) { result_.footprints[id].alignment = bytes; }
  // Records that it is an array of pointers to its elements.
  void place_pointers(kreg_operand id, int64_t count);

 private:
  static constexpr std::string_view overflows = "is too large: the problem's sizes overflow 64 bits";

  template <class... Parts>
  [[noreturn, gnu::cold, gnu::noinline]] void refuse(std::string_view key, const Parts&... why) const {
    throw KeyFailure(*find_key(keys_, key), problem().op, concat(why...));
  }
  [[noreturn]] void refuse_value(ValueSet allowed, int32_t value, std::string_view key, std::string_view context) const;

  Resolved& result_;
  std::span<const Key> keys_;
  kreg_problem implied_;
};

}  // namespace kreg::core
