// The tables that `calibrate` prints.
#pragma once

#include "cli/selection.hpp"
#include "costs/models.hpp"
#include "harness/timer.hpp"

namespace kreg::cli {

// For each operation, how much slower the choice is than the fastest candidate, on the samples that are held out.
class Regrets {
 public:
  Regrets(const fitting::Models& models, const std::vector<fitting::Sample>& samples, const fitting::Values& before,
          const fitting::Values& after);

  [[nodiscard]] bool got_worse() const;
  void print_table(bool as_json) const;

 private:
  struct Tally {
    double log_sum = 0, worst = 1;

    void add(double regret);
  };
  struct Group {
    size_t problems = 0;
    Tally before, after;
  };

  std::map<std::string, Group> groups_;
};

// Times the registry's choice for a few common layers, beside the vendors' libraries where their plugins serve.
void print_common_layers(const Registry& registry, const Device& device, harness::Timer& timer, bool as_json);

}  // namespace kreg::cli
