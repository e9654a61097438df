// What `run`, `bench` and `tune` share: the problems, the device, and the report of their rows.
#pragma once

#include "cli/collectives.hpp"
#include "cli/report.hpp"
#include "cli/supervisor.hpp"
#include "harness/checker.hpp"
#include "harness/timer.hpp"

namespace kreg::cli {

class Workbench {
 public:
  using RowsOf = std::function<std::vector<Row>(const Item& item)>;

  // Reads the problems, and starts the device. `options` must outlive it.
  Workbench(const Options& options, Registry registry, bool timed);

  [[nodiscard]] const std::vector<Item>& items() const { return selection_.items(); }
  [[nodiscard]] CollectiveRunner& collectives() { return collectives_; }
  [[nodiscard]] harness::Rig& rig() { return supervisor_.rig(); }
  [[nodiscard]] harness::Checker& checker() { return checker_; }
  [[nodiscard]] harness::Timer& timer() { return timer_; }
  [[nodiscard]] bool resumed() const { return supervisor_.resumed(); }

  // Reports the rows of each problem in turn, then a summary. A kernel that faults or hangs gets a row of its own.
  ExitCode report(const RowsOf& rows_of);

 private:
  Selection selection_;
  Report report_;
  CollectiveRunner collectives_;  // before the supervisor, which starts CUDA
  Supervisor supervisor_;
  harness::Checker checker_;
  harness::Timer timer_;
  const Item* under_way_ = nullptr;
};

}  // namespace kreg::cli
