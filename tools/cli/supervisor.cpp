#include "cli/supervisor.hpp"

#include <unistd.h>

#include <cstdlib>

#include "cli/device_lock.hpp"
#include "cli/selection.hpp"

namespace kreg::cli {
namespace {

// Making a context takes turns on the device away from a process that is timing.
harness::Rig start_rig(const Registry& registry, const Options& options, const harness::RigOptions& rig_options) {
  const Device device = find_device(options);
  const DeviceLock lock(options.lock, DeviceLock::Use::shared);
  return {registry, device, rig_options};
}

}  // namespace

ExitCode guarded(const std::function<ExitCode()>& command) {
  try {
    return command();
  } catch (const Error& error) {
    warn(error.what());
    return error.status() == KREG_INVALID || error.status() == KREG_NO_DEVICE ? exit_bad_input : exit_not_ok;
  } catch (const std::exception& error) {
    warn(error.what());
    return exit_not_ok;
  }
}

Supervisor::Supervisor(const Options& options, Registry registry, Blame blame)
    : options_(options),
      blame_(std::move(blame)),
      registry_(std::move(registry)),
      rig_(start_rig(
          registry_, options,
          {.fence = options.quick || options.tight ? harness::Fence::allocation : harness::Fence::guard_zones,
           .timeout_seconds = options.timeout,
           .on_hang = [this](const harness::KernelName& kernel) {
             guarded([&] {  // on the watchdog's thread, where nothing else would catch a failure to print
               blame_(kernel, formatted("it hangs: not done after {:g} s, which --timeout sets", options_.timeout));
               return exit_not_ok;
             });
           }})) {}

void Supervisor::for_each_row(size_t count, const std::function<void(size_t row)>& body) {
  for (size_t row = options_.resume; row < count; ++row) {
    try {
      body(row);
    } catch (const harness::DeviceFault& fault) {
      blame_(rig_.watchdog.suspect(), std::string("it faults: ") + fault.what());
      restart(row + 1, count);
    }
  }
  clear_progress();
}

void Supervisor::restart(size_t row, size_t count) const {
  if (row < count && options_.restarts > 0) {
    std::vector<std::string> words = options_.command_line;
    words.push_back(formatted("--restarts={}", options_.restarts - 1));
    words.push_back(formatted("--resume={}", row));
    std::vector<char*> arguments;
    arguments.reserve(words.size() + 1);
    for (std::string& word : words) arguments.push_back(word.data());
    arguments.push_back(nullptr);
    execv("/proc/self/exe", arguments.data());
  }
  if (row < count) warn("the device has faulted, with " + plural(count - row, "row") + " left");
  std::_Exit(exit_not_ok);  // nothing can be released on a device that has faulted
}

}  // namespace kreg::cli
