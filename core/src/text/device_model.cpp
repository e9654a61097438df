#include "src/text/device_model.hpp"

#include <array>
#include <cstring>

namespace kreg::core {
namespace {

// All of a description, so that `kreg trim` can choose for the model as a host on it would.
struct Figure {
  std::string_view key;
  int32_t kreg_device::*narrow = nullptr;
  int64_t kreg_device::*wide = nullptr;
};
constexpr std::array<Figure, 8> figures{{{"arch", &kreg_device::arch},
                                         {"processors", &kreg_device::processors},
                                         {"shared_bytes_per_block", &kreg_device::shared_bytes_per_block},
                                         {"shared_bytes_per_processor", &kreg_device::shared_bytes_per_processor},
                                         {"threads_per_processor", &kreg_device::threads_per_processor},
                                         {"clock_mhz", &kreg_device::clock_mhz},
                                         {"l2_bytes", nullptr, &kreg_device::l2_bytes},
                                         {"memory_bytes_per_us", nullptr, &kreg_device::memory_bytes_per_us}}};

std::string_view name_of(const kreg_device& device) { return {device.name, strnlen(device.name, sizeof device.name)}; }

}  // namespace

bool is_same_model(const kreg_device& left, const kreg_device& right) {
  return left.kind == right.kind && left.arch == right.arch && left.processors == right.processors &&
         name_of(left) == name_of(right);
}

kreg_device read_model(const Document& document, const Node& table, std::vector<std::string_view> other_keys) {
  other_keys.insert(other_keys.begin(), {"name", "kind"});
  for (const Figure& figure : figures) other_keys.push_back(figure.key);
  document.allow_only(table, other_keys);

  kreg_device device{.kind = document.device_kind(document.required(table, "kind")), .ordinal = -1};
  const Node& name = document.required(table, "name");
  if (document.text(name).size() >= sizeof device.name) {
    document.refuse(name, "longer than the limit of ", sizeof device.name - 1, " bytes");
  }
  name.text.copy(device.name, name.text.size());
  for (const Figure& figure : figures) {
    const Node& node = document.required(table, figure.key);
    const int64_t value = document.integer(node);
    if (value < 0 || (figure.narrow != nullptr && value > INT32_MAX)) document.refuse(node, value, " is out of range");
    if (figure.narrow != nullptr) device.*figure.narrow = static_cast<int32_t>(value);
    if (figure.wide != nullptr) device.*figure.wide = value;
  }
  return device;
}

std::string identity_of_model(const Node& table) {
  return concat(table.find("arch")->text, " ", table.find("processors")->text, " ", table.find("name")->text);
}

std::string model_lines(const kreg_device& device) {
  std::string text = concat("name = ", toml_string(name_of(device)),
                            "\nkind = ", toml_string(device.kind == KREG_DEVICE_CPU ? "cpu" : "cuda"), "\n");
  for (const Figure& figure : figures) {
    text += concat(figure.key, " = ", figure.narrow != nullptr ? device.*figure.narrow : device.*figure.wide, "\n");
  }
  return text;
}

}  // namespace kreg::core
