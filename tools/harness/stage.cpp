#include "harness/stage.hpp"

#include <algorithm>

namespace kreg::harness {
namespace {

// All ones are a NaN in every float type. A and B differ so that their bits count under both `xor` and `and`.
std::byte poison_of(const StagedOperand& operand) {
  if (operand.tensor.bytes() == 0 || !operand.tensor.format().is_integer()) return std::byte{0xff};
  return operand.which == KREG_OPERAND_B ? std::byte{0x66} : std::byte{0x55};
}

}  // namespace

size_t alignment_of(const Problem& problem, const Tensor& tensor) {
  return std::max(problem.align, kreg_type_bits(tensor.type()) / (problem.planar != 0 ? 16 : 8));
}

Operands to_operands(const std::array<std::byte*, operand_count>& pointers) {
  return {.a = pointers[KREG_OPERAND_A],
          .b = pointers[KREG_OPERAND_B],
          .c = pointers[KREG_OPERAND_C],
          .out = pointers[KREG_OPERAND_OUT],
          .bias = pointers[KREG_OPERAND_BIAS],
          .row_scale = reinterpret_cast<const float*>(pointers[KREG_OPERAND_ROW_SCALE]),
          .col_scale = reinterpret_cast<const float*>(pointers[KREG_OPERAND_COL_SCALE]),
          .mask = pointers[KREG_OPERAND_MASK],
          .column_sums = pointers[KREG_OPERAND_COLUMN_SUMS]};
}

Stage::Stage(Machine& machine, Fence fence) : machine_(machine) {
  for (size_t i = 0; i < operand_count; ++i) {
    operands_.push_back({static_cast<kreg_operand>(i), {}, Buffer(machine, fence), Block(machine, Side::host)});
  }
}

void Stage::place(const Problem& problem) {
  for (StagedOperand& operand : operands_) {
    operand.tensor = Tensor(problem, operand.which);
    operand.buffer.place(operand.tensor.bytes(), alignment_of(problem, operand.tensor), poison_of(operand));
  }
}

void Stage::load(const Recipe& recipe) {
  machine_.synchronize();  // an earlier upload may still be reading the images
  for (StagedOperand& operand : operands_) {
    if (operand.is_output() || operand.tensor.bytes() == 0) continue;
    const uint64_t seed = static_cast<uint64_t>(recipe.data) * operand_count + operand.which;
    operand.buffer.prepare(operand.image);
    fill(operand.tensor, operand.host_data(), recipe.operands.at(operand.which), seed, poison_of(operand));
    operand.buffer.upload(operand.image);
  }
}

void Stage::poison_outputs() const {
  for (const StagedOperand& operand : operands_) {
    if (operand.is_output()) operand.buffer.poison();
  }
}

Operands Stage::operands() const {
  std::array<std::byte*, operand_count> pointers{};
  for (const StagedOperand& operand : operands_) pointers.at(operand.which) = operand.buffer.data();
  return to_operands(pointers);
}

}  // namespace kreg::harness
