// Rigs for the suites that run the built plugins, and cases that run on both the CPU and a GPU.
#pragma once

#include <doctest/doctest.h>

#include "harness/rig.hpp"

namespace kreg::test {

inline const Registry& built_plugins() {
  static const Registry registry = Registry::open();
  return registry;
}

inline harness::Rig& cpu_rig() {
  static harness::Rig rig(built_plugins(), Device::cpu(), {.timeout_seconds = 300, .on_hang = {}});
  return rig;
}

inline harness::Rig& gpu_rig() {
  static harness::Rig rig(built_plugins(), Device::cuda());
  return rig;
}

}  // namespace kreg::test

// doctest tells cases apart by line and name, so the two need different names.
#define KREG_DEVICE_CASES(name, body)                                                    \
  static void body(kreg::harness::Rig& rig);                                             \
  TEST_CASE(name " (cpu)") { body(kreg::test::cpu_rig()); }                              \
  TEST_CASE(name " (gpu)" * doctest::test_suite("gpu")) { body(kreg::test::gpu_rig()); } \
  static void body(kreg::harness::Rig& rig)

// A case for the CPU and one in the gpu suite, with one body that sees `rig`.
#define ON_EACH_DEVICE(name) KREG_DEVICE_CASES(name, DOCTEST_ANONYMOUS(on_each_device_))
