// Validation, and the derivation of every key that was left out.
#pragma once

#include <array>

#include "src/problem/footprint.hpp"
#include "src/problem/keys.hpp"

namespace kreg::core {

inline constexpr size_t operand_count = KREG_OPERAND_COLUMN_SUMS + 1;

struct Resolved {
  kreg_problem problem;
  KeySet used;  // the keys whose values differ from what they would be if left out
  std::array<Footprint, operand_count> footprints;
  bool c_may_be_out;  // each element of C lies where the output's does

  // Whether no kernel is needed. A collective without elements still meets its peers.
  [[nodiscard]] bool is_empty() const {
    return footprints[KREG_OPERAND_OUT].bytes == 0 && !contains(collectives, problem.op);
  }
};

// Throws a KeyFailure for an invalid problem. A resolved problem resolves to itself.
Resolved resolve(const kreg_problem& problem);

// Whether the keys call for an operand, whatever its size. The problem need not be resolved.
bool uses_operand(const kreg_problem& problem, kreg_operand operand);

}  // namespace kreg::core
