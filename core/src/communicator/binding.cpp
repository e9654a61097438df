#include "src/communicator/binding.hpp"

namespace kreg::core {
namespace {

// Empty if the plugin can serve.
std::string objection_to(const Plugin& plugin, const kreg_device& device, bool named) {
  const Manifest& manifest = plugin.manifest();
  if (!plugin.is_listed()) return "skipped: " + plugin.why_skipped();
  if ((manifest.ops & collectives) == 0) return "serves no collective";
  if (!contains(manifest.devices, device.kind)) return "does not run on this kind of device";
  if (contains(manifest.on_request, device.kind) && !named) return "serves only when named or enabled";
  if (!manifest.has_code_for(device)) return manifest.why_no_code(device);
  if (plugin.provider() == nullptr) return "skipped: " + plugin.why_skipped();
  return plugin.provider()->communicator.join == nullptr ? "provides no communicator" : "";
}

}  // namespace

const Provider& bind_provider(const Registry& registry, const kreg_device& device, std::string_view name) {
  if (device.ordinal < 0) fail(KREG_NO_DEVICE, "sm_", device.arch, " is a description, on which no rank can run");
  std::string reasons;
  for (const Plugin* ranked : registry.ranked_plugins()) {
    const Plugin& plugin = *ranked;
    if (!name.empty() && lower_case(name) != plugin.manifest().name) continue;
    const std::string objection = objection_to(plugin, device, !name.empty());
    if (objection.empty()) return *plugin.provider();
    reasons += concat("\n  ", plugin.manifest().name, ": ", objection);
  }
  if (reasons.empty()) {
    reasons = concat("\n  no plugin ", name.empty() ? "" : concat("named ", name, " "), "was found in ",
                     join(registry.folders(), ", "));
  }
  fail(KREG_UNSUPPORTED, "no plugin provides a communicator on ",
       device.kind == KREG_DEVICE_CPU ? "the CPU" : concat("sm_", device.arch), reasons);
}

}  // namespace kreg::core
