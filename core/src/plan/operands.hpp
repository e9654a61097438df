#pragma once

#include <vector>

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

  [[nodiscard]] bool needs_memory() const { return !regions_.empty(); }

  // Refuses memory that is missing, misaligned or overlapping. Returns only the pointers that are used.
  [[nodiscard]] kreg_operands enforce(const kreg_operands& operands, Workspace workspace) const;
  // Refuses memory that is not for this GPU, whose context is current.
  void enforce_reach(const kreg_operands& operands, Workspace workspace, cuda::Gpu& gpu, void* stream) const;
  void enforce_preparation(const void* weights, Workspace prepared, size_t needed_bytes) const;

  // Calls visit(address, bytes) for each operand that is written.
  template <class Visit>
  void for_each_output(const kreg_operands& operands, Visit visit) const {
    for (const Region& region : regions_) {
      if (region.operand != nullptr && region.is_written()) visit(region.address(operands, {}), region.footprint.bytes);
    }
  }

 private:
  // An operand that the problem uses, or the workspace.
  struct Region {
    const Operand* operand;  // null for the workspace
    Footprint footprint;

    [[nodiscard]] const char* name() const { return operand != nullptr ? operand->pointer.name : "workspace"; }
    [[nodiscard]] bool is_written() const { return operand == nullptr || operand->access == Operand::Access::output; }
    [[nodiscard]] bool is_left_out(uintptr_t start) const {
      return start == 0 && operand != nullptr && operand->is_scalar();
    }
    [[nodiscard]] bool may_be(const Region& target) const;
    [[nodiscard]] uintptr_t address(const kreg_operands& operands, Workspace workspace) const {
      return operand != nullptr ? operand->pointer.get(operands) : reinterpret_cast<uintptr_t>(workspace.data);
    }
    void require_aligned(uintptr_t start) const;
    void require_apart(uintptr_t start, const Region& other, uintptr_t other_start) const;
  };

  std::vector<Region> regions_;
  Footprint weights_;
  size_t workspace_bytes_;
};

// The `align`, up to the default, that holds for every pointer that the problem uses.
int32_t common_alignment(const kreg_problem& problem, const kreg_operands& operands);

}  // namespace kreg::core
