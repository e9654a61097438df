#include "src/registry/calibration.hpp"

#include <algorithm>

#include "src/support/locked_file.hpp"
#include "src/text/comments.hpp"
#include "src/text/device_model.hpp"

namespace kreg::core {
namespace {

using Entry = Calibration::Entry;

constexpr int costs_version = 1;
constexpr double least_cost = 1e-9, most_cost = 1e9;  // so that no estimate overflows

Document read_document(const std::string& path, std::string text) {
  return {path, std::move(text), costs_version, {"device"}};
}

auto find_rival(std::vector<Entry>& entries, const Entry& entry) {
  return std::ranges::find_if(entries, [&](const Entry& other) {
    return other.release == entry.release && is_same_model(other.device, entry.device);
  });
}

// TOML reads wgmma.start as a key in a table, and "wgmma.start" as one key.
void read_costs(const Document& document, const Node& table, const std::string& prefix, Entry& entry) {
  for (const Node& node : table.children) {
    if (node.kind == Node::Kind::table) {
      read_costs(document, node, concat(prefix, node.key, "."), entry);
      continue;
    }
    const double value = parse_number<double>(document.text(node)).value_or(0);
    if (!(value >= least_cost && value <= most_cost)) {
      document.refuse(node, "expected a number from 1e-9 to 1e9, not \"", node.text, "\"");
    }
    if (!entry.costs.emplace(prefix + node.key, value).second) document.refuse(node, "given twice");
  }
}

Entry read_entry(const Document& document, const Node& table) {
  Entry entry{
      read_model(document, table, {"release", "costs"}), document.name(document.required(table, "release")), {}};
  const Node& costs = document.required(table, "costs");
  if (costs.kind != Node::Kind::table) document.refuse(costs, "expected a table of names and numbers");
  read_costs(document, costs, "", entry);
  return entry;
}

}  // namespace

double Entry::value_of(std::string_view name, double built_in) const {
  const auto found = costs.find(name);
  return found != costs.end() ? found->second : built_in;
}

Calibration::Calibration(const std::filesystem::path& path) : Calibration(read_document(path, read_file(path))) {
  path_ = path;
}

Calibration::Calibration(const Document& document) {
  for (const Node& table : document.items("device")) {
    Entry entry = read_entry(document, table);
    if (find_rival(entries_, entry) != entries_.end()) {
      document.refuse(table, "states ", &entry.device.name[0], " a second time for kreg ", entry.release);
    }
    entries_.push_back(std::move(entry));
  }
}

std::string Calibration::text() const {
  std::string text = concat(
      "# Written by kreg calibrate: the costs that were fitted to each device.\nversion = ", costs_version, "\n");
  for (const Entry& entry : entries_) {
    text += concat("\n[[device]]\n", model_lines(entry.device), "release = ", toml_string(entry.release),
                   "\n\n[device.costs]\n");
    for (const auto& [name, value] : entry.costs) text += concat(toml_string(name), " = ", value, "\n");
  }
  return text;
}

void Calibration::store(const std::string& path, const Entry* entry) {
  constexpr CommentRules rules{[](const Node& table, size_t /*index*/) {
                                 return std::vector{concat(identity_of_model(table), " ", table.find("release")->text)};
                               },
                               [](std::string_view comment) { return comment; }};
  const LockedFile file(path);
  const Document old = read_document(path, read_file(path));
  Calibration calibration(old);
  if (entry != nullptr) {
    std::vector<Entry>& entries = calibration.entries_;
    const auto rival = find_rival(entries, *entry);
    (rival != entries.end() ? *rival : entries.emplace_back()) = *entry;
  }
  const std::string text = with_comments_of(old, calibration.text(), rules);
  if (text.size() > Document::max_bytes) {
    fail(KREG_INVALID, path, ": would grow past the limit of ", Document::max_bytes >> 20, " MiB");
  }
  static_cast<void>(Calibration(read_document("the costs would not read back", text)));
  file.replace(text);
}

}  // namespace kreg::core
