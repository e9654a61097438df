#pragma once

#include "src/ops/footprint.hpp"
#include "src/ops/operation.hpp"

namespace kreg::core {

// A valid problem, with every key filled in.
struct Resolved {
  kreg_problem problem;
  const Operation* operation;
  KeySet used = {};  // the keys whose values differ from what they would be if left out
  std::array<Footprint, operand_count> footprints = {};  // by kreg_operand

  // Whether no kernel is needed. A collective without elements still meets its peers.
  [[nodiscard]] bool is_empty() const {
    return footprints[KREG_OPERAND_OUT].bytes == 0 && !contains(collectives, problem.op);
  }
};

}  // namespace kreg::core
