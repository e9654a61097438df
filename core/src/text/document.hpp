// A TOML file as a plain tree, with the rules that all of kreg's formats share.
#pragma once

#include <filesystem>

#include "src/support/error.hpp"

namespace kreg::core {

struct Node {
  enum class Kind : uint8_t { scalar, array, table };

  Kind kind = Kind::scalar;
  std::string key;   // in lower case; an array's items carry the array's
  std::string text;  // of a scalar, whatever its TOML type
  std::vector<Node> children;
  uint32_t line = 1;
  uint32_t last_line = 1;

  [[nodiscard]] const Node* find(std::string_view child_key) const;
};

// One value stands for a list of one.
inline std::span<const Node> items_of(const Node& node) {
  return node.kind == Node::Kind::array ? std::span(node.children) : std::span(&node, 1);
}

class Document {
 public:
  static constexpr size_t max_bytes = size_t{4} << 20;
  static constexpr int max_depth = 8;

  // Refuses a file over the limits, of a version after `newest_version`, or with a top-level key not in `keys`.
  Document(const std::filesystem::path& path, int newest_version, std::vector<std::string_view> keys);
  // The same for a text that is at hand.
  Document(std::string path, std::string source, int newest_version, std::vector<std::string_view> keys);

  [[nodiscard]] const std::string& source() const { return source_; }
  [[nodiscard]] const Node& root() const { return root_; }
  [[nodiscard]] const Node& required(std::string_view key) const { return required(root_, key); }
  [[nodiscard]] const Node& required(const Node& table, std::string_view key) const;
  // Of a top-level list; none if it is absent.
  [[nodiscard]] std::span<const Node> items(std::string_view key) const;
  // Refuses a node that is not a table, or has another key.
  void allow_only(const Node& table, const std::vector<std::string_view>& keys) const;

  // These refuse a node of another kind.
  [[nodiscard]] const std::string& text(const Node& node) const;
  // In lower case. Where unknown names are passed over, a list written as one string must not be.
  [[nodiscard]] std::string name(const Node& node) const;
  [[nodiscard]] int64_t integer(const Node& node) const;
  [[nodiscard]] bool boolean(const Node& node) const;
  [[nodiscard]] kreg_device_kind device_kind(const Node& node) const;

  // "path:line"
  [[nodiscard]] std::string where(const Node& node) const { return concat(path_, ":", node.line); }

  template <class... Parts>
  [[noreturn]] void refuse(const Node& node, const Parts&... why) const {
    fail(KREG_INVALID, where(node), ": ", node.key, ": ", why...);
  }

 private:
  std::string path_;
  std::string source_;
  Node root_;
};

// Refuses a file over the limit, or in UTF-16.
std::string read_file(const std::string& path);

// Kept apart from the rest, as the one user of toml++.
Node parse_toml(std::string_view text, const std::string& path);
// Each from its # to the end of its line.
std::vector<std::string_view> comments_in_toml(std::string_view text);
// Quoted and escaped. The text must be UTF-8.
std::string toml_string(std::string_view text);

}  // namespace kreg::core
