#include "harness/stage.hpp"

#include <kreg/quantized.h>

#include <algorithm>
#include <cstring>

namespace kreg::harness {
namespace {

// All ones are a NaN in every float type. A and B differ so that their bits count under both `xor` and `and`.
std::byte poison_of(const StagedOperand& operand) {
  if (operand.tensor.bytes() == 0 || !operand.tensor.format().is_integer()) return std::byte{0xff};
  return operand.which == KREG_OPERAND_B ? std::byte{0x66} : std::byte{0x55};
}

void clear_tiled_padding(const Problem& problem, const StagedOperand& b) {
  const Format& format = b.tensor.format();
  for (int64_t batch = 0; batch < problem.batch; ++batch) {
    for (int64_t j = 0; j < kreg_tiled_columns(problem.n); ++j) {
      for (int64_t l = j < problem.n ? problem.k : 0; l < kreg_tiled_depth(problem.k); ++l) {
        format.store(b.host_data(), batch * problem.b_batch_stride + kreg_tiled_index(format.bits, problem.k, j, l), 0);
      }
    }
  }
}

}  // namespace

size_t alignment_of(const Problem& problem, const StagedOperand& operand) {
  const bool is_index = operand.which == KREG_OPERAND_ENDS || operand.which == KREG_OPERAND_ROW_INDEX;
  int promised = is_index || info_of(operand.which).shape == KREG_SHAPE_SCALAR ? 1 : problem.align;
  if (operand.which == KREG_OPERAND_B && problem.b_layout == KREG_LAYOUT_TILED) promised = std::max(promised, 16);
  return std::max(promised, kreg_type_bits(operand.tensor.type()) / (problem.planar != 0 ? 16 : 8));
}

Stage::Stage(Machine& machine, Fence fence) : machine_(machine) {
  for (size_t i = 0; i < operand_table().size(); ++i) {
    operands_.push_back({static_cast<kreg_operand>(i), {}, Buffer(machine, fence), Block(machine, Side::host)});
  }
}

void Stage::place(const Problem& problem) {
  problem_ = problem;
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
    if (operand.which == KREG_OPERAND_ENDS) {
      std::memcpy(operand.host_data(), recipe.routing.ends.data(), operand.tensor.bytes());
    } else if (operand.which == KREG_OPERAND_ROW_INDEX) {
      std::memcpy(operand.host_data(), recipe.routing.row_index.data(), operand.tensor.bytes());
    } else {
      fill(operand.tensor, operand.host_data(), recipe.operands.at(operand.which), seed, poison_of(operand));
    }
    if (operand.which == KREG_OPERAND_B && problem_.b_layout == KREG_LAYOUT_TILED)
      clear_tiled_padding(problem_, operand);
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
