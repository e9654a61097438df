// Runs `reference` on literal data, through the public API.
#pragma once

#include <doctest/doctest.h>

#include <cstring>
#include <kreg/kreg.hpp>
#include <limits>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#include "harness/machine.hpp"

// One body as two cases, for the CPU and for the gpu suite. It sees the device as `oracle`.
#define ON_EACH_DEVICE(name) ON_EACH_DEVICE_AS(name, DOCTEST_ANONYMOUS(on_each_device_))
#define ON_EACH_DEVICE_AS(name, body)                                                             \
  static void body(const kreg::test::Oracle& oracle);                                             \
  TEST_CASE(name) { body(kreg::test::Oracle("cpu")); }                                            \
  TEST_CASE(name ", on a GPU" * doctest::test_suite("gpu")) { body(kreg::test::Oracle("cuda")); } \
  static void body(const kreg::test::Oracle& oracle)

namespace kreg::test {

using F32 = std::vector<float>;
using F64 = std::vector<double>;
using S8 = std::vector<int8_t>;
using U8 = std::vector<uint8_t>;
using U16 = std::vector<uint16_t>;
using S32 = std::vector<int32_t>;
using U32 = std::vector<uint32_t>;

inline constexpr float inf = std::numeric_limits<float>::infinity();
inline constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

// The memory of one operand.
struct Bytes {
  std::vector<std::byte> bytes;

  Bytes() = default;
  template <class Number>
  Bytes(const std::vector<Number>& numbers)
      : bytes(reinterpret_cast<const std::byte*>(numbers.data()),
              reinterpret_cast<const std::byte*>(numbers.data() + numbers.size())) {}

  template <class Numbers>
  [[nodiscard]] Numbers as() const {
    Numbers numbers(bytes.size() / sizeof(typename Numbers::value_type));
    std::memcpy(numbers.data(), bytes.data(), numbers.size() * sizeof(typename Numbers::value_type));
    return numbers;
  }
};

struct Inputs {
  Bytes a{};
  Bytes b{};
  Bytes c{};
  Bytes out{};  // what the output holds beforehand; zeros unless given
  Bytes bias{};
  Bytes row_scale{};
  Bytes col_scale{};
  Bytes mask{};
  std::map<kreg_operand, Bytes> device_scalars{};  // the others are left out
  std::map<kreg_operand, Bytes> later{};           // the operands from a_group_scales on
  bool in_place = false;                           // C is the output
  const Scalars* scalars = nullptr;
};

struct Outputs {
  Bytes out;
  Bytes column_sums;
  Bytes pre_activation;
};

const Registry& registry();

// The resolved problems that these words sweep, pinned to `reference`.
std::vector<Problem> problems_of(const std::string& words);

class Oracle {
 public:
  explicit Oracle(const char* device);

  // Each operand given must have exactly the bytes that the problem needs.
  [[nodiscard]] Outputs run(const Problem& problem, const Inputs& inputs) const;
  [[nodiscard]] Outputs run(const std::string& words, const Inputs& inputs) const;

  template <class Numbers>
  [[nodiscard]] Numbers out(const auto& problem, const Inputs& inputs) const {
    return run(problem, inputs).out.template as<Numbers>();
  }

 private:
  Device device_;
  std::unique_ptr<harness::Machine> machine_;
};

// Small whole numbers with no short period, so that a misplaced element changes some sum.
F32 scattered_values(size_t count, uint32_t seed);

}  // namespace kreg::test

template <class Number>
struct doctest::StringMaker<std::vector<Number>> {
  static String convert(const std::vector<Number>& numbers) {
    constexpr size_t most_shown = 32;
    std::ostringstream text;
    text.precision(17);
    for (size_t i = 0; i < numbers.size() && i < most_shown; ++i) text << (i > 0 ? " " : "") << +numbers[i];
    return ("[" + text.str() + (numbers.size() > most_shown ? " ...]" : "]")).c_str();
  }
};
