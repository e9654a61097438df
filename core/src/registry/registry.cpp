#include "src/registry/registry.hpp"

#include <dirent.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <memory>

#include "src/registry/library.hpp"
#include "src/support/sized_struct.hpp"

namespace kreg::core {

namespace fs = std::filesystem;

namespace {

constexpr const char* config_name = "kreg.toml";

// Empty for none.
fs::path file_named_by(const char* option, const char* variable) {
  if (option == nullptr) option = secure_getenv(variable);
  return option != nullptr ? option : "";
}

struct FolderCloser {
  void operator()(DIR* folder) const { closedir(folder); }
};

// Not with fs::directory_iterator, which in libstdc++ ends the process if an allocation fails.
std::vector<fs::path> manifests_in(const fs::path& folder, std::error_code& error) {
  std::vector<fs::path> manifests;
  const std::unique_ptr<DIR, FolderCloser> listing(opendir(folder.c_str()));
  if (!listing) {
    error.assign(errno, std::generic_category());
    return manifests;
  }
  while (const dirent* entry = readdir(listing.get())) {
    const std::string_view name = entry->d_name;
    if (!name.ends_with(".toml") || name.starts_with('.') || name == config_name) continue;
    std::error_code unreadable;
    if (fs::is_regular_file(folder / name, unreadable)) manifests.push_back(folder / name);
  }
  return manifests;
}

}  // namespace

Registry::Registry(const kreg_registry_options& options) : untrimmed_(options.untrimmed != 0) {
  const fs::path config_path = file_named_by(options.config, "KREG_CONFIG");
  const Config config = config_path.empty() ? Config() : read_config(config_path);

  for (const char* folder : strings_of(options.paths, options.path_count, "paths")) {
    search(&required(folder, "a path of the options"));
  }
  for (const fs::path& folder : config.folders) search(folder);
  if (const char* variable = secure_getenv("KREG_PATH")) {
    for (const std::string_view folder : split(variable, ':')) search(folder);
  }
  if (const fs::path own = core_folder(); !own.empty()) search(own / "kreg");
  apply(config);

  if (const fs::path path = options.tuning != nullptr ? options.tuning : config.tuning; !path.empty()) {
    tuning_ = Tuning(path);
  }
  if (const fs::path path = options.costs != nullptr ? options.costs : config.costs; !path.empty()) {
    calibration_ = Calibration(path);
  }
  if (const fs::path path = file_named_by(options.record, "KREG_RECORD"); !path.empty()) {
    recorder_ = std::make_shared<Recorder>(fs::absolute(path).string());
  }
}

void Registry::search(const fs::path& folder) {
  if (folder.empty()) return;  // unlike in PATH, not the working directory
  // Libraries load later, perhaps from another working directory.
  std::error_code error;
  fs::path absolute = fs::canonical(folder, error);
  if (error) absolute = fs::absolute(folder, error);
  if (error || std::count(folders_.begin(), folders_.end(), absolute.string()) != 0) return;
  folders_.push_back(absolute.string());

  std::vector<fs::path> manifests = manifests_in(absolute, error);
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

// One config may serve trees with different plugins, so a name that is not found is no error, but shows as skipped.
void Registry::add_absent(const std::vector<Config::Mention>& mentions) {
  for (const auto& [name, where] : mentions) {
    std::vector<std::string_view> found;
    for (const Plugin& plugin : plugins_) found.emplace_back(plugin.manifest().name);
    if (std::count(found.begin(), found.end(), name) != 0) continue;
    plugins_.emplace_back(name, where, concat("named in ", where, ", but not found", suggestion(name, found)));
  }
}

void Registry::apply(const Config& config) {
  for (const auto* mentions : {&config.enable, &config.disable, &config.order}) add_absent(*mentions);
  for (Plugin& plugin : plugins_) {
    plugin.configure(config, calibration_);
    ranked_.push_back(&plugin);
  }
  std::stable_sort(ranked_.begin(), ranked_.end(),
                   [](const Plugin* left, const Plugin* right) { return left->rank() < right->rank(); });
}

}  // namespace kreg::core
