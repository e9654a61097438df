#include "src/plan/operands.hpp"

#include <algorithm>
#include <bit>

namespace kreg::core {
namespace {

constexpr size_t workspace_index = operand_count;
constexpr size_t workspace_alignment = 16;
constexpr std::array<const char*, operand_count + 1> names{
    "a", "b", "c", "out", "bias", "row_scale", "col_scale", "mask", "column_sums", "workspace"};
constexpr std::array<size_t, 3> written{KREG_OPERAND_OUT, KREG_OPERAND_COLUMN_SUMS, workspace_index};

using Addresses = std::array<uintptr_t, operand_count + 1>;

constexpr size_t first_pointer = offsetof(kreg_operands, a);
constexpr size_t pointer_bytes = operand_count * sizeof(uintptr_t);
static_assert(offsetof(kreg_operands, scalars) == first_pointer + pointer_bytes);

Addresses addresses_of(const kreg_operands& operands) {
  Addresses addresses{};
  std::memcpy(addresses.data(), reinterpret_cast<const char*>(&operands) + first_pointer, pointer_bytes);
  return addresses;
}

}  // namespace

OperandRules::OperandRules(const Resolved& resolved, const kreg_candidate& candidate)
    : c_may_be_out_(resolved.c_may_be_out) {
  for (size_t i = 0; i < operand_count; ++i) {
    footprints_[i] = resolved.footprints[i];
    footprints_[i].alignment = std::max<size_t>(footprints_[i].alignment, resolved.problem.align);
  }
  footprints_[workspace_index] = Footprint::solid(candidate.workspace_bytes, workspace_alignment);
  if (resolved.problem.w_format != 0 && candidate.prepared_bytes != 0) {
    footprints_[KREG_OPERAND_B] = Footprint::solid(candidate.prepared_bytes, workspace_alignment);
  }
}

void OperandRules::enforce_preparation(const void* weights, Workspace prepared, size_t needed_bytes) const {
  const Footprint& source = footprints_[KREG_OPERAND_B];
  const auto from = reinterpret_cast<uintptr_t>(weights);
  const auto to = reinterpret_cast<uintptr_t>(prepared.data);
  if (from == 0 || from % source.alignment != 0) {
    fail(KREG_INVALID, "weights: must be an address aligned to ", source.alignment, " bytes");
  }
  if (to == 0 || to % workspace_alignment != 0) {
    fail(KREG_INVALID, "prepared: must be an address aligned to ", workspace_alignment, " bytes");
  }
  if (prepared.bytes < needed_bytes) {
    fail(KREG_INVALID, "prepared: has ", prepared.bytes, " bytes, but the plan needs ", needed_bytes);
  }
  if (extents_meet(from, source.bytes, to, needed_bytes)) fail(KREG_INVALID, "prepared: overlaps weights");
}

void OperandRules::enforce(kreg_operands& operands, Workspace workspace) const {
  if (workspace.bytes < footprints_[workspace_index].bytes) {
    fail(KREG_INVALID, "workspace: has ", workspace.bytes, " bytes, but the plan needs ",
         footprints_[workspace_index].bytes);
  }
  Addresses at = addresses_of(operands);
  at[workspace_index] = reinterpret_cast<uintptr_t>(workspace.data);
  for (size_t i = 0; i < at.size(); ++i) {
    if (footprints_[i].bytes == 0) {
      at[i] = 0;
    } else if (at[i] == 0) {
      fail(KREG_INVALID, names[i], ": is null");
    } else if ((at[i] & (footprints_[i].alignment - 1)) != 0) {
      fail(KREG_INVALID, names[i], ": is aligned to ", size_t{1} << std::countr_zero(at[i]),
           " bytes, but the plan needs ", footprints_[i].alignment,
           i == workspace_index ? "" : " (its `align`, and at least one number)");
    }
  }
  for (const size_t target : written) {
    if (at[target] == 0) continue;
    for (size_t i = 0; i < at.size(); ++i) {
      if (at[i] == 0 || i == target) continue;
      const bool in_place = target == KREG_OPERAND_OUT && i == KREG_OPERAND_C && at[i] == at[target];
      if (in_place && c_may_be_out_) continue;
      if (!extents_meet(at[i], footprints_[i].bytes, at[target], footprints_[target].bytes)) continue;
      const Answer meet = elements_meet(at[i], footprints_[i], at[target], footprints_[target]);
      if (meet == Answer::yes) {
        fail(KREG_INVALID, names[target], ": overlaps ", names[i],
             in_place ? ", whose strides or element size differ" : "");
      }
      if (meet == Answer::undecided) {
        fail(KREG_INVALID, names[target], ": may overlap ", names[i], "; their strides are too entangled to tell");
      }
    }
  }
  std::memcpy(reinterpret_cast<char*>(&operands) + first_pointer, at.data(), pointer_bytes);
}

void OperandRules::enforce_reach(const kreg_operands& operands, Workspace workspace, cuda::Gpu& gpu,
                                 void* stream) const {
  Addresses at = addresses_of(operands);
  at[workspace_index] = reinterpret_cast<uintptr_t>(workspace.data);
  for (size_t i = 0; i < at.size(); ++i) {
    if (footprints_[i].bytes != 0) gpu.require_reach(names[i], at[i], stream);
  }
}

int32_t common_alignment(const kreg_problem& problem, const kreg_operands& operands) {
  const Addresses at = addresses_of(operands);
  uintptr_t bits = default_problem.align;
  for (size_t i = 0; i < operand_count; ++i) {
    if (uses_operand(problem, static_cast<kreg_operand>(i))) bits |= at[i];
  }
  return int32_t{1} << std::countr_zero(bits);
}

}  // namespace kreg::core
