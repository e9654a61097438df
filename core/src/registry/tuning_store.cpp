// A small file is written afresh for each winner. To a large one, each is appended as a [[device]] of its own, which
// outranks what came before it, and they are merged only once the file has doubled. Its last line says when that is.
#include "src/registry/tuning_store.hpp"

#include <algorithm>

#include "src/support/locked_file.hpp"
#include "src/text/comments.hpp"

namespace kreg::core {
namespace {

constexpr size_t most_bytes_of_small_file = size_t{16} << 10;
constexpr std::string_view before_merge_size = "# kreg appends winners here, and merges them before byte ";

std::string merge_note(size_t bytes) { return concat(before_merge_size, bytes, "\n"); }

std::optional<size_t> merge_size_in(std::string_view line) {
  if (!line.starts_with(before_merge_size)) return std::nullopt;
  return parse_number<size_t>(without_trailing_blanks(line.substr(before_merge_size.size())));
}

// False if it is time to merge, or if a merge or a user wrote the file's last line.
bool try_append(const LockedFile& file, const Tuning& added) {
  const size_t size = file.size();
  const size_t longest_note = merge_note(Document::max_bytes).size();
  const std::string end = file.read(size - std::min(size, longest_note), longest_note);
  const std::optional<size_t> merge_size = merge_size_in(end.substr(std::min(end.rfind('#'), end.size())));
  if (!merge_size) return false;

  std::string text = added.tables() + merge_note(*merge_size);
  text.insert(0, padding_to_one_page(size, text.size()));
  if (size + text.size() > std::min(*merge_size, Document::max_bytes)) return false;
  try {
    file.write(size, text);
  } catch (const Failure&) {
    file.truncate(size);
    throw;
  }
  return true;
}

std::string merged_text(const std::string& path, const Tuning& added) {
  constexpr CommentRules rules{
      [](const Node& table, size_t /*index*/) { return std::vector{Tuning::identity_of_table(table)}; },
      [](std::string_view comment) { return merge_size_in(comment) ? std::string_view() : comment; }};
  const Document old = Tuning::read_document(path, read_file(path));
  Tuning tuning(old);
  tuning.override_with(added);
  std::string text = with_comments_of(old, tuning.text(), rules);
  if (text.size() > Document::max_bytes) {
    fail(KREG_INVALID, path, ": would grow past the limit of ", Document::max_bytes >> 20, " MiB");
  }
  return text;
}

}  // namespace

void store_winner(const std::string& path, const kreg_problem& problem, const kreg_device& device,
                  const Winner& winner) {
  Tuning added;
  added.set(problem, device, winner);
  // A host may have filled in the device by hand.
  static_cast<void>(Tuning(Tuning::read_document("the entry would not read back", added.text())));

  const LockedFile file(path);
  if (try_append(file, added)) return;
  std::string text = merged_text(path, added);
  const std::string note = merge_note(std::min(2 * text.size(), Document::max_bytes));
  if (text.size() > most_bytes_of_small_file && text.size() + note.size() <= Document::max_bytes) text += note;
  file.replace(text);
}

void merge_winners(const std::string& path) {
  const LockedFile file(path);
  file.replace(merged_text(path, {}));
}

}  // namespace kreg::core
