#include "src/text/workload.hpp"

#include <algorithm>
#include <iterator>

#include "src/support/sized_struct.hpp"

namespace kreg::core {
namespace {

// A path may hold "=" too, so a file that exists wins.
bool is_words(const char* item) {
  const std::string_view text(item);
  std::error_code ignored;
  const size_t mark = text.find_first_of("=/");
  return split_words(text).empty() ||
         (mark != std::string_view::npos && text[mark] == '=' && !std::filesystem::exists(item, ignored));
}

// One combination of a row's sweeps. The last key changes fastest.
kreg_problem combination(const Row& row, size_t index) {
  kreg_problem problem;
  std::vector<std::pair<const Key*, size_t>> list_lengths;
  size_t axes = 1;
  for (auto setting = row.settings.rbegin(); setting != row.settings.rend(); ++setting) {
    const std::vector<Value>& sweep = setting->second.sweep;
    const Value& value = sweep[index % sweep.size()];
    index /= sweep.size();
    assign(problem, *setting->first, value);
    if (const auto* list = std::get_if<std::vector<int64_t>>(&value)) {
      list_lengths.emplace_back(setting->first, list->size());
      axes = std::max(axes, list->size());
    }
  }
  if (!contains(convolutions, problem.op)) return problem;
  problem.axes = static_cast<int32_t>(axes);
  for (const auto& [key, length] : list_lengths) {
    if (length != 1 && length != axes) {
      refuse(problem.op, key->name, "has ", length, " values, but another key gives ", axes, " axes");
    }
    // A single value was assigned to more axes than there are.
    for (int axis = problem.axes; axis < KREG_MAX_AXES; ++axis) key->set(problem, int64_t{0}, axis);
  }
  return problem;
}

}  // namespace

Workload::Workload(std::span<const char* const> items) {
  Row words;
  for (const char* item : items) {
    required(item, "an item");
    if (is_words(item)) {
      words.override_with(row_from_words(item));
    } else {
      std::vector<Row> rows = rows_from_file(item);
      std::move(rows.begin(), rows.end(), std::back_inserter(rows_));
    }
  }
  if (rows_.empty()) {
    if (words.settings.empty()) fail(KREG_INVALID, "no problems given: name a workload file, or key=value words");
    rows_.emplace_back().name = "problem";
  }
  size_t count = 0;
  for (Row& row : rows_) {
    row.override_with(words);
    count = add_problems(count, row);
  }
  entries_.reserve(count);
  for (const Row& row : rows_) expand(row);
}

void Workload::expand(const Row& row) {
  try {
    for (size_t index = 0, count = add_problems(0, row); index < count; ++index) {
      problems_.push_back(resolve(combination(row, index)).problem);
      entries_.push_back({.struct_size = sizeof(kreg_workload_entry),
                          .name = row.name->c_str(),
                          .count = row.count.value_or(1),
                          .problem = &problems_.back()});
    }
  } catch (const KeyFailure& failure) {
    const auto setting = row.settings.find(&failure.key());
    const bool in_file = setting != row.settings.end() && !setting->second.where.empty();
    fail(failure.status(), located(in_file ? setting->second.where : row.where, failure.what()),
         row.where.empty() ? "" : concat(" (in ", *row.name, ")"));
  }
}

kreg_problem only_problem_of(const Row& row) {
  if (add_problems(0, row) != 1) fail(KREG_INVALID, "expected one problem, not a sweep");
  return resolve(combination(row, 0)).problem;
}

}  // namespace kreg::core
