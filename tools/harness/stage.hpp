// The operands of one problem on a machine.
#pragma once

#include <vector>

#include "harness/buffer.hpp"
#include "harness/recipe.hpp"

namespace kreg::harness {

struct StagedOperand {
  kreg_operand which;
  Tensor tensor;
  Buffer buffer;
  Block image;  // on the host: what an input was given, or what an output should hold

  [[nodiscard]] bool is_output() const { return info_of(which).written != 0; }
  [[nodiscard]] std::byte* host_data() const { return buffer.data_in(image); }
};

class Stage {
 public:
  Stage(Machine& machine, Fence fence);

  // Gives each operand of a resolved problem its memory, with no more alignment than the problem promises.
  void place(const Problem& problem);
  // Generates the inputs and enqueues their upload.
  void load(const Recipe& recipe);
  void poison_outputs() const;

  [[nodiscard]] Operands operands() const;
  [[nodiscard]] StagedOperand& operator[](kreg_operand which) { return operands_.at(which); }
  [[nodiscard]] auto begin() { return operands_.begin(); }
  [[nodiscard]] auto end() { return operands_.end(); }

 private:
  Machine& machine_;
  Problem problem_;
  std::vector<StagedOperand> operands_;
};

// The alignment that a problem promises for one of its operands.
size_t alignment_of(const Problem& problem, const StagedOperand& operand);

}  // namespace kreg::harness
