#include "src/registry/recorder.hpp"

#include "src/problem/scalars.hpp"
#include "src/text/record.hpp"
#include "src/text/words.hpp"
#include "src/text/workload_file.hpp"

namespace kreg::core {
namespace {

bool has_opening(const LockedFile& file) {
  const std::string start = file.read(0, record::opening_bytes);
  return start.size() == record::opening_bytes && start.ends_with(record::before_rows) &&
         (start.starts_with(record::title) || record::why_incomplete(start));
}

[[noreturn]] void refuse_file(const LockedFile& file, const std::string& path) {
  // Reading it whole names the cause, if that is a newer version or its size.
  if (record::has_title(file.read(0, record::opening_bytes))) static_cast<void>(read_workload_file(path));
  fail(KREG_INVALID, path, ": is not a record: it was not made by recording, or has been edited; ",
       "record into another file");
}

// Cut first, so that no stop in between leaves stray text after the ending.
void end_with(const LockedFile& file, size_t offset, std::string_view ending) {
  file.truncate(std::min(file.size(), offset + 1));
  file.write(offset, ending);
}

// The first clause after the path.
std::string_view cause_of(const Failure& failure, const std::string& path) {
  std::string_view cause = failure.what();
  if (cause.starts_with(path)) cause.remove_prefix(std::min(cause.find(' ', path.size()) + 1, cause.size()));
  return cause.substr(0, cause.find(':'));
}

}  // namespace

Recorder::Recorder(std::string path) : path_(std::move(path)) { read_new_lines(LockedFile(path_)); }

Recorder::~Recorder() {
  if (!unwritten_mark_.empty()) guarded([this] { mark_incomplete(); });
}

void Recorder::add(const kreg_problem& problem) {
  const std::string keys = concat(", ", format_toml_keys(resolve(with_scalar_classes(problem))), " },\n");
  try {
    const LockedFile file(path_);
    const std::lock_guard lock(mutex_);
    if (!raise_count(file, keys)) {
      read_new_lines(file);
      if (!raise_count(file, keys)) append(file, keys);
    }
    if (unwritten_mark_.empty()) return;
  } catch (const Failure& failure) {
    if (logging()) log_line(concat("not recorded: ", failure.what()));
    const std::lock_guard lock(mutex_);
    if (unwritten_mark_.empty()) unwritten_mark_ = record::incomplete_title(cause_of(failure, path_));
  }
  mark_incomplete();
}

bool Recorder::raise_count(const LockedFile& file, const std::string& keys) const {
  const auto known = line_offsets_.find(keys);
  if (known == line_offsets_.end()) return false;
  const std::string line = file.read(known->second, record::keys_column + keys.size());
  const std::optional<int64_t> count = record::count_in(line);
  if (!count || !line.ends_with(keys)) return false;
  file.write(known->second + record::before_count.size(), record::count_text(*count + 1));
  return true;
}

// Goes on from where it stopped, unless the file has since been removed or edited.
void Recorder::read_new_lines(const LockedFile& file) {
  if (file.size() < record::opening_bytes) {
    const std::string empty = concat(record::title, record::before_rows, record::after_rows);
    if (empty.starts_with(file.read(0, empty.size()))) file.write(0, empty);
  }
  if (last_line_.empty() || file.read(end_of_lines_ - last_line_.size(), last_line_.size()) != last_line_) {
    if (!has_opening(file) || file.size() > Document::max_bytes) refuse_file(file, path_);
    line_offsets_.clear();
    last_line_ = record::before_rows;
    end_of_lines_ = record::opening_bytes;
  }

  std::string text = file.read(end_of_lines_, std::min(file.size() - end_of_lines_, Document::max_bytes));
  if (const std::optional<record::Repair> repair = record::repair_for(text)) {
    end_with(file, end_of_lines_ + repair->kept_bytes, repair->ending);
    text.replace(repair->kept_bytes, std::string::npos, repair->ending);
  }
  const size_t last_line = without_trailing_blanks(text).rfind('\n') + 1;
  if (without_trailing_blanks(text).substr(last_line) != "]") refuse_file(file, path_);
  if (text.substr(last_line) != record::after_rows) end_with(file, end_of_lines_ + last_line, record::after_rows);

  for (std::string_view rest = std::string_view(text).substr(0, last_line); !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n') + 1);
    if (line.starts_with(']')) refuse_file(file, path_);
    const bool is_counted = record::count_in(line).has_value();
    std::string unchanging(is_counted ? line.substr(record::keys_column) : line);
    if (is_counted) line_offsets_[unchanging] = end_of_lines_;
    last_line_ = std::move(unchanging);
    end_of_lines_ += line.size();
    rest.remove_prefix(line.size());
  }
}

void Recorder::append(const LockedFile& file, const std::string& keys) const {
  const std::string tail = concat(padding_to_one_page(end_of_lines_, record::keys_column), record::before_count,
                                  record::count_text(1), keys, record::after_rows);
  if (end_of_lines_ + tail.size() > Document::max_bytes) {
    fail(KREG_INVALID, path_, ": reached the ", Document::max_bytes >> 20, " MiB limit");
  }
  try {
    file.write(end_of_lines_, tail);
  } catch (const Failure&) {
    end_with(file, end_of_lines_, record::after_rows);
    throw;
  }
}

// If even this fails, as it does with no descriptor to spare, each later call and the destructor try again.
void Recorder::mark_incomplete() try {
  const LockedFile file(path_);
  const std::lock_guard lock(mutex_);
  if (unwritten_mark_.empty() || !has_opening(file)) return;
  if (file.read(0, record::title.size()) == record::title) file.write(0, unwritten_mark_);
  unwritten_mark_.clear();
} catch (const Failure& failure) {
  if (logging()) log_line(concat("not marked as incomplete: ", failure.what()));
}

}  // namespace kreg::core
