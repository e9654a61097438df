// What `run`, `bench` and `tune` print: each row as it finishes, then a summary.
#pragma once

#include <cmath>

#include "cli/selection.hpp"

namespace kreg::cli {

struct Row {
  const Item* item = nullptr;
  Status status = Status::ok;
  std::string detail;
  harness::KernelName name;
  bool chosen = true;
  double estimated_us = NAN;
  double us = NAN;
  harness::KernelName peer;
  double peer_us = NAN;
  std::string peer_problem;     // if the peer was timed on a plainer one
  double copy_bandwidth = NAN;  // GB/s, beside a timed collective
};

Row plain_row(const Item& item, Status status, const std::string& detail);
// Of a kernel that is wrong, faults or hangs.
Row failed_row(const Item& item, const harness::KernelName& kernel, const std::string& what);
// Of a problem whose lineup has no contender: it is empty, or nothing serves it.
Row uncontested_row(const Item& item, const harness::Lineup& lineup);
Row untestable_row(const Item& item, const Error& error);

class Report {
 public:
  Report(const Options& options, const Selection& selection, bool timed);

  void begin(const Device& device) const;
  void add(const Row& row);
  void summarize() const;
  [[nodiscard]] bool all_ok() const;

 private:
  [[nodiscard]] Json json_of(const Row& row) const;
  [[nodiscard]] std::string line_of(const Row& row) const;
  [[nodiscard]] bool is_chain(const Row& row) const;
  void summarize_timing() const;
  void summarize_ratios() const;
  void summarize_choices() const;

  const Options& options_;
  int label_width_;
  bool timed_;
  std::vector<Row> rows_;
};

}  // namespace kreg::cli
