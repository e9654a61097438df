#pragma once

#include <kreg/workload.h>

#include <deque>

#include "src/text/row.hpp"

namespace kreg::core {

// Resolved problems from files and words.
class Workload {
 public:
  Workload(std::span<const char* const> items, const kreg_workload_options& options);
  Workload(const Workload&) = delete;
  Workload& operator=(const Workload&) = delete;

  [[nodiscard]] std::span<const kreg_workload_entry> entries() const { return entries_; }

 private:
  void expand(const Row& row);

  // The entries point into both.
  std::vector<Row> rows_;
  std::deque<kreg_problem> problems_;
  std::vector<kreg_workload_entry> entries_;
};

// Refuses a sweep. The problem borrows its pins from the row.
kreg_problem only_problem_of(const Row& row);

}  // namespace kreg::core
