// The layout of a record: a workload whose rows are added at its end, and whose counts are raised where they lie.
#pragma once

#include "src/support/strings.hpp"

namespace kreg::core::record {

inline constexpr std::string_view title = "# Recorded by kreg: the problems planned, and how often.\n";
inline constexpr std::string_view before_rows = "version = 1\nproblem = [\n";
inline constexpr size_t opening_bytes = title.size() + before_rows.size();
inline constexpr std::string_view after_rows = "]\n";

inline constexpr std::string_view before_count = "  { count = ";
inline constexpr size_t count_width = 12;  // lasts for years, at the rate that recording allows
inline constexpr size_t keys_column = before_count.size() + count_width;

std::string count_text(int64_t count);
std::optional<int64_t> count_in(std::string_view line);

// Whether the text began as a record, whatever was done to it since.
bool has_title(std::string_view text);

// Takes the place of the title once a problem is left out. It is just as long, so that a full disk has room for it.
std::string incomplete_title(std::string_view cause);
std::optional<std::string> why_incomplete(std::string_view text);

// Closes the list again after a write that was cut short. Only a part of a row is dropped.
struct Repair {
  size_t kept_bytes;
  std::string_view ending;
};
// `text` runs from the start of a line to the end of the file. Nothing if no such write explains how it ends.
std::optional<Repair> repair_for(std::string_view text);

}  // namespace kreg::core::record
