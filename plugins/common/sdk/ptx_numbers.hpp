// PTX numbers its registers and labels as it goes (%r5590, $L__BB0_432), so the same code never reads the same twice.
// With each number relative to those before it, it does, and compresses to less than half the size.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <string>
#include <string_view>

namespace kreg {

// The numbers that follow one prefix. Most lie near the highest of the current run. The rest, such as long-lived
// registers, count from the last of their kind.
class NumberSeries {
 public:
  // The code's bits are the distance, its sign, and whether it counts from the outlier.
  int64_t encode(int64_t number) {
    const bool outlier = !in_run(number);
    const int64_t step = number - (outlier ? outlier_ : run_);
    advance(number);
    return 4 * std::abs(step) + (step < 0 ? 2 : 0) + (outlier ? 1 : 0);
  }

  int64_t decode(int64_t code) {
    const int64_t number = ((code & 1) != 0 ? outlier_ : run_) + ((code & 2) != 0 ? -(code / 4) : code / 4);
    advance(number);
    return number;
  }

 private:
  static constexpr int64_t run_reach = 32;

  [[nodiscard]] bool in_run(int64_t number) const { return std::abs(number - run_) <= run_reach; }

  void advance(int64_t number) {
    if (in_run(number)) {
      run_ = std::max(run_, number);
    } else {
      if (number == outlier_ + 1) run_ = number;  // a new run begins
      outlier_ = number;
    }
  }

  int64_t run_ = 0;
  int64_t outlier_ = 0;
};

// Replaces the number that ends each name that starts with % or $.
inline std::string renumbered(std::string_view ptx, int64_t (NumberSeries::*replace)(int64_t)) {
  constexpr size_t max_digits = 18;
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  const auto in_name = [&](char c) { return is_digit(c) || c == '_' || ((c | ' ') >= 'a' && (c | ' ') <= 'z'); };

  std::map<std::string_view, NumberSeries> series;
  std::string result;
  const char* copied = ptx.data();
  const char* const end = copied + ptx.size();
  for (const char* name = copied; name != end; ++name) {
    if (*name != '%' && *name != '$') continue;
    const char* const name_end = std::find_if_not(name + 1, end, in_name);
    const char* digits = name_end;
    while (is_digit(digits[-1])) --digits;
    const size_t count = name_end - digits;
    if (count == 0 || count > max_digits || (count > 1 && *digits == '0')) continue;

    int64_t number = 0;
    std::from_chars(digits, name_end, number);
    result.append(copied, digits).append(std::to_string((series[{name, digits}].*replace)(number)));
    copied = name_end;
  }
  return result.append(copied, end);
}

inline std::string with_relative_numbers(std::string_view ptx) { return renumbered(ptx, &NumberSeries::encode); }
inline std::string with_absolute_numbers(std::string_view ptx) { return renumbered(ptx, &NumberSeries::decode); }

}  // namespace kreg
