// A host's kreg.toml.
#pragma once

#include <filesystem>
#include <vector>

namespace kreg::core {

struct Config {
  struct Mention {
    std::string plugin;
    std::string where;  // "path:line"
  };

  std::vector<std::filesystem::path> folders;
  std::vector<Mention> enable, disable, order;
  std::filesystem::path tuning, costs;
};

Config read_config(const std::filesystem::path& path);

// Null if the list does not name the plugin.
const Config::Mention* find_mention(const std::vector<Config::Mention>& list, std::string_view plugin);

}  // namespace kreg::core
