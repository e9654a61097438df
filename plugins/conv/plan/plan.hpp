// The steps of a lowered convolution, whichever kernel does the product: copies of the inputs, then for each part
// the sums for zero points, the product and the finish of a split, and last the unpacking of a filter or the copy of
// the output into planes.
#pragma once

#include "common/plan/output_stage.hpp"
#include "conv/lowering/lowering.hpp"

namespace kreg {

// Tells `offers` of the weights that the candidates of this lowering prepare, or take prepared.
void announce_weights(const ConvProblem& problem, const Lowering& lowering, Offers& offers);

// The bytes of the inputs that a part reads.
double operand_bytes(const Lowering& lowering, const Part& part);

// Where a launch starts in the output, and in the operands that go with it.
struct OutputStart {
  int64_t out_bytes, c_bytes, pixel;

  // `element` counts real numbers.
  OutputStart(const ConvProblem& problem, int64_t element, int64_t first_pixel);
  void move(kreg_operands& operands) const;
};

// The sums of a wgrad in the workspace.
struct StoredSums {
  size_t offset;
  int64_t row_stride;
  FilterSums places;
  bool of_parts;  // a complex sum is still the four products of its parts
};

// Finishes the filter from those sums.
Step unpacking_step(const ConvProblem& problem, const StoredSums& sums, const kreg_device& device);

struct LoadedInputs {
  const void* images;
  const void* matrices;

  void bind(PaddedTerms& terms) const { terms.images = images, terms.matrices = matrices; }
};

using PartProduct = std::function<void(const LoadedInputs&, const EpilogueParams&, void* stream)>;

struct PlannedPart {
  OutputStage output;
  PartProduct product;
};

// Its second argument is what the helpers take of the workspace.
using PartPlanner = std::function<PlannedPart(const Part&, WorkspaceLayout)>;

// Without `plan_part` they are for an offer, and leave out the products' own time and workspace.
Steps lowered_steps(const ConvProblem& problem, const Lowering& lowering, const Part& largest,
                    const kreg_device& device, const PartPlanner& plan_part = {});

}  // namespace kreg
