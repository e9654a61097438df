#pragma once

#include <kreg/communicator_plugin.h>

#include <mutex>

#include "src/registry/calibration.hpp"
#include "src/registry/config.hpp"
#include "src/registry/manifest.hpp"
#include "src/registry/vocabulary.hpp"

namespace kreg::core {

// What a plugin's library yields. The pointers stay valid for the life of the process.
struct Provider {
  const char* name;
  // One of the two may be all nulls.
  kreg_compute_interface compute;
  kreg_communicator_interface communicator;
  Vocabulary vocabulary;
};

// A manifest that was found, and its library once something needs it.
class Plugin {
 public:
  // A broken manifest gives a plugin that is named after its file, and skipped.
  explicit Plugin(const std::filesystem::path& manifest_path);
  // One that was asked for at `where`, and has no manifest.
  Plugin(const std::string& name, std::string where, std::string why_skipped);

  [[nodiscard]] const Manifest& manifest() const { return manifest_; }
  [[nodiscard]] const std::string& manifest_path() const { return manifest_path_; }
  // Whether its manifest was sound, the first of its name, and not disabled.
  [[nodiscard]] bool is_listed() const { return listed_; }
  void shadow_by(const Plugin& first);
  // The calibration outlives the plugin, and is first read when that loads.
  void configure(const Config& config, const Calibration& calibration);
  // A lower one wins whatever the estimates: those that the config orders, then the rest, then the last resorts.
  [[nodiscard]] size_t rank() const { return rank_; }

  // Loads on the first call. Null if the plugin is skipped, and then why_skipped() says why.
  [[nodiscard]] const Provider* provider() const;
  [[nodiscard]] const std::string& why_skipped() const { return skipped_; }
  // Of a plugin that has loaded: the values of its costs on the device, or null for its own.
  [[nodiscard]] const double* costs_on(const kreg_device& device) const;

 private:
  void skip(std::string why) const;

  std::string manifest_path_;
  Manifest manifest_;
  bool listed_ = false;
  size_t rank_ = 0;
  const Calibration* calibration_ = nullptr;
  mutable std::once_flag loaded_;
  mutable std::optional<Provider> provider_;
  mutable std::string skipped_;
  mutable std::vector<std::pair<const kreg_device*, std::vector<double>>> costs_;  // for each calibrated model
};

// While it lives, this thread's calls of the plugin go by these values of its costs. Null leaves it its own.
class CostScope {
 public:
  CostScope(const kreg_compute_interface& compute, const double* values)
      : compute_(values != nullptr ? &compute : nullptr) {
    if (compute_ != nullptr) compute_->use_costs(values);
  }
  CostScope(const CostScope&) = delete;
  CostScope& operator=(const CostScope&) = delete;
  ~CostScope() {
    if (compute_ != nullptr) compute_->use_costs(compute_->cost_values);
  }

 private:
  const kreg_compute_interface* compute_;
};

// None for a plugin that has no costs.
std::vector<std::string_view> cost_names_of(const kreg_compute_interface& compute);

// What a plugin last passed to set_error on this thread. Declining is routine, so it is kept apart from
// kreg_last_error. Clear it before a call whose failure will be reported.
std::string_view plugin_error();
void clear_plugin_error();

}  // namespace kreg::core
