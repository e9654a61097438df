// A plan is a list of steps. The code that lists them serves an offer too, which adds up their workspace and their time
// but loads no kernel.
#pragma once

#include <functional>
#include <vector>

#include "common/plan/output.hpp"
#include "common/plan/workspace.hpp"
#include "common/sdk/compute.hpp"

namespace kreg {

// What each step of one run hands to the next.
struct Run {
  kreg_operands operands;  // a step that copies an input points it at the copy
  std::byte* workspace;
  void* stream;
  Correction correction;
};

// Moves an operand on to where a piece of it starts, unless it is absent.
template <class T>
void advance(T*& operand, int64_t bytes) {
  if (operand != nullptr) operand = reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(operand) + bytes);
}

using InputOperand = const void* kreg_operands::*;

// Enqueues its launches. It outlives the planning, so it captures by value.
using Step = std::function<void(Run&)>;
using WeightsStep = std::function<void(const void* weights, void* prepared, void* stream)>;

class StepList final : public Plan {
 public:
  std::vector<Step> steps;
  WeightsStep weights_step;  // for candidates that have a w_format

  void run(const kreg_operands& operands, std::byte* workspace, void* stream) const override {
    Run run{operands, workspace, stream, {}};
    for (const Step& step : steps) step(run);
  }

  void prepare_weights(const void* weights, void* prepared, void* stream) const override {
    if (!weights_step)
      throw PluginError(KREG_INVALID, "this plan takes prepared weights: prepare them with one that has no w_format");
    weights_step(weights, prepared, stream);
  }
};

struct Steps {
  std::unique_ptr<StepList> plan;  // null in an offer
  WorkspaceLayout workspace;
  double us = 0;

  static Steps for_plan() { return {std::make_unique<StepList>(), {}}; }

  // `make` gives the Step, and is called only for a plan.
  template <class Make>
  void add(double step_us, const Make& make) {
    us += step_us;
    if (plan) plan->steps.emplace_back(make());
  }

  // These two are for a plan alone.
  void add(Step step) { plan->steps.push_back(std::move(step)); }
  std::unique_ptr<Plan> end_with(Step step) {
    add(std::move(step));
    return std::move(plan);
  }
};

}  // namespace kreg
