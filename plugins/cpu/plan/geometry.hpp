// The shape of a convolution, as conv and dwconv both need it. Its axes are the last of three, so the innermost is
// always the third.
#pragma once

#include <vector>

#include "cpu/kernels/rows.hpp"

namespace kreg::cpu {

using Windows = std::array<Window, KREG_MAX_AXES>;

// How many sets of windows `windows_of` gives: one, but for a strided dgrad.
int64_t count_phases(const kreg_problem& conv);
// In wgrad, those of fprop.
std::vector<Windows> windows_of(const kreg_problem& conv);

// A filter is a tensor too, with k for its images and taps for its pixels.
struct Tensor {
  Position image;
  Position channel;
  std::array<Position, KREG_MAX_AXES> axes;
};

// The tensor that a pass takes as a, b or out. An output's steps hold every OutputPart that its epilogue uses.
Tensor tensor_of(const kreg_problem& conv, kreg_operand operand);

}  // namespace kreg::cpu
