// Enough copies of a problem's operands that a timed call finds none of its data in the L2 cache.
#pragma once

#include "harness/pointer_arrays.hpp"
#include "harness/rig.hpp"

namespace kreg::harness {

class Rotation {
 public:
  explicit Rotation(Rig& rig) : rig_(rig), memory_(*rig.machine, Side::device), arrays_(*rig.machine) {}

  // `problem` is resolved.
  void load(const Problem& problem);

  [[nodiscard]] size_t size() const { return copies_.size(); }
  [[nodiscard]] const Operands& next() { return copies_[next_++ % copies_.size()]; }
  void turn_to(size_t copy) { next_ = copy; }

 private:
  Rig& rig_;
  Block memory_;
  PointerArrays arrays_;
  std::vector<Operands> copies_;
  size_t next_ = 0;
};

}  // namespace kreg::harness
