#pragma once

#include "cuda/context.hpp"
#include "src/plan/choice.hpp"
#include "src/plan/operands.hpp"

namespace kreg::core {

// A chosen kernel, ready to run. It keeps nothing of its registry.
class Plan {
 public:
  Plan(const Registry& registry, const Request& request, const kreg_device& device);
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;
  ~Plan();

  void run(const kreg_operands& given, Workspace workspace, void* stream) const;
  void prepare_weights(const void* weights, Workspace prepared, void* stream) const;

  [[nodiscard]] const char* plugin() const { return plugin_; }
  [[nodiscard]] const kreg_candidate& candidate() const { return candidate_; }

 private:
  Plan(const Registry& registry, const Request& request, const kreg_device& device, Offer offer);
  void log_choice(const Request& request) const;
  void clear_outputs(const kreg_operands& operands, void* stream) const;
  [[noreturn]] void fail_in_plugin(kreg_status status) const;

  const char* plugin_;
  kreg_candidate candidate_;
  kreg_problem problem_;  // without its pins, whose text was the caller's
  kreg_scalars scalars_;
  OperandRules rules_;
  cuda::Gpu* gpu_ = nullptr;
  kreg_compute_interface compute_{};  // all null if the output is empty
  void* state_ = nullptr;
};

}  // namespace kreg::core
