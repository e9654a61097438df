#include "common/plan/no_product.hpp"

#include "common/plan/output_stage.hpp"

namespace kreg {
namespace {

constexpr Variant no_slices{.slices = 0};

}  // namespace

void offer_no_product(const kreg_problem& problem, const OutputShape& shape, const kreg_device& device,
                      Offers& offers) {
  WorkspaceLayout layout;
  [[maybe_unused]] const OutputWorkspace slices(problem, shape, no_slices, 0, layout);
  const Kernel& kernel = finish_kernel(accumulator_type(problem.type));
  offers.add({.kernel = kernel.info.name,
              .variant = no_slices.number(),
              .workspace_bytes = layout.bytes(),
              .estimated_us = output_stage_us(problem, shape, no_slices, device),
              .built = kernel.built_for(device)});
}

std::unique_ptr<Plan> plan_no_product(const kreg_problem& problem, const OutputShape& shape,
                                      const kreg_device& device) {
  Steps steps = Steps::for_plan();
  OutputStage output(problem, device, shape, {}, no_slices, {problem, shape, no_slices, 0, steps.workspace});
  return steps.end_with(std::move(output).around([](const Run&, const EpilogueParams&) {}));
}

}  // namespace kreg
