// A problem with data given by the test, run on every plugin that serves it.
#pragma once

#include <functional>
#include <string>

#include "support/rigs.hpp"

namespace kreg::test {

// Coordinates are those of harness::Tensor: (row, column) after any batch, or (image, channel, h, w).
using At = harness::Tensor::Coordinates;
using Values = std::function<double(At)>;

enum class Vendors { included, left_out };

class Trial {
 public:
  // Every input starts as all ones.
  Trial(harness::Rig& rig, const Problem& problem);

  void set(kreg_operand operand, double value);
  void set(kreg_operand operand, const Values& values);
  // The bits as they are stored.
  void set_codes(kreg_operand operand, const std::function<uint64_t(At)>& codes);

  // Runs every kernel and variant of our plugins, and the choice of each vendor's. A NaN stands for any result that
  // is not finite.
  void expect(const Values& values);
  void expect(double value);
  // The same without the vendors, whose rules for Infs, NaNs and tf32 are their own. The values are rounded to the
  // output's type, and an Inf is no NaN. If `operands.c` is the output, that starts as a copy of C.
  void expect_exactly(const Values& values);

  // For a test that runs the plans itself.
  void for_each_plan(const std::function<void(const Plan&, Workspace)>& body, Vendors vendors = Vendors::included);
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
