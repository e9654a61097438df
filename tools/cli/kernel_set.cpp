#include "cli/kernel_set.hpp"

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <limits>

#include "harness/words.hpp"
#include "src/support/locked_file.hpp"
#include "src/text/document.hpp"

namespace kreg::cli {
namespace {

constexpr int kernel_set_version = 1;
constexpr size_t max_file_bytes = core::Document::max_bytes;

std::string value_text(const std::string& key, const std::string& value) {
  const bool is_number = key != "kernel" && key != "plugin" && value.find_first_of("-0123456789") == 0;
  if (!is_number) return value == "true" || value == "false" ? value : in_quotes(value);
  std::string list;
  for (const std::string& item : harness::split(value, ',')) list += (list.empty() ? "" : ", ") + item;
  return list == value ? value : "[" + list + "]";
}

std::string problem_line(const Item& item) {
  std::string line = "  { name = " + in_quotes(item.name);
  if (item.count != 1) line += ", count = " + std::to_string(item.count);
  for (const std::string& word : harness::split(item.words, ' ')) {
    const std::string key = word.substr(0, word.find('='));
    line += ", " + key + " = " + value_text(key, word.substr(key.size() + 1));
  }
  return line + " },\n";
}

std::string kernel_lines(const KernelSet::Kernels& kernels) {
  std::string lines;
  for (const std::string& name : kernels.chosen) {
    if (!kernels.any_shape.contains(name)) lines += "  " + in_quotes(name) + ",\n";
  }
  for (const std::string& name : kernels.any_shape) lines += "  " + in_quotes(name) + ",  # any shape\n";
  return lines;
}

bool holds_something_else(const std::string& path) {
  std::error_code error;
  if (!std::filesystem::is_regular_file(path, error) || std::filesystem::is_empty(path, error)) return false;
  std::ifstream file(path);
  for (std::string word; file >> word;) {
    const std::string key = word.substr(0, word.find_first_of(".="));
    if (key == "kernels" || key == "[kernels]") return false;
    file.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return true;
}

// A set is often its own input, so a file is replaced only once the new text is safe. A pipe cannot be replaced.
void write_whole(const std::string& path, const std::string& text) try {
  if (std::error_code absent; !std::filesystem::is_other(path, absent)) return core::LockedFile(path).replace(text);
  if (!(std::ofstream(path) << text << std::flush)) throw Error(KREG_INVALID, path + ": " + std::strerror(errno));
} catch (const core::Failure& failure) {
  throw Error(failure.status(), failure.what());
}

}  // namespace

std::set<int> archs_of_kernel_set(const std::string& path) try {
  if (std::error_code absent; !std::filesystem::is_regular_file(path, absent)) return {};
  const core::Document document(path, kernel_set_version, {"kernels", "problem", "defaults"});
  const core::Node* kernels = document.root().find("kernels");
  if (kernels == nullptr || kernels->kind != core::Node::Kind::table) return {};
  std::set<int> archs;
  for (const core::Node& list : kernels->children) {
    const auto arch = list.key.starts_with("sm_") ? core::parse_number<int>(list.key.substr(3)) : std::nullopt;
    if (!arch) document.refuse(list, "must be an architecture such as sm_90");
    archs.insert(*arch);
  }
  return archs;
} catch (const core::Failure& failure) {
  throw Error(failure.status(), failure.what());
}

void write_kernel_set(const std::string& path, const KernelSet& set, const std::vector<Item>& items) {
  if (holds_something_else(path)) throw Error(KREG_INVALID, path + ": is not a kernel set, and is left as it is");
  std::string text =
      format("# Written by kreg trim: kernels for -Dkernel_set, and the problems that they serve.\nversion = %d\n",
             kernel_set_version);
  for (const auto& [arch, kernels] : set.by_arch) {
    text += format("\nkernels.sm_%d = [\n", arch) + kernel_lines(kernels) + "]\n";
  }
  text += "\nproblem = [\n";
  for (const Item& item : items) text += problem_line(item);
  text += "]\n";
  if (text.size() > max_file_bytes) {
    throw Error(KREG_INVALID, format("%s: would be larger than the limit of %zu MiB; trim for fewer problems",
                                     path.c_str(), max_file_bytes >> 20));
  }
  write_whole(path, text);
}

}  // namespace kreg::cli
