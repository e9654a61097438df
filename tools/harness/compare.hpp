// Judges one output against the reference's, number by number.
#pragma once

#include <string>

#include "harness/tensor.hpp"

namespace kreg::harness {

struct Tolerance {
  double error = 0;  // before rounding to the output's type; 0 demands equal values
  // Optional: the reference's results before that rounding, in the same slots. With them, a result may round the other
  // way only within `error` of a tie; without, it may be one step off.
  const std::byte* unrounded = nullptr;
  kreg_type unrounded_type = KREG_TYPE_F32;
  double zero_point = 0;  // what the output adds to them
};

// How many numbers are wrong, the box around them and the first few; empty if none is. Gaps must keep their bits.
// All NaNs are equal, and in a complex tensor so are all parts that are not finite.
std::string compare(const Tensor& tensor, const std::byte* got, const std::byte* want, const Tolerance& tolerance);

// Why a comparison with these results would prove little; empty if it would be sound. Only the first `written`
// slots hold results.
std::string doubt(const Tensor& tensor, const std::byte* want, double zero_point, size_t written = SIZE_MAX);

}  // namespace kreg::harness
