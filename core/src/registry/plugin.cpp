#include "src/registry/plugin.hpp"

#include "cuda/driver.hpp"
#include "src/registry/library.hpp"
#include "src/support/fork.hpp"
#include "src/support/sized_struct.hpp"
#include "src/text/device_model.hpp"

namespace kreg::core {
namespace {

thread_local std::array<char, 1024> reason;

void set_error(const char* message) {
  const size_t length = message != nullptr ? strnlen(message, reason.size() - 1) : 0;
  std::copy_n(message, length, reason.begin());
  reason[length] = '\0';
}

constexpr kreg_host host{.struct_size = sizeof(kreg_host), .set_error = set_error, .cuda_symbol = cuda::driver_symbol};

template <class Struct>
Struct read_plugin_struct(const Struct& given, const char* name, const std::string& library) {
  if (!is_struct_size(given.struct_size)) fail_struct_size(given.struct_size, concat(library, ": ", name));
  return shared_fields(given);
}

void check_kernel_table(decltype(kreg_compute_interface::kernel_at) kernel_at, const std::string& library) {
  if (kernel_at == nullptr) return;
  for (size_t i = 0; const kreg_kernel_info* kernel = kernel_at(i); ++i) {
    if (read_plugin_struct(*kernel, "kreg_kernel_info", library).name == nullptr) {
      fail(KREG_INVALID, library, ": kernel ", i, " of its table has no name");
    }
  }
}

kreg_communicator_interface read_communicator(const kreg_plugin& plugin, const std::string& library) {
  if (plugin.communicator == nullptr) return {};
  const kreg_communicator_interface given =
      read_plugin_struct(*plugin.communicator, "kreg_communicator_interface", library);
  const auto all_set = [](auto... functions) { return ((functions != nullptr) && ...); };
  if (!all_set(given.kernel_at, given.offer, given.make_id, given.join, given.leave, given.status, given.abort,
               given.register_buffer, given.deregister_buffer, given.submit)) {
    fail(KREG_INVALID, library, ": lacks a function of kreg_communicator_interface");
  }
  check_kernel_table(given.kernel_at, library);
  return given;
}

Provider load(const Manifest& manifest) {
  const ForkDelay until_loaded;
  const std::string library = manifest.library.string();
  const kreg_plugin* entry = load_library(manifest.library)(&host);
  if (entry == nullptr) fail(KREG_INVALID, library, ": kreg_plugin_entry returned null");
  const kreg_plugin plugin = read_plugin_struct(*entry, "kreg_plugin", library);
  if (plugin.abi != KREG_PLUGIN_ABI) {
    fail(KREG_INVALID, library, ": has ABI version ", plugin.abi, ", but this core has ", KREG_PLUGIN_ABI);
  }
  if (plugin.name == nullptr || lower_case(plugin.name) != manifest.name) {
    fail(KREG_INVALID, library, ": is the plugin ", plugin.name != nullptr ? plugin.name : "without a name", ", not ",
         manifest.name);
  }
  const kreg_compute_interface compute = plugin.compute != nullptr
                                             ? read_plugin_struct(*plugin.compute, "kreg_compute_interface", library)
                                             : kreg_compute_interface{};
  const bool computes = compute.kernel_at != nullptr && compute.offer != nullptr && compute.plan != nullptr &&
                        compute.run != nullptr && compute.destroy != nullptr;
  const bool only_communicates = plugin.compute == nullptr && plugin.communicator != nullptr;
  if (plugin.keys == nullptr || !(computes || only_communicates)) {
    fail(KREG_INVALID, library, ": lacks its keys, or a function of kreg_compute_interface");
  }
  if (compute.cost_names != nullptr && (compute.cost_values == nullptr || compute.use_costs == nullptr)) {
    fail(KREG_INVALID, library, ": has cost_names, but lacks cost_values or use_costs");
  }
  check_kernel_table(compute.kernel_at, library);
  return {plugin.name, compute, read_communicator(plugin, library), Vocabulary(plugin.keys)};
}

// Names are looked up here, once, so that planning only passes on a pointer.
auto calibrated_costs(const kreg_compute_interface& compute, const Calibration& calibration) {
  std::vector<std::pair<const kreg_device*, std::vector<double>>> models;
  for (const Calibration::Entry& entry : calibration.entries()) {
    if (!entry.is_of_this_release()) continue;
    std::vector<double> values;
    for (const std::string_view name : cost_names_of(compute)) {
      values.push_back(entry.value_of(name, compute.cost_values[values.size()]));
    }
    if (!values.empty()) models.emplace_back(&entry.device, std::move(values));
  }
  return models;
}

}  // namespace

std::vector<std::string_view> cost_names_of(const kreg_compute_interface& compute) {
  return split_words(compute.cost_names != nullptr ? compute.cost_names : "");
}

Plugin::Plugin(const std::filesystem::path& manifest_path) : manifest_path_(manifest_path.string()) {
  try {
    manifest_ = read_manifest(manifest_path);
    listed_ = true;
  } catch (const Failure& failure) {
    manifest_.name = manifest_path.stem().string();
    skip(failure.what());
  }
}

Plugin::Plugin(const std::string& name, std::string where, std::string why_skipped) : manifest_path_(std::move(where)) {
  manifest_.name = name;
  skip(std::move(why_skipped));
}

void Plugin::configure(const Config& config, const Calibration& calibration) {
  calibration_ = &calibration;
  const Config::Mention* place = find_mention(config.order, manifest_.name);
  rank_ = place != nullptr ? place - config.order.data() : config.order.size() + (manifest_.last_resort ? 1 : 0);
  if (find_mention(config.enable, manifest_.name) != nullptr) manifest_.on_request = 0;
  if (const Config::Mention* ban = find_mention(config.disable, manifest_.name); ban != nullptr && listed_) {
    listed_ = false;
    skip(concat("disabled in ", ban->where));
  }
}

void Plugin::shadow_by(const Plugin& first) {
  listed_ = false;
  skip(concat(manifest_path_, " is hidden by ", first.manifest_path_, ", which was found first"));
}

const Provider* Plugin::provider() const {
  if (!listed_) return nullptr;
  std::call_once(loaded_, [this] {
    try {
      Provider loaded = load(manifest_);
      costs_ = calibrated_costs(loaded.compute, *calibration_);
      provider_ = std::move(loaded);
      if (logging()) log_line(concat("loaded ", manifest_.name, " from ", manifest_.library.string()));
    } catch (const Failure& failure) {
      skip(failure.what());
    }
  });
  return provider_ ? &*provider_ : nullptr;
}

const double* Plugin::costs_on(const kreg_device& device) const {
  for (const auto& [model, values] : costs_) {
    if (is_same_model(*model, device)) return values.data();
  }
  return nullptr;
}

void Plugin::skip(std::string why) const {
  skipped_ = std::move(why);
  if (logging()) log_line(concat("skipped ", manifest_.name, ": ", skipped_));
}

std::string_view plugin_error() { return reason[0] != '\0' ? reason.data() : "gave no reason"; }
void clear_plugin_error() { reason[0] = '\0'; }

}  // namespace kreg::core
