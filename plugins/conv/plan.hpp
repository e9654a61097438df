// The launches of a lowered convolution, whichever kernel does the product: copies of the inputs, then for each part
// the sums for zero points, the product and the finish of a split, and last the unpacking of a filter or the copy of
// the output into planes.
#pragma once

#include <functional>
#include <vector>

#include "common/epilogue/output_stage.hpp"
#include "common/host/compute.hpp"
#include "conv/lowering/lowering.hpp"

namespace kreg {

// What the helpers take of the workspace and of the time. Cheap enough to work out for every kernel.
struct HelperCosts {
  WorkspaceLayout layout;
  size_t images_offset = 0, matrices_offset = 0;
  size_t window_sums_offset = 0, filter_sums_offset = 0;
  size_t output_offset = 0;  // of an output that is still to be unpacked or copied
  double us = 0;

  HelperCosts(const kreg_problem& problem, const Lowering& lowering, const Part& largest, const kreg_device& device);
};

// Tells `offers` of the weights that the candidates of this lowering prepare, or take prepared.
void announce_weights(const kreg_problem& problem, const Lowering& lowering, Offers& offers);

// The bytes of the inputs that a part reads.
double operand_bytes(const Lowering& lowering, const Part& part);

struct LoadedInputs {
  const void* images;
  const void* matrices;

  void bind(PaddedTerms& terms) const { terms.images = images, terms.matrices = matrices; }
};

class LoweredPlan final : public Plan {
 public:
  using Product = std::function<void(const LoadedInputs&, const EpilogueParams&, void* stream)>;

  LoweredPlan(const kreg_problem& problem, const Lowering& lowering, const HelperCosts& costs,
              const kreg_device& device);
  void add_part(const Part& part, const OutputStage& output, Product product, const kreg_device& device);

  void run(const kreg_operands& operands, std::byte* workspace, void* stream) const override;
  void prepare_weights(const void* weights, void* prepared, void* stream) const override;

 private:
  struct PlannedPart {
    Part part;
    OutputStage output;
    Product product;
    SumWindowsParams sums;
    Launch sum_windows;
  };

  LoadedInputs load(const kreg_operands& operands, std::byte* workspace, void* stream) const;
  Correction correct(const PlannedPart& planned, const LoadedInputs& inputs, const kreg_scalars& scalars,
                     std::byte* workspace, void* stream) const;
  [[nodiscard]] kreg_operands outputs_of(const Part& part, kreg_operands operands, std::byte* workspace) const;
  void unpack(const kreg_operands& operands, std::byte* workspace, void* stream) const;

  kreg_problem problem_;
  Lowering lowering_;
  HelperCosts costs_;
  Launch rearrange_, copy_weights_, copy_output_;
  std::vector<PlannedPart> parts_;
  OutputShape filter_shape_;
  UnpackFilterParams unpacking_{};
  Launch unpack_filter_;
};

}  // namespace kreg
