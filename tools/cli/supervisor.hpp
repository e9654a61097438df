// Takes a command through its rows on a device that may fault or hang.
#pragma once

#include <functional>

#include "cli/commands.hpp"
#include "harness/rig.hpp"

namespace kreg::cli {

class Supervisor {
 public:
  // Reports the row under way as wrong. For a hang it is called on another thread, while this one waits for the device.
  using Blame = std::function<void(const harness::KernelName& kernel, const std::string& what)>;

  Supervisor(const Options& options, Registry registry, Blame blame);

  [[nodiscard]] harness::Rig& rig() { return rig_; }
  // True in a process that took over after a fault.
  [[nodiscard]] bool resumed() const { return options_.resume != 0; }

  // A fault ends this process: a new one goes on with the next row, as long as --restarts allows.
  void for_each_row(size_t count, const std::function<void(size_t row)>& body);

 private:
  [[noreturn]] void restart(size_t row, size_t count) const;

  const Options& options_;
  Blame blame_;
  Registry registry_;
  harness::Rig rig_;
};

}  // namespace kreg::cli
