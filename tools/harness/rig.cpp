#include "harness/rig.hpp"

#include <cstdio>

namespace kreg::harness {
namespace {

void name_hung_kernel(const KernelName& name) {
  std::fprintf(stderr, "%s of plugin %s hangs\n", name.kernel.c_str(), name.plugin.c_str());
}

}  // namespace

Rig::Rig(const Registry& registry, const Device& device, const RigOptions& options)
    : registry(registry),
      device(device),
      fence(options.fence),
      machine(Machine::open(device)),
      stage(*machine, fence),
      watchdog(options.timeout_seconds, options.on_hang ? options.on_hang : name_hung_kernel) {}

void Rig::attempt(Contender& contender, const Work& work) {
  if (!contender.failure.empty()) return;
  const Watchdog::Watch watch(watchdog, contender.name);
  try {
    work();
  } catch (const Error& error) {
    contender.failure = std::string("running failed: ") + error.what();
  }
  machine->synchronize();
}

}  // namespace kreg::harness
