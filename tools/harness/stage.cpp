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

size_t alignment_of(const Problem& problem, const StagedOperand& operand) {
  const int promised = info_of(operand.which).shape == KREG_SHAPE_SCALAR ? 1 : problem.align;
  return std::max(promised, kreg_type_bits(operand.tensor.type()) / (problem.planar != 0 ? 16 : 8));
}

Stage::Stage(Machine& machine, Fence fence) : machine_(machine) {
  for (size_t i = 0; i < operand_table().size(); ++i) {
    operands_.push_back({static_cast<kreg_operand>(i), {}, Buffer(machine, fence), Block(machine, Side::host)});
  }
}

void Stage::place(const Problem& problem) {
  for (StagedOperand& operand : operands_) {
    operand.tensor = Tensor(problem, operand.which);
    operand.buffer.place(operand.tensor.bytes(), alignment_of(problem, operand), poison_of(operand));
  }
}

void Stage::load(const Recipe& recipe) {
  machine_.synchronize();  // an earlier upload may still be reading the images
  for (StagedOperand& operand : operands_) {
    if (operand.is_output() || operand.tensor.bytes() == 0) continue;
    const uint64_t seed = static_cast<uint64_t>(recipe.data) * operands_.size() + operand.which;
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
  Operands operands;
  for (const StagedOperand& operand : operands_) set_operand(operands, info_of(operand.which), operand.buffer.data());
  return operands;
}

}  // namespace kreg::harness
