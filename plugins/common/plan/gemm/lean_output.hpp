// The host's side of the lean epilogue.
#pragma once

#include "common/device/epilogue/lean_params.hpp"
#include "common/plan/output_stage.hpp"

namespace kreg {

// A split goes through the workspace to the `lean_finish` helper, and any epilogue that is not lean to `finish`.
class LeanStage {
 public:
  // Keeps references to `problem` and `shape`.
  LeanStage(const kreg_problem& problem, const OutputShape& shape, int slices);

  [[nodiscard]] const WorkspaceLayout& workspace() const { return layout_; }
  // Of the launches after the main one.
  [[nodiscard]] double us(const kreg_device& device) const;
  // That the main launch reads and writes.
  [[nodiscard]] double bytes() const;
  [[nodiscard]] bool reads_c() const;
  // What the activation adds to each sum of the main launch.
  [[nodiscard]] double activation_cycles() const;
  // Whether the main launch stores whole quads.
  [[nodiscard]] bool wide() const;

  using Multiply = std::function<void(const Run&, const LeanParams&)>;
  [[nodiscard]] std::unique_ptr<Plan> plan(const kreg_device& device, const Multiply& multiply) const;

 private:
  [[nodiscard]] bool finishes_apart() const { return variant_.splits(SplitMode::parallel); }
  [[nodiscard]] bool adds_slices() const;
  [[nodiscard]] int64_t quads() const;
  [[nodiscard]] bool is_wide(const View& view) const;

  // All but the addresses and the run's scalars.
  [[nodiscard]] LeanParams into_output() const;
  [[nodiscard]] LeanParams into_workspace() const;
  [[nodiscard]] Step adding_step(const kreg_device& device) const;

  const kreg_problem& problem_;
  const OutputShape& shape_;
  Variant variant_;
  WorkspaceLayout layout_;
  OutputWorkspace slices_;
};

// The same epilogue over a packed output as rows of one quad, which are wide whatever the output's width.
LeanParams as_quads(LeanParams params);

// Whether as_quads() gains anything and is right. `is_packed` judges the strides of a tensor's rows and batches.
bool may_take_quads(const LeanParams& params, auto is_packed) {
  const auto suits = [&](const LeanTensor& tensor) {
    return tensor.column_stride == 1 &&
           reinterpret_cast<uintptr_t>(tensor.data) % (quad_columns * sizeof(float)) == 0 && is_packed(tensor);
  };
  return !params.out.wide && params.bias.data == nullptr && suits(params.out) &&
         (params.c.data == nullptr || suits(params.c));
}

}  // namespace kreg
