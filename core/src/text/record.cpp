#include "src/text/record.hpp"

#include <algorithm>

namespace kreg::core::record {
namespace {

constexpr size_t npos = std::string_view::npos;
constexpr std::string_view before_cause = "# Recorded by kreg. INCOMPLETE: ";

// The rest of the first line that starts so. A user may have saved the file with a BOM, or with notes on top.
std::optional<std::string_view> line_after(std::string_view start, std::string_view text) {
  for (const std::string_view line : split(without_bom(text), '\n')) {
    if (line.starts_with(start)) return line.substr(start.size());
  }
  return std::nullopt;
}

}  // namespace

std::string count_text(int64_t count) {
  const std::string digits = std::to_string(count);
  return std::string(count_width - std::min(digits.size(), count_width), ' ') + digits;
}

std::optional<int64_t> count_in(std::string_view line) {
  if (!line.starts_with(before_count) || line.size() <= keys_column || line[keys_column] != ',') return std::nullopt;
  const std::string_view field = line.substr(before_count.size(), count_width);
  return parse_number<int64_t>(field.substr(std::min(field.find_first_not_of(' '), count_width)));
}

bool has_title(std::string_view text) { return line_after(title.substr(0, title.find(':')), text).has_value(); }

std::string incomplete_title(std::string_view cause) {
  std::string line = concat(before_cause, cause);
  line.resize(title.size() - 1, ' ');
  // The system words a cause in the host's language, and a letter of that may have been cut in two.
  const auto is_unprintable = [](char letter) { return letter < ' ' || letter > '~'; };
  std::replace_if(line.begin(), line.end(), is_unprintable, '?');
  return line + '\n';
}

std::optional<std::string> why_incomplete(std::string_view text) {
  const std::optional<std::string_view> cause = line_after(before_cause, text);
  return cause ? std::optional(std::string(without_trailing_blanks(*cause))) : std::nullopt;
}

std::optional<Repair> repair_for(std::string_view text) {
  if (text.starts_with(']') || text.find("\n]") != npos) return std::nullopt;
  const size_t whole_lines = text.rfind('\n') + 1;
  const std::string_view last = text.substr(whole_lines);
  const Repair drop_last{whole_lines, after_rows};

  if (without_trailing_blanks(last).empty()) {
    const std::string_view rows = without_trailing_blanks(text);
    return rows.empty() || rows.ends_with("},") || rows.ends_with('[') ? std::optional(drop_last) : std::nullopt;
  }
  const bool is_row = last.starts_with(before_count) || before_count.starts_with(last);
  const bool closes_list = last.find(']', last.rfind('}')) != npos;
  if (!is_row || closes_list) return std::nullopt;
  if (last.ends_with(" },")) return Repair{text.size(), "\n]\n"};
  if (last.ends_with(" }")) return Repair{text.size(), ",\n]\n"};
  return drop_last;
}

}  // namespace kreg::core::record
