// The launches of a tiled GEMM, whatever its mainloop: the inputs' helpers, the kernel, and the output's helpers.
#pragma once

#include "common/gemm/inputs.hpp"
#include "common/host/tiling.hpp"

namespace kreg {

// `Operands` has params(inputs, epilogue, schedule), which gives the kernel's parameters for one run.
template <class Operands>
class TiledGemmPlan final : public Plan {
 public:
  // `layout` is what the inputs take of the workspace.
  TiledGemmPlan(const InputStage& inputs, const Operands& operands, const Kernel& kernel, const kreg_device& device,
                const Tiling& tiling, const Variant& variant, const WorkspaceLayout& layout)
      : inputs_(inputs),
        operands_(operands),
        schedule_(tiling.schedule(variant)),
        launch_(kernel, device, tiling.launch_shape(variant)),
        output_(tiling.output_stage(variant, layout)) {}

  void run(const kreg_operands& operands, std::byte* workspace, void* stream) const override {
    const InputStage::Ready inputs = inputs_.run(operands, workspace, stream);
    const auto params =
        operands_.params(inputs, output_.begin(operands, inputs.correction, workspace, stream), schedule_);
    launch_(params, stream);
    output_.end(params.epilogue, operands, stream);
  }

 private:
  InputStage inputs_;
  Operands operands_;
  Schedule schedule_;
  Launch launch_;
  OutputStage output_;
};

}  // namespace kreg
