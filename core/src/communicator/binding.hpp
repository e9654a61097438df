// Which plugin provides a communicator.
#pragma once

#include "src/registry/registry.hpp"

namespace kreg::core {

// The plugin of that name, or without one, the first that serves the device unasked. Throws KREG_UNSUPPORTED with each
// plugin's reason if there is none.
const Provider& bind_provider(const Registry& registry, const kreg_device& device, std::string_view name);

}  // namespace kreg::core
