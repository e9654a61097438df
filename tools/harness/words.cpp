#include "harness/words.hpp"

#include <set>
#include <sstream>

namespace kreg::harness {

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) {
    if (!part.empty()) parts.push_back(part);
  }
  return parts;
}

Words parse_words(const std::string& text) {
  Words words;
  for (const std::string& word : split(text, ' ')) {
    const size_t equals = word.find('=');
    words.emplace(word.substr(0, equals), equals == std::string::npos ? "" : word.substr(equals + 1));
  }
  return words;
}

std::string join_words(const Words& words) {
  std::string text;
  for (const auto& [key, value] : words) text.append(text.empty() ? "" : " ").append(key).append("=").append(value);
  return text;
}

std::string word(const std::string& key, int64_t value) { return " " + key + "=" + std::to_string(value); }

std::vector<Words> expand_sweeps(const Words& words) {
  static const std::set<std::string> per_axis{"size", "filter", "stride", "pad", "pad_end", "dilation"};
  std::vector<Words> problems(1);
  for (const auto& [key, list] : words) {
    std::vector<Words> longer;
    for (const std::string& value : per_axis.contains(key) ? std::vector{list} : split(list, ',')) {
      for (const Words& problem : problems) longer.emplace_back(problem).emplace(key, value);
    }
    problems = std::move(longer);
  }
  return problems;
}

}  // namespace kreg::harness
