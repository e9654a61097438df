// What checking and timing share, and keep from one problem to the next.
#pragma once

#include "harness/stage.hpp"
#include "harness/watchdog.hpp"

namespace kreg::harness {

struct RigOptions {
  Fence fence = Fence::guard_zones;
  double timeout_seconds = 60;
  Watchdog::Alarm on_hang;  // by default, names the kernel on standard error
};

struct Rig {
  Rig(const Registry& registry, const Device& device, const RigOptions& options = {});

  // Runs `work` under the watchdog and waits for it. An error becomes the contender's failure, but a DeviceFault
  // passes through. Does nothing for a contender that has failed already.
  void attempt(Contender& contender, const Work& work);

  const Registry& registry;
  Device device;
  Fence fence;
  std::unique_ptr<Machine> machine;
  Stage stage;
  Watchdog watchdog;
};

}  // namespace kreg::harness
