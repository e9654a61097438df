// One row of a workload, before its sweeps are multiplied out.
#pragma once

#include <map>

#include "src/text/document.hpp"
#include "src/text/words.hpp"

namespace kreg::core {

struct Setting {
  std::vector<Value> sweep;
  std::string where;  // "path:line", or empty for a word
};

struct Row {
  std::map<const Key*, Setting> settings;  // so in the table's order
  std::optional<std::string> name;
  std::optional<int64_t> count;
  std::string where;

  // What `other` states replaces what this row does, sweeps included.
  void override_with(const Row& other);
};

Row row_from_words(std::string_view words);
// The rows of a workload file, with its defaults applied.
std::vector<Row> rows_of(const Document& document);

inline constexpr size_t max_problems = 100'000;
// `count` plus the row's problems. Throws past the limit.
size_t add_problems(size_t count, const Row& row);

// Puts "path:line: " before a message, if there is one to put.
std::string located(const std::string& where, std::string_view message);

}  // namespace kreg::core
