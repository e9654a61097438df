#pragma once

#include <kreg/kreg.h>

namespace kreg::core {

// As kreg_device_find.
kreg_device find_device(const char* name);

// A host's device, with figures that plugins can rely on.
kreg_device read_device(const kreg_device* given);

}  // namespace kreg::core
