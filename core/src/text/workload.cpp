#include "src/text/workload.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <iterator>

#include "src/support/sized_struct.hpp"
#include "src/text/record.hpp"
#include "src/text/workload_file.hpp"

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

void require_complete(const Document& document, const char* path) {
  if (const std::optional<std::string> cause = record::why_incomplete(document.source())) {
    fail(KREG_INVALID, path, ": is an incomplete record, which lacks problems that could not be written (", *cause,
         "). Record again into a new file, or delete the line that says INCOMPLETE to do without them");
  }
}

void keep_matching(std::vector<Row>& rows, std::span<const char* const> globs) {
  const auto matches = [](const char* glob, const Row& row) { return fnmatch(glob, row.name->c_str(), 0) == 0; };
  for (const char* glob : globs) {
    required(glob, "a filter");
    if (std::none_of(rows.begin(), rows.end(), [&](const Row& row) { return matches(glob, row); })) {
      fail(KREG_INVALID, "the filter ", glob, " matches the name of no row");
    }
  }
  std::erase_if(rows, [&](const Row& row) {
    return std::none_of(globs.begin(), globs.end(), [&](const char* glob) { return matches(glob, row); });
  });
}

}  // namespace

Workload::Workload(std::span<const char* const> items, const kreg_workload_options& options) {
  Row words;
  for (const char* item : items) {
    required(item, "an item");
    if (is_words(item)) {
      words.override_with(row_from_words(item));
    } else {
      const Document document = read_workload_file(item);
      if (options.complete != 0) require_complete(document, item);
      std::vector<Row> rows = rows_of(document);
      std::move(rows.begin(), rows.end(), std::back_inserter(rows_));
    }
  }
  if (rows_.empty()) {
    if (words.settings.empty()) fail(KREG_INVALID, "no problems given: name a workload file, or key=value words");
    rows_.emplace_back().name = "problem";
  }
  if (options.filter_count != 0) {
    for (Row& row : rows_) row.name = words.name.value_or(*row.name);
    keep_matching(rows_, strings_of(options.filters, options.filter_count, "filters"));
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
