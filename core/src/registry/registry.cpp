#include "src/registry/registry.hpp"

#include <algorithm>
#include <cstdlib>

#include "src/registry/library.hpp"
#include "src/support/sized_struct.hpp"

namespace kreg::core {

namespace fs = std::filesystem;

Registry::Registry(std::span<const char* const> host_folders) {
  for (const char* folder : host_folders) search(&required(folder, "a path of the options"));
  if (const char* variable = secure_getenv("KREG_PATH")) {
    for (const std::string_view folder : split(variable, ':')) search(folder);
  }
  if (const fs::path own = core_folder(); !own.empty()) search(own / "kreg");
}

void Registry::search(const fs::path& folder) {
  if (folder.empty()) return;  // unlike in PATH, not the working directory
  // Libraries load later, perhaps from another working directory.
  std::error_code error;
  fs::path absolute = fs::canonical(folder, error);
  if (error) absolute = fs::absolute(folder, error);
  if (error || std::count(folders_.begin(), folders_.end(), absolute.string()) != 0) return;
  folders_.push_back(absolute.string());

  std::vector<fs::path> manifests;
  for (fs::directory_iterator entry(absolute, error), end; !error && entry != end; entry.increment(error)) {
    const fs::path& path = entry->path();
    const bool hidden = path.filename().string().starts_with('.');
    std::error_code unreadable;
    if (path.extension() == ".toml" && !hidden && entry->is_regular_file(unreadable)) manifests.push_back(path);
  }
  if (logging()) {
    log_line(
        concat("searched ", folders_.back(), ": ", error ? error.message() : concat(manifests.size(), " manifests")));
  }
  std::sort(manifests.begin(), manifests.end());
  for (const fs::path& manifest : manifests) add(manifest);
}

void Registry::add(const fs::path& manifest_path) {
  Plugin& added = plugins_.emplace_back(manifest_path);
  if (!added.is_listed()) return;
  const Plugin& first = *std::find_if(plugins_.begin(), plugins_.end(), [&](const Plugin& plugin) {
    return plugin.is_listed() && plugin.manifest().name == added.manifest().name;
  });
  if (&first != &added) added.shadow_by(first);
}

}  // namespace kreg::core
