// A problem with data given by the test, run on every plugin that serves it.
#pragma once

#include <functional>
#include <string>

#include "support/rigs.hpp"

namespace kreg::test {

// Coordinates are those of harness::Tensor: (row, column) after any batch, or (image, channel, h, w).
using At = harness::Tensor::Coordinates;
using Values = std::function<double(At)>;

class Trial {
 public:
  // Every input starts as all ones.
  Trial(harness::Rig& rig, const Problem& problem);

  void set(kreg_operand operand, double value);
  void set(kreg_operand operand, const Values& values);

  // Runs every kernel and variant of our plugins, and the choice of each vendor's. A NaN stands for any result that
  // is not finite.
  void expect(const Values& values);
  void expect(double value);

  // For a test that runs the plans itself.
  void for_each_plan(const std::function<void(const Plan&, Workspace)>& body);
  void check_output(const Values& values);

  [[nodiscard]] const Problem& problem() const { return problem_; }
  Operands operands;

 private:
  harness::Rig& rig_;
  Problem problem_;
  harness::Block workspace_;
};

// Makes a trial of each problem that the words sweep.
void for_each_trial(harness::Rig& rig, const std::string& words, const std::function<void(Trial&)>& body);

}  // namespace kreg::test
