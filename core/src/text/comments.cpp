#include "src/text/comments.hpp"

#include <algorithm>
#include <map>
#include <unordered_map>

namespace kreg::core {
namespace {

// Lines count from 0 here.
using Lines = std::vector<std::string_view>;
// Names for what a line states, which another layout of the same content shares. The surest is first.
using Subjects = std::vector<std::string>;

struct Statement {
  size_t line;
  Subjects subjects;
};

// `row` names the nearest table of a list, which stands in for its keys if it is written on one line.
void collect(const Node& parent, const std::string& path, const Subjects& row, const CommentRules& rules,
             std::vector<Statement>& statements) {
  const auto add = [&](uint32_t line, const std::string& subject) {
    Subjects& subjects = statements.emplace_back(Statement{line - 1, {subject}}).subjects;
    subjects.insert(subjects.end(), row.begin(), row.end());
  };
  for (size_t index = 0; index < parent.children.size(); ++index) {
    const Node& node = parent.children[index];
    const bool in_list = parent.kind == Node::Kind::array;
    if (in_list && node.kind == Node::Kind::table) {
      Subjects subjects = rules.identities_of(node, index);
      for (std::string& subject : subjects) subject = concat(path, "/", subject);
      statements.push_back({node.line - 1, subjects});
      collect(node, subjects.front(), subjects, rules, statements);
    } else if (row.empty() || node.line != parent.line) {
      const std::string subject = concat(path, "/", in_list ? lower_case(node.text) : node.key);
      if (node.kind != Node::Kind::table) add(node.line, subject);
      collect(node, subject, row, rules, statements);
      if (node.kind == Node::Kind::array) add(node.last_line, subject + "]");
    }
  }
}

std::vector<Statement> statements_of(const Node& root, const CommentRules& rules) {
  std::vector<Statement> statements;
  collect(root, "", {}, rules, statements);
  return statements;
}

// For each line of the old file that states something, the line of the new one that states the same, if any does.
std::map<size_t, size_t> match_lines(const Node& old_root, const Node& new_root, const CommentRules& rules) {
  std::unordered_map<std::string, size_t> new_lines;
  for (const auto& [line, subjects] : statements_of(new_root, rules)) {
    for (const std::string& subject : subjects) new_lines.try_emplace(subject, line);
  }
  std::map<size_t, size_t> matches;
  for (const auto& [line, subjects] : statements_of(old_root, rules)) {
    for (const std::string& subject : subjects) {
      if (const auto found = new_lines.find(subject); found != new_lines.end()) matches.emplace(line, found->second);
    }
  }
  return matches;
}

Lines lines_of(std::string_view text) {
  Lines lines = split(without_trailing_blanks(text), '\n');
  for (std::string_view& line : lines) line = without_trailing_blanks(line);
  return lines;
}

bool states_nothing(std::string_view line) {
  const size_t start = line.find_first_not_of(blanks);
  return start == std::string_view::npos || line[start] == '#';
}

// The comments and blank lines that open a file.
size_t heading_length(const Lines& lines) {
  return std::find_if_not(lines.begin(), lines.end(), states_nothing) - lines.begin();
}

// By line.
std::map<size_t, std::string_view> users_comments(std::string_view text, const CommentRules& rules) {
  std::map<size_t, std::string_view> comments;
  size_t line = 0;
  const char* counted = text.data();
  for (const std::string_view comment : comments_in_toml(text)) {
    line += std::count(counted, comment.data(), '\n');
    counted = comment.data();
    if (const std::string_view part = rules.users_part_of(without_trailing_blanks(comment)); !part.empty()) {
      comments[line] = part;
    }
  }
  return comments;
}

}  // namespace

std::string with_comments_of(const Document& old, const std::string& text, const CommentRules& rules) {
  const std::string_view old_text = without_bom(old.source());
  const Lines old_lines = lines_of(old_text);
  const Lines new_lines = lines_of(text);
  std::map<size_t, std::string_view> comments = users_comments(old_text, rules);
  if (comments.empty()) return text;

  std::string merged;
  const size_t heading = heading_length(old_lines);
  for (size_t line = 0; line < heading; ++line) merged += concat(old_lines[line], "\n");
  comments.erase(comments.begin(), comments.lower_bound(heading));

  std::vector<std::string> above(new_lines.size() + 1);
  std::vector<std::string> beside(new_lines.size());
  std::map<size_t, size_t> matches;
  if (!comments.empty()) matches = match_lines(old.root(), parse_toml(text, "the new text"), rules);
  for (const auto& [line, comment] : comments) {
    const auto next = matches.lower_bound(line);
    if (next != matches.end() && next->first == line) {
      beside[next->second] += concat("  ", comment);
    } else {
      // Beside something that is gone, a comment makes sense only with its line.
      above[next != matches.end() ? next->second : new_lines.size()] +=
          concat(states_nothing(old_lines[line]) ? "" : "# ", old_lines[line], "\n");
    }
  }
  for (size_t line = heading_length(new_lines); line < new_lines.size(); ++line) {
    merged += concat(above[line], new_lines[line], beside[line], "\n");
  }
  return merged + above.back();
}

}  // namespace kreg::core
