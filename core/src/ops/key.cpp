#include "src/ops/key.hpp"

namespace kreg::core {
namespace {

struct LayoutAlias {
  std::string_view name;
  kreg_layout layout;
  int axes;
};
constexpr std::array<LayoutAlias, 4> layout_aliases{{{"ncw", KREG_LAYOUT_NCHW, 1},
                                                     {"ncdhw", KREG_LAYOUT_NCHW, 3},
                                                     {"nwc", KREG_LAYOUT_NHWC, 1},
                                                     {"ndhwc", KREG_LAYOUT_NHWC, 3}}};

bool is_layout(const Key& key) { return key.value_names.data() == layout_names.data(); }

}  // namespace

const Key* find_key(std::span<const Key> keys, std::string_view name) {
  for (const Key& key : keys) {
    if (name == key.name || (name == key.conv_name && !name.empty())) return &key;
  }
  return nullptr;
}

std::optional<int32_t> find_value(const Key& choice, std::string_view name) {
  for (size_t value = 0; value < choice.value_names.size(); ++value) {
    if (choice.value_names[value] == name) return static_cast<int32_t>(value);
  }
  for (const LayoutAlias& alias : layout_aliases) {
    if (is_layout(choice) && alias.name == name) return alias.layout;
  }
  return std::nullopt;
}

std::string_view value_name(const Key& choice, int32_t value, int axes) {
  for (const LayoutAlias& alias : layout_aliases) {
    if (is_layout(choice) && alias.layout == value && alias.axes == axes) return alias.name;
  }
  return choice.value_names[value];
}

std::string list_values(const Key& choice, ValueSet values) {
  std::vector<std::string_view> listed;
  for (int32_t value = 0; value < std::ssize(choice.value_names); ++value) {
    if (contains(values, value)) listed.push_back(choice.value_names[value]);
  }
  return join(listed, ", ");
}

}  // namespace kreg::core
