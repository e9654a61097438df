// The data for one pass over a problem, and how far a right result may then lie from the reference.
#pragma once

#include <vector>

#include "harness/distribution.hpp"
#include "harness/routing.hpp"

namespace kreg::harness {

enum class Data {
  small_integers,  // every sum is exact in the accumulator, in any order
  random,          // every bit of the types is used, as far as the output's range allows
  timing,          // the same, whatever saturates
};

struct Recipe {
  Data data;
  std::vector<Distribution> operands;  // by kreg_operand
  Scalars scalars;                     // within the classes of the problem's
  Routing routing;
  // Bounds before the result is rounded to its type; 0 demands the same bits.
  double out_error = 0;
  double column_sum_error = 0;
  double pre_activation_error = 0;

  [[nodiscard]] double error_of(kreg_operand output) const {
    if (output == KREG_OPERAND_OUT) return out_error;
    return output == KREG_OPERAND_COLUMN_SUMS ? column_sum_error : pre_activation_error;
  }
};

// `problem` is resolved.
Recipe make_recipe(const Problem& problem, Data data);

}  // namespace kreg::harness
