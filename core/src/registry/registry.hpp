#pragma once

#include <deque>

#include "src/registry/plugin.hpp"

namespace kreg::core {

// The plugins found along the search path.
class Registry {
 public:
  explicit Registry(std::span<const char* const> host_folders);

  [[nodiscard]] const std::vector<std::string>& folders() const { return folders_; }
  // In the order found, skipped ones included.
  [[nodiscard]] const std::deque<Plugin>& plugins() const { return plugins_; }

 private:
  void search(const std::filesystem::path& folder);
  void add(const std::filesystem::path& manifest_path);

  std::vector<std::string> folders_;
  std::deque<Plugin> plugins_;
};

}  // namespace kreg::core
