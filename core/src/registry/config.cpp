#include "src/registry/config.hpp"

#include <algorithm>

#include "src/text/document.hpp"

namespace kreg::core {
namespace {

constexpr int config_version = 1;

const std::string& path_in(const Document& document, const Node& node) {
  if (document.text(node).empty()) document.refuse(node, "is empty");
  return node.text;
}

// `excluded` holds the plugins that the list may not name.
std::vector<Config::Mention> read_plugins(const Document& document, std::string_view key,
                                          const std::vector<Config::Mention>& excluded = {}) {
  std::vector<Config::Mention> list;
  for (const Node& item : document.items(key)) {
    const std::string name = document.name(item);
    if (find_mention(list, name) != nullptr) document.refuse(item, "names ", name, " twice");
    if (find_mention(excluded, name) != nullptr) document.refuse(item, "names ", name, ", which is disabled");
    list.push_back({name, document.where(item)});
  }
  return list;
}

}  // namespace

Config read_config(const std::filesystem::path& path) {
  const Document document(path, config_version, {"paths", "enable", "disable", "order", "tuning", "costs"});
  const std::filesystem::path folder = path.parent_path();
  Config config;
  for (const Node& item : document.items("paths")) config.folders.push_back(folder / path_in(document, item));
  config.disable = read_plugins(document, "disable");
  config.enable = read_plugins(document, "enable", config.disable);
  config.order = read_plugins(document, "order");
  if (const Node* tuning = document.root().find("tuning")) config.tuning = folder / path_in(document, *tuning);
  if (const Node* costs = document.root().find("costs")) config.costs = folder / path_in(document, *costs);
  return config;
}

const Config::Mention* find_mention(const std::vector<Config::Mention>& list, std::string_view plugin) {
  const auto found =
      std::find_if(list.begin(), list.end(), [&](const Config::Mention& mention) { return mention.plugin == plugin; });
  return found != list.end() ? &*found : nullptr;
}

}  // namespace kreg::core
