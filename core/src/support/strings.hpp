// Text helpers. None depends on the host's locale.
#pragma once

#include <charconv>
#include <concepts>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace kreg::core {

inline constexpr std::string_view blanks = " \t\r\n";

inline void append(std::string& text, std::string_view part) { text += part; }
void append(std::string& text, double number);  // the shortest digits that read back
void append(std::string& text, std::integral auto number) { text += std::to_string(number); }

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::string text;
  (append(text, parts), ...);
  return text;
}

template <class Items>
std::string join(const Items& items, std::string_view separator) {
  std::string text;
  for (const auto& item : items) {
    if (!text.empty()) text += separator;
    append(text, item);
  }
  return text;
}

std::string lower_case(std::string_view text);
std::string_view without_trailing_blanks(std::string_view text);
std::string_view without_bom(std::string_view text);

// Keeps empty pieces.
std::vector<std::string_view> split(std::string_view text, char separator);
std::vector<std::string_view> split_words(std::string_view text);

// The whole text as one number.
template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

// "; did you mean X?" for the known word nearest to a misspelt one, or nothing if none is near.
std::string suggestion(std::string_view word, std::span<const std::string_view> known);

}  // namespace kreg::core
