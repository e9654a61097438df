// Checks plans against `reference` on the same device.
#pragma once

#include <span>

#include "harness/compare.hpp"
#include "harness/non_finite.hpp"
#include "harness/pointer_arrays.hpp"
#include "harness/rig.hpp"

namespace kreg::harness {

enum class Scrutiny {
  usual,
  close,    // also with prepared weights, with hostile routings and, if the problem is small, on Infs and NaNs
  sampled,  // close, but only one contender gets the Infs and NaNs: which one depends on the problem
};

class Checker {
 public:
  explicit Checker(Rig& rig);

  // Sets the failure of each contender that is wrong. They share the data and the reference's runs.
  // `problem` is resolved. Throws DeviceFault if a kernel faults: the rig's watchdog names it.
  void check(const Problem& problem, std::span<Contender> contenders, Scrutiny scrutiny = Scrutiny::usual);

 private:
  void run_pass(const std::string& name, const Planting& planting, std::span<Contender> contenders);
  void load_inputs();
  void run_reference(const Problem& problem, const Operands& operands);
  void compute_expected();
  Tolerance out_tolerance();
  void compute_unrounded(kreg_type type);

  // Each of these returns what is wrong, or nothing.
  std::string examine(const Contender& contender);
  std::string launch(const Plan& plan, Operands operands, std::byte dirt);
  std::string judge_outputs();
  std::string repeat(const Plan& plan);
  std::string run_in_place(const Plan& plan);
  std::string run_prepared(const Contender& contender);
  std::string changed_input();

  [[nodiscard]] Operands operands() const;
  Block& got(const StagedOperand& output) { return got_.at(output.which); }

  Rig& rig_;
  Machine& machine_;
  Stage& stage_;
  Buffer workspace_;
  Buffer prepared_;
  PointerArrays arrays_;
  Block reference_workspace_;
  std::vector<Block> got_;  // by kreg_operand
  Block scratch_;
  Block unrounded_on_device_;
  Block unrounded_;

  // Of the pass under way.
  Problem problem_;
  Recipe recipe_{};
  Planting planting_;
  bool prepares_weights_ = false;
  bool have_unrounded_ = false;
};

}  // namespace kreg::harness
