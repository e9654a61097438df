#include "src/registry/recorder.hpp"

#include "src/problem/scalars.hpp"
#include "src/text/document.hpp"
#include "src/text/words.hpp"

namespace kreg::core {
namespace {

constexpr std::string_view opening =
    "# Recorded by kreg: the problems planned, and how often.\nversion = 1\nproblem = [\n";
constexpr int record_version = 1;
constexpr std::string_view title = opening.substr(0, opening.find(':'));
constexpr std::string_view closing = "]\n";
constexpr std::string_view before_count = "  { count = ";
constexpr size_t count_width = 12;  // lasts for years, at the rate that recording allows
constexpr size_t keys_column = before_count.size() + count_width;

std::string count_text(int64_t count) {
  const std::string digits = std::to_string(count);
  return std::string(count_width - std::min(digits.size(), count_width), ' ') + digits;
}

std::optional<int64_t> count_in(std::string_view line) {
  if (!line.starts_with(before_count) || line.size() <= keys_column || line[keys_column] != ',') return std::nullopt;
  const std::string_view field = line.substr(before_count.size(), count_width);
  return parse_number<int64_t>(field.substr(std::min(field.find_first_not_of(' '), count_width)));
}

void require_record(const LockedFile& file, const std::string& path) {
  const std::string start = file.read(0, opening.size());
  if (start == opening && file.size() <= Document::max_bytes) return;
  // Reading it whole names the cause, if that is a newer version or its size.
  if (start.starts_with(title)) static_cast<void>(Document(path, record_version, {"problem"}));
  fail(KREG_INVALID, path, ": exists, and was not made by recording, or has been edited; record into another file");
}

}  // namespace

Recorder::Recorder(std::string path) : path_(std::move(path)) { read_new_lines(LockedFile(path_)); }

void Recorder::add(const kreg_problem& problem) {
  try {
    const std::string keys = concat(", ", format_toml_keys(resolve(with_scalar_classes(problem))), " },\n");
    const std::lock_guard lock(mutex_);
    const LockedFile file(path_);
    if (raise_count(file, keys)) return;
    read_new_lines(file);
    if (!raise_count(file, keys)) append(file, keys);
  } catch (const Failure& failure) {
    if (logging()) log_line(concat("not recorded: ", failure.what()));
  }
}

bool Recorder::raise_count(const LockedFile& file, const std::string& keys) const {
  const auto known = line_offsets_.find(keys);
  if (known == line_offsets_.end()) return false;
  const std::string line = file.read(known->second, keys_column + keys.size());
  const std::optional<int64_t> count = count_in(line);
  if (!count || !line.ends_with(keys)) return false;
  file.write(known->second + before_count.size(), count_text(*count + 1));
  return true;
}

// Goes on from where it stopped, unless the file has since been removed or edited.
void Recorder::read_new_lines(const LockedFile& file) {
  if (file.size() == 0) file.write(0, concat(opening, closing));
  if (last_line_.empty() || file.read(end_of_lines_ - last_line_.size(), last_line_.size()) != last_line_) {
    require_record(file, path_);
    line_offsets_.clear();
    last_line_ = opening;
    end_of_lines_ = opening.size();
  }
  const std::string text = file.read(end_of_lines_, std::min(file.size() - end_of_lines_, Document::max_bytes));
  // A last line without its end is a write that was cut short. The next one covers it.
  for (std::string_view rest = text; rest != closing && rest.find('\n') != std::string_view::npos;) {
    const std::string_view line = rest.substr(0, rest.find('\n') + 1);
    if (line.starts_with(']')) fail(KREG_INVALID, path_, ": goes on after its problems; record into another file");
    const bool is_counted = count_in(line).has_value();
    last_line_ = is_counted ? line.substr(keys_column) : line;
    if (is_counted) line_offsets_[last_line_] = end_of_lines_;
    end_of_lines_ += line.size();
    rest.remove_prefix(line.size());
  }
}

void Recorder::append(const LockedFile& file, const std::string& keys) {
  const std::string tail = concat(before_count, count_text(1), keys, closing);
  if (end_of_lines_ + tail.size() > Document::max_bytes) {
    fail(KREG_INVALID, path_, ": has reached the limit of ", Document::max_bytes >> 20, " MiB");
  }
  const auto end_with = [&](std::string_view text) {
    file.write(end_of_lines_, text);
    file.truncate(end_of_lines_ + text.size());
  };
  try {
    end_with(tail);
  } catch (const Failure&) {
    end_with(closing);
    throw;
  }
}

}  // namespace kreg::core
