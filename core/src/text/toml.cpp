// All of toml++ is compiled here, whatever the system's package would link.
#define TOML_IMPLEMENTATION
#define TOML_ENABLE_FORMATTERS 0
#define TOML_MAX_NESTED_VALUES 32
// toml++ asserts things that bad input makes false, as in the header "[>", and reports them well if it goes on. With
// NDEBUG it would assume them instead.
#undef NDEBUG
#define TOML_ASSERT(condition) static_cast<void>(0)
#include <toml++/toml.h>

#include <algorithm>
#include <set>

#include "src/text/document.hpp"

namespace kreg::core {
namespace {

[[noreturn]] void fail_too_deep(const std::string& path, size_t line) {
  fail(KREG_INVALID, path, ":", line, ": nested deeper than the limit of ", Document::max_depth);
}

// Where the last quote of the string that opens at `start` is; past the text if there is none.
size_t end_of_string(std::string_view text, size_t start) {
  const char quote = text[start];
  const bool multiline = text.substr(start, 3) == std::string(3, quote);
  const std::string_view mark = text.substr(start, multiline ? 3 : 1);
  size_t at = start + mark.size();
  while (at < text.size() && !text.substr(at).starts_with(mark)) at += text[at] == '\\' && quote == '"' ? 2 : 1;
  // A multi-line string may end in quotes of its own.
  return multiline ? std::min(text.find_first_not_of(quote, at), text.size()) - 1 : at;
}

// toml++ bounds the nesting of values but not of dotted keys, and recurses through the tables that they make.
void check_dotted_keys(std::string_view text, const std::string& path) {
  int dots = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (letter == '"' || letter == '\'') {
      i = end_of_string(text, i);
    } else if (letter == '#') {
      i = std::min(text.find('\n', i), text.size()) - 1;
    } else if (letter == '=' || letter == ',' || letter == '\n') {
      dots = 0;
    } else if (letter == '.' && ++dots > Document::max_depth) {
      fail_too_deep(path, std::count(text.begin(), text.begin() + i, '\n') + 1);
    }
  }
}

Node convert(const toml::node& source, const std::string& key, int depth, const std::string& path) {
  Node node;
  node.key = key;
  node.line = std::max<uint32_t>(source.source().begin.line, 1);
  if (depth > Document::max_depth) fail_too_deep(path, node.line);

  if (const toml::table* table = source.as_table()) {
    node.kind = Node::Kind::table;
    std::set<std::string> seen;
    for (const auto& [name, child] : *table) {
      const Node& added = node.children.emplace_back(convert(child, lower_case(name.str()), depth + 1, path));
      if (!seen.insert(added.key).second) fail(KREG_INVALID, path, ":", added.line, ": ", added.key, ": given twice");
    }
  } else if (const toml::array* array = source.as_array()) {
    node.kind = Node::Kind::array;
    for (const toml::node& item : *array) node.children.push_back(convert(item, key, depth + 1, path));
  } else if (const auto* string = source.as_string()) {
    node.text = string->get();
  } else if (const auto* integer = source.as_integer()) {
    node.text = concat(integer->get());
  } else if (const auto* real = source.as_floating_point()) {
    node.text = concat(real->get());
  } else if (const auto* boolean = source.as_boolean()) {
    node.text = boolean->get() ? "true" : "false";
  } else {
    fail(KREG_INVALID, path, ":", node.line, ": ", key, ": no key takes a date or a time");
  }
  return node;
}

}  // namespace

Node parse_toml(std::string_view text, const std::string& path) {
  check_dotted_keys(text, path);
  try {
    return convert(toml::parse(text), {}, 0, path);
  } catch (const toml::parse_error& error) {
    const toml::source_position at = error.source().begin;
    fail(KREG_INVALID, path, ":", at.line, ":", at.column, ": ", error.description());
  }
}

}  // namespace kreg::core
