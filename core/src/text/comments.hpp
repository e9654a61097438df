// Keeps a user's comments when kreg writes a file afresh.
#pragma once

#include "src/text/document.hpp"

namespace kreg::core {

struct CommentRules {
  // What tells a table from the others of its list, wherever it stands and however it is spelt. The surest is first.
  std::vector<std::string> (*identities_of)(const Node& table, size_t index);
  // A comment without what kreg itself wrote in it.
  std::string_view (*users_part_of)(std::string_view comment);
};

// Returns `text`, with each comment of `old` above or beside what it stood above or beside. If that is gone, the
// comment moves down to the next thing that is not.
std::string with_comments_of(const Document& old, const std::string& text, const CommentRules& rules);

}  // namespace kreg::core
