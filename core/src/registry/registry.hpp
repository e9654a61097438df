#pragma once

#include <deque>
#include <memory>

#include "src/registry/config.hpp"
#include "src/registry/plugin.hpp"
#include "src/registry/recorder.hpp"
#include "src/registry/tuning.hpp"

namespace kreg::core {

// The plugins found along the search path, and what the host's options and config say of choosing among them.
class Registry {
 public:
  explicit Registry(const kreg_registry_options& options);

  [[nodiscard]] const std::vector<std::string>& folders() const { return folders_; }
  // In the order found, skipped ones included.
  [[nodiscard]] const std::deque<Plugin>& plugins() const { return plugins_; }
  // The same, by Plugin::rank.
  [[nodiscard]] const std::vector<const Plugin*>& ranked_plugins() const { return ranked_; }
  [[nodiscard]] const Tuning& tuning() const { return tuning_; }
  [[nodiscard]] const Calibration& calibration() const { return calibration_; }
  [[nodiscard]] bool is_untrimmed() const { return untrimmed_; }

  // Null unless the host records.
  [[nodiscard]] const std::shared_ptr<Recorder>& recorder() const { return recorder_; }
  void record(const kreg_problem& problem) const {
    if (recorder_) recorder_->add(problem);
  }

 private:
  void search(const std::filesystem::path& folder);
  void add(const std::filesystem::path& manifest_path);
  void add_absent(const std::vector<Config::Mention>& mentions);
  void apply(const Config& config);

  std::vector<std::string> folders_;
  std::deque<Plugin> plugins_;
  std::vector<const Plugin*> ranked_;
  Tuning tuning_;
  Calibration calibration_;
  std::shared_ptr<Recorder> recorder_;
  bool untrimmed_;
};

}  // namespace kreg::core
