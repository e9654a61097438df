// Small valid problems that mix every key. Half are plain enough for the fastest kernels, in all but a few keys.
#pragma once

#include <kreg/kreg.hpp>

#include "dice.hpp"

namespace kreg::test {

// `op` is gemm, conv or dwconv. The problem is not resolved.
Problem random_problem(kreg_op op, Dice& dice);
// A gemm with quantised weights, block scales, a gate or experts, or several of them.
Problem random_special_gemm(Dice& dice);

}  // namespace kreg::test
