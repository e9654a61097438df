#pragma once

#include "cuda/context.hpp"
#include "src/problem/resolve.hpp"

namespace kreg::core {

struct Workspace {
  void* data;
  size_t bytes;
};

// What a plan demands of the memory of a run.
class OperandRules {
 public:
  OperandRules(const Resolved& resolved, const kreg_candidate& candidate);

  // Refuses memory that is missing, misaligned or overlapping, and nulls the pointers that are not used.
  void enforce(kreg_operands& operands, Workspace workspace) const;
  // Refuses memory that is not for this GPU, whose context is current.
  void enforce_reach(const kreg_operands& operands, Workspace workspace, cuda::Gpu& gpu, void* stream) const;
  void enforce_preparation(const void* weights, Workspace prepared, size_t needed_bytes) const;

 private:
  // The workspace comes last, as one more operand.
  std::array<Footprint, operand_count + 1> footprints_;
  bool c_may_be_out_;
};

// The `align`, up to the default, that holds for every pointer that the problem uses.
int32_t common_alignment(const kreg_problem& problem, const kreg_operands& operands);

}  // namespace kreg::core
