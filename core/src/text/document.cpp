#include "src/text/document.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>

namespace kreg::core {
namespace {

struct FileCloser {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

[[noreturn]] void fail_to_read(const std::string& path) {
  fail(KREG_INVALID, path, ": ", std::generic_category().message(errno));
}

// Of a file that is being added to, only the bytes that it had at first make a whole. A pipe states no size.
size_t bytes_to_read(std::FILE* file) {
  struct stat status {};
  return fstat(fileno(file), &status) == 0 && S_ISREG(status.st_mode) && status.st_size > 0 ? status.st_size : SIZE_MAX;
}

}  // namespace

std::string read_file(const std::string& path) {
  const std::unique_ptr<std::FILE, FileCloser> file(std::fopen(path.c_str(), "rbe"));
  if (!file) fail_to_read(path);
  const size_t bytes = bytes_to_read(file.get());
  std::string text;
  std::array<char, 4096> chunk{};
  while (const size_t count = std::fread(chunk.data(), 1, std::min(chunk.size(), bytes - text.size()), file.get())) {
    text.append(chunk.data(), count);
    if (text.size() > Document::max_bytes) {
      fail(KREG_INVALID, path, ": larger than the limit of ", Document::max_bytes >> 20, " MiB");
    }
  }
  if (std::ferror(file.get()) != 0) fail_to_read(path);
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    fail(KREG_INVALID, path, ": is UTF-16; save it as UTF-8");
  }
  return text;
}

const Node* Node::find(std::string_view child_key) const {
  const auto found =
      std::find_if(children.begin(), children.end(), [&](const Node& child) { return child.key == child_key; });
  return found != children.end() ? &*found : nullptr;
}

Document::Document(const std::filesystem::path& path, int newest_version, std::vector<std::string_view> keys)
    : Document(path.string(), read_file(path.string()), newest_version, std::move(keys)) {}

Document::Document(std::string path, std::string source, int newest_version, std::vector<std::string_view> keys)
    : path_(std::move(path)), source_(std::move(source)), root_(parse_toml(source_, path_)) {
  if (const Node* version = root_.find("version")) {
    const int64_t number = integer(*version);
    if (number < 1) refuse(*version, "must be at least 1");
    if (number > newest_version) {
      refuse(*version, number, " is newer than kreg ", kreg_version(), " reads, which is ", newest_version);
    }
  }
  keys.emplace_back("version");
  allow_only(root_, keys);
}

void Document::allow_only(const Node& table, const std::vector<std::string_view>& keys) const {
  if (table.kind != Node::Kind::table) refuse(table, "expected a table of keys");
  for (const Node& node : table.children) {
    if (std::count(keys.begin(), keys.end(), node.key) != 0) continue;
    const std::string near = suggestion(node.key, keys);
    const char* place = &table == &root_ ? "the top level" : "this table";
    refuse(node, "unknown key", near.empty() ? concat("; ", place, " takes ", join(keys, ", ")) : near);
  }
}

const Node& Document::required(const Node& table, std::string_view key) const {
  const Node* node = table.find(key);
  if (node == nullptr) fail(KREG_INVALID, where(table), ": ", key, ": must be given");
  return *node;
}

std::span<const Node> Document::items(std::string_view key) const {
  const Node* list = root_.find(key);
  return list != nullptr ? items_of(*list) : std::span<const Node>();
}

const std::string& Document::text(const Node& node) const {
  if (node.kind != Node::Kind::scalar) {
    refuse(node, "expected one value, not a ", node.kind == Node::Kind::array ? "list" : "table");
  }
  return node.text;
}

std::string Document::name(const Node& node) const {
  if (text(node).empty() || node.text.find_first_of(concat(blanks, ",")) != std::string::npos) {
    refuse(node, "expected one name, not \"", node.text, "\"");
  }
  return lower_case(node.text);
}

int64_t Document::integer(const Node& node) const {
  const std::optional<int64_t> number = parse_number<int64_t>(text(node));
  if (!number) refuse(node, "expected a whole number, not \"", node.text, "\"");
  return *number;
}

bool Document::boolean(const Node& node) const {
  const std::string word = lower_case(text(node));
  if (word != "true" && word != "false") refuse(node, "expected true or false, not \"", node.text, "\"");
  return word == "true";
}

kreg_device_kind Document::device_kind(const Node& node) const {
  const std::string word = lower_case(text(node));
  if (word != "cpu" && word != "cuda") refuse(node, "expected cpu or cuda, not \"", node.text, "\"");
  return word == "cpu" ? KREG_DEVICE_CPU : KREG_DEVICE_CUDA;
}

}  // namespace kreg::core
