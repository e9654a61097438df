#pragma once

#include <kreg/kreg.h>

#include <string_view>

namespace kreg::core::cuda {

// A typical GPU of an architecture such as "sm_86", for choices made without one.
kreg_device describe_architecture(std::string_view name);

// Gives each figure that is not positive the value of a typical GPU like this one. Jetson Thor's driver, for one,
// reports no memory clock, and cost models divide by these figures.
void fill_unknown_figures(kreg_device& gpu);

}  // namespace kreg::core::cuda
