#include "src/registry/manifest.hpp"

#include <kreg/plugin.h>

#include <algorithm>

#include "src/text/document.hpp"

namespace kreg::core {
namespace {

constexpr int manifest_version = 1;

// Binary compatibility does not extend to Tegra: these GPUs take only their own machine code, which no other GPU takes.
bool is_tegra(int arch) { return arch == 87 || arch == 88 || arch == 101 || arch == 110; }

// A newer plugin may serve operations that this release lacks.
ValueSet read_ops(const Document& document, const Node& list) {
  ValueSet ops = 0;
  for (const Node& item : items_of(list)) {
    if (const auto op = find_value(*find_key("op"), document.name(item))) ops |= set_of(*op);
  }
  return ops;
}

ValueSet read_devices(const Document& document, std::string_view key, ValueSet otherwise) {
  const Node* list = document.root().find(key);
  if (list == nullptr) return otherwise;
  ValueSet devices = 0;
  for (const Node& item : items_of(*list)) devices |= set_of(document.device_kind(item));
  return devices;
}

Architecture read_architecture(const Document& document, const Node& item) {
  using Reach = Architecture::Reach;
  const std::string name = lower_case(document.text(item));
  const bool is_ptx = name.starts_with("compute_");
  std::string_view digits = std::string_view(name).substr(name.find('_') + 1);
  Reach reach = is_ptx ? Reach::all_later : Reach::same_major;
  if (digits.ends_with('a') || digits.ends_with('f')) {
    reach = digits.ends_with('a') ? Reach::itself : Reach::same_major;
    digits.remove_suffix(1);
  }
  const std::optional<int> number = parse_number<int>(digits);
  if (!number || !(is_ptx || name.starts_with("sm_"))) {
    document.refuse(item, "expected a name such as sm_80, sm_90a or compute_80, not \"", item.text, "\"");
  }
  return {name, *number, reach};
}

}  // namespace

bool Architecture::runs_on(int arch) const {
  if (reach == Reach::all_later) return arch >= number;
  if (reach == Reach::itself || is_tegra(number) || is_tegra(arch)) return arch == number;
  return arch >= number && arch / 10 == number / 10;
}

bool Manifest::has_code_for(const kreg_device& device) const {
  return device.kind != KREG_DEVICE_CUDA || !architectures ||
         std::any_of(architectures->begin(), architectures->end(),
                     [&](const Architecture& held) { return held.runs_on(device.arch); });
}

std::string Manifest::why_no_code(const kreg_device& device) const {
  std::vector<std::string_view> held;
  for (const Architecture& architecture : *architectures) held.emplace_back(architecture.name);
  return concat("holds no code for sm_", device.arch, held.empty() ? "" : ", only for ", join(held, ", "));
}

Manifest read_manifest(const std::filesystem::path& path) {
  const Document document(
      path, manifest_version,
      {"name", "abi", "library", "operations", "devices", "on_request", "last_resort", "architectures"});
  const Node& abi = document.required("abi");
  if (document.integer(abi) != KREG_PLUGIN_ABI) {
    document.refuse(abi, "the plugin has ABI version ", abi.text, ", but this core has ", KREG_PLUGIN_ABI);
  }
  Manifest manifest;
  const Node& name = document.required("name");
  manifest.name = lower_case(document.text(name));
  if (!is_pin_name(manifest.name)) document.refuse(name, pin_name_rule);
  manifest.library = path.parent_path() / document.text(document.required("library"));
  manifest.ops = read_ops(document, document.required("operations"));
  manifest.devices = read_devices(document, "devices", set_of(KREG_DEVICE_CUDA));
  manifest.on_request = read_devices(document, "on_request", 0);
  if (const Node* flag = document.root().find("last_resort")) manifest.last_resort = document.boolean(*flag);
  if (const Node* list = document.root().find("architectures")) {
    manifest.architectures.emplace();
    for (const Node& item : items_of(*list)) manifest.architectures->push_back(read_architecture(document, item));
  }
  return manifest;
}

}  // namespace kreg::core
