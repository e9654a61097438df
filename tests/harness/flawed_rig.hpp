#pragma once

#include "harness/rig.hpp"
#include "support/paths.hpp"

namespace kreg::test {

// On the CPU, with the plugin of flawed.cpp beside the built ones.
inline harness::Rig& flawed_rig() {
  static const Registry registry = Registry::open({fixture_dir("harness")});
  static harness::Rig rig(registry, Device::cpu());
  return rig;
}

}  // namespace kreg::test
