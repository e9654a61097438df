#pragma once

#include <kreg/kreg.h>

#include <string_view>

namespace kreg::core::cuda {

// A typical GPU of an architecture such as "sm_86", for choices made without one.
kreg_device describe_architecture(std::string_view name);

}  // namespace kreg::core::cuda
