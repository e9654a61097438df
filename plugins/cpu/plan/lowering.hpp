#pragma once

#include <vector>

#include "cpu/kernels/rows.hpp"

namespace kreg::cpu {

// The products that make up a gemm or a convolution of any kind: one, but for a strided dgrad.
std::vector<Product> products_of(const kreg_problem& problem);

}  // namespace kreg::cpu
