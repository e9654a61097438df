// All that a plan does for its output around the main launch: the workspace of a split and of the column sums, and
// the launches that finish them.
#pragma once

#include "common/device/helpers/rows.hpp"
#include "common/plan/output.hpp"
#include "common/plan/steps.hpp"
#include "common/plan/variant.hpp"
#include "common/sdk/launch.hpp"

namespace kreg {

const Kernel& finish_kernel(kreg_type sum_type);

// The output's slices of the workspace. Cheap enough to work out for every candidate.
struct OutputWorkspace {
  Partials partials, sums;  // without their addresses
  Handover handover;
  size_t partials_offset = 0, turns_offset = 0, sums_offset = 0, shares_offset = 0, counts_offset = 0;
  int64_t turn_counters = 0;
  int64_t sum_pieces = 0;

  OutputWorkspace() = default;
  // `warp_tiles` bounds WarpPlace::number.
  OutputWorkspace(const OutputProblem& problem, const OutputShape& shape, const Variant& variant, int64_t warp_tiles,
                  WorkspaceLayout& layout);
  // For tiles of `tile_sums` sums, which `warps` warps finish.
  void add_tail(const Tail::Shape& tail, int warps, int tile_sums, WorkspaceLayout& layout);
};

// The most slices of a parallel split whose sums fit the problem's cap on the workspace.
int64_t slices_within_cap(const OutputProblem& problem, const OutputShape& shape);

// The microseconds of the launches before and after the main one.
double output_stage_us(const OutputProblem& problem, const OutputShape& shape, const Variant& variant,
                       const kreg_device& device);

class OutputStage {
 public:
  OutputStage(const OutputProblem& problem, const kreg_device& device, const OutputShape& shape, const FastPath& fast,
              const Variant& variant, const OutputWorkspace& workspace);

  // The step in which `product(run, epilogue)` enqueues the main launch.
  template <class Product>
  [[nodiscard]] Step around(const Product& product) && {
    return [output = std::move(*this), product](const Run& run) {
      const EpilogueParams epilogue = output.begin(run);
      product(run, epilogue);
      if (output.finish_slices_) output.finish_slices_(epilogue, run.stream);
      if (output.finish_sums_) output.finish_sums_(epilogue.sums, run.operands.column_sums, run.stream);
    };
  }

 private:
  // Returns the main launch's parameters, after enqueueing what must precede it.
  [[nodiscard]] EpilogueParams begin(const Run& run) const;

  OutputProblem problem_;
  OutputShape shape_;
  FastPath fast_;
  Variant variant_;
  OutputWorkspace workspace_;
  StoreMode mode_;
  std::function<void(const EpilogueParams&, void* stream)> finish_slices_;
  std::function<void(const Partials&, void* column_sums, void* stream)> finish_sums_;
};

}  // namespace kreg
