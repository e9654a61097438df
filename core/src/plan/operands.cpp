#include "src/plan/operands.hpp"

#include <algorithm>
#include <bit>

namespace kreg::core {
namespace {

constexpr size_t workspace_alignment = 16;

Footprint footprint_of(kreg_operand id, const Resolved& resolved, const kreg_candidate& candidate) {
  if (id == KREG_OPERAND_B && resolved.problem.w_format != 0 && candidate.prepared_bytes != 0) {
    return Footprint::solid(candidate.prepared_bytes, workspace_alignment);
  }
  Footprint footprint = resolved.footprints[id];
  if (!footprint.holds_pointers) footprint.alignment = std::max<size_t>(footprint.alignment, resolved.problem.align);
  return footprint;
}

}  // namespace

bool OperandRules::Region::may_be(const Region& target) const {
  return operand != nullptr && operand->access == Operand::Access::input_or_out && target.operand != nullptr &&
         target.operand->id == KREG_OPERAND_OUT;
}

void OperandRules::Region::require_aligned(uintptr_t start) const {
  if (start == 0) fail(KREG_INVALID, name(), ": is null");
  if ((start & (footprint.alignment - 1)) != 0) {
    fail(KREG_INVALID, name(), ": is aligned to ", size_t{1} << std::countr_zero(start), " bytes, but the plan needs ",
         footprint.alignment, operand == nullptr ? "" : " (its `align`, and at least one number)");
  }
}

// For a written region whose extent meets the other's.
void OperandRules::Region::require_apart(uintptr_t start, const Region& other, uintptr_t other_start) const {
  const bool in_place = start == other_start && other.may_be(*this);
  if (in_place && lie_alike(footprint, other.footprint)) return;
  switch (elements_meet(start, footprint, other_start, other.footprint)) {
    case Answer::no: return;
    case Answer::undecided:
      fail(KREG_INVALID, name(), ": may overlap ", other.name(), "; their strides are too entangled to tell");
    case Answer::yes:
      fail(KREG_INVALID, name(), ": overlaps ", other.name(), in_place ? ", whose strides or element size differ" : "");
  }
}

OperandRules::OperandRules(const Resolved& resolved, const kreg_candidate& candidate)
    : weights_(footprint_of(KREG_OPERAND_B, resolved, candidate)), workspace_bytes_(candidate.workspace_bytes) {
  for (const Operand& operand : resolved.operation->operands) {
    const Footprint footprint =
        operand.keeps_align() ? footprint_of(operand.id, resolved, candidate) : resolved.footprints[operand.id];
    if (footprint.bytes != 0) regions_.push_back({&operand, footprint});
  }
  if (workspace_bytes_ != 0) regions_.push_back({nullptr, Footprint::solid(workspace_bytes_, workspace_alignment)});
}

kreg_operands OperandRules::enforce(const kreg_operands& operands, Workspace workspace) const {
  if (workspace.bytes < workspace_bytes_) {
    fail(KREG_INVALID, "workspace: has ", workspace.bytes, " bytes, but the plan needs ", workspace_bytes_);
  }
  kreg_operands used;
  for (const Region& region : regions_) {
    const uintptr_t start = region.address(operands, workspace);
    if (region.is_left_out(start)) continue;
    region.require_aligned(start);
    if (region.operand != nullptr) region.operand->pointer.set(used, start);
  }
  for (const Region& target : regions_) {
    if (!target.is_written() || target.footprint.holds_pointers) continue;
    const uintptr_t start = target.address(operands, workspace);
    for (const Region& other : regions_) {
      const uintptr_t other_start = other.address(operands, workspace);
      if (&other != &target && extents_meet(start, target.footprint.bytes, other_start, other.footprint.bytes)) {
        target.require_apart(start, other, other_start);
      }
    }
  }
  return used;
}

void OperandRules::enforce_reach(const kreg_operands& operands, Workspace workspace, cuda::Gpu& gpu,
                                 void* stream) const {
  for (const Region& region : regions_) {
    const uintptr_t start = region.address(operands, workspace);
    if (!region.is_left_out(start)) gpu.require_reach(region.name(), start, stream);
  }
}

void OperandRules::enforce_preparation(const void* weights, Workspace prepared, size_t needed_bytes) const {
  const auto from = reinterpret_cast<uintptr_t>(weights);
  const auto to = reinterpret_cast<uintptr_t>(prepared.data);
  if (from == 0 || from % weights_.alignment != 0) {
    fail(KREG_INVALID, "weights: must be an address aligned to ", weights_.alignment, " bytes");
  }
  if (to == 0 || to % workspace_alignment != 0) {
    fail(KREG_INVALID, "prepared: must be an address aligned to ", workspace_alignment, " bytes");
  }
  if (prepared.bytes < needed_bytes) {
    fail(KREG_INVALID, "prepared: has ", prepared.bytes, " bytes, but the plan needs ", needed_bytes);
  }
  if (extents_meet(from, weights_.bytes, to, needed_bytes)) fail(KREG_INVALID, "prepared: overlaps weights");
}

int32_t common_alignment(const kreg_problem& problem, const kreg_operands& operands) {
  constexpr uintptr_t most = default_problem.align;
  uintptr_t bits = most;
  for (const Operand& operand : operation_of(problem.op).operands) {
    const uintptr_t address = operand.pointer.get(operands);
    const bool is_array = problem.pointer_arrays != 0 && operand.id <= KREG_OPERAND_OUT;
    if (address % most != 0 && operand.keeps_align() && !is_array && operand.is_used(problem)) bits |= address;
  }
  return int32_t{1} << std::countr_zero(bits);
}

}  // namespace kreg::core
