// A grouped, gated or block-scaled problem as the kernels of both pipelines see it.
#pragma once

#include "common/plan/gemm/inputs.hpp"
#include "common/plan/tiling.hpp"
#include "gemm_tensorop/grouped/params.hpp"

namespace kreg {

// Null if these kernels serve the problem, else why not.
const char* grouped_objection(const kreg_problem& problem);

struct GroupedProduct {
  const kreg_problem& problem;
  Product product;               // with a gather, A has other rows than the output
  OutputProblem output_problem;  // forbids a split unless the product is dense
  InputRoutes inputs;

  // Adds the steps that repack the inputs. Lanes can copy only `whole_lines`, as InputRules means it.
  GroupedProduct(const kreg_problem& problem, const kreg_device& device, bool whole_lines, Steps& steps);

  [[nodiscard]] bool cuts_rows() const { return product.output.grouped_rows; }

  // Whether a kernel of either pipeline takes these types and layouts.
  [[nodiscard]] bool suits(const auto& config) const {
    return config.a_type == inputs.a.matrix.type && config.b_type == inputs.b.matrix.type &&
           config.a_k_major == inputs.a.k_major && config.b_k_major == inputs.b.k_major;
  }

  // For estimates: an even batch of products that has as many tiles and steps as a typical routing gives.
  [[nodiscard]] OutputShape typical_shape(const Tile& tile) const;
  [[nodiscard]] Tiling::Load typical_load(const Tile& tile) const;

  // Of groups of rows, for any routing.
  [[nodiscard]] int64_t most_tile_rows(const Tile& tile) const;

  // The next two lack the operands' addresses, which bind() adds. `even` is the tiling's schedule.
  [[nodiscard]] GroupSchedule schedule(const Tile& tile, const Schedule& even) const;
  [[nodiscard]] GroupedInputs kernel_inputs() const;

  // Gives a function that completes both for a run.
  [[nodiscard]] auto binder() const {
    return [a = product.a_operand(), b = product.b_operand(), reads = inputs.depth > 0](
               const kreg_operands& operands, GroupedInputs& kernel, GroupSchedule& schedule) {
      schedule.groups.ends = operands.ends;
      if (!reads) return;
      kernel.a.data = operands.*a;
      kernel.b.data = operands.*b;
      kernel.row_index = operands.row_index;
      kernel.scales.a = static_cast<const float*>(operands.a_group_scales);
      kernel.scales.b = static_cast<const float*>(operands.b_group_scales);
    };
  }

 private:
  // That have any rows, if each row picks its group at random.
  [[nodiscard]] double live_groups() const;
};

}  // namespace kreg
