#include "harness/rotation.hpp"

#include <algorithm>

namespace kreg::harness {
namespace {

constexpr size_t most_copies = 2048;  // recording a longer graph takes longer than measuring it
constexpr size_t most_bytes = size_t{4} << 30;

}  // namespace

void Rotation::load(const Problem& problem) {
  Machine& machine = *rig_.machine;
  Stage& stage = rig_.stage;
  stage.place(problem);
  stage.load(make_recipe(problem, Data::timing));

  const auto alignment = static_cast<size_t>(timed_alignment(problem));
  const size_t grain = std::max(Machine::allocation_alignment, alignment);
  std::vector<size_t> offsets(operand_table().size());
  size_t stride = 0;
  for (const StagedOperand& operand : stage) {
    if (operand.tensor.bytes() == 0) continue;
    offsets.at(operand.which) = stride + (alignment < grain ? alignment_of(problem, operand) : 0);
    stride = round_up(offsets.at(operand.which) + operand.tensor.bytes(), grain);
  }
  // The weights of empty experts take up memory, but no cache.
  const size_t cached = problem.ragged == KREG_RAGGED_M ? live_bytes(problem) : stride;
  const size_t count = std::min({2 * static_cast<size_t>(rig_.device.l2_bytes) / std::max(cached, grain) + 1,
                                 most_bytes / std::max(stride, grain) + 1, most_copies});
  std::byte* first = memory_.reserve(count * stride + grain);
  first += -reinterpret_cast<uintptr_t>(first) % grain;

  for (const StagedOperand& operand : stage) {
    if (!operand.is_output())
      machine.copy(first + offsets.at(operand.which), operand.buffer.data(), operand.tensor.bytes());
  }
  for (size_t done = 1; done < count; done *= 2)
    machine.copy(first + done * stride, first, std::min(done, count - done) * stride);
  machine.synchronize();

  copies_.clear();
  for (size_t copy = 0; copy < count; ++copy) {
    Operands& operands = copies_.emplace_back();
    for (const StagedOperand& operand : stage) {
      if (operand.tensor.bytes() == 0) continue;
      set_operand(operands, info_of(operand.which), first + copy * stride + offsets.at(operand.which));
    }
  }
  arrays_.substitute(problem, copies_);
}

}  // namespace kreg::harness
