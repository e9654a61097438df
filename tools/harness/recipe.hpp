// The data for one pass over a problem, and how far a right result may then lie from the reference.
#pragma once

#include <array>

#include "harness/distribution.hpp"

namespace kreg::harness {

enum class Data {
  small_integers,  // every sum is exact in the accumulator, in any order
  random,          // every bit of the types is used, as far as the output's range allows
  timing,          // the same, whatever saturates
};

struct Recipe {
  Data data;
  std::array<Distribution, operand_count> operands;
  Scalars scalars;  // within the classes of the problem's
  // Bounds before the result is rounded to its type; 0 demands the same bits.
  double out_error = 0;
  double column_sum_error = 0;
};

// `problem` is resolved.
Recipe make_recipe(const Problem& problem, Data data);

}  // namespace kreg::harness
