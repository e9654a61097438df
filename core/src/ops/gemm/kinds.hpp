// The rules of the special kinds of gemm: quantised weights, block scales, gates and grouped products.
#pragma once

#include "src/ops/resolver.hpp"

namespace kreg::core::gemm {

constexpr int64_t rows_of_a(const kreg_problem& problem) { return problem.a_rows != 0 ? problem.a_rows : problem.m; }

// Derives their keys, and checks that the others go with them. The types and the output's layout are resolved.
void resolve_kinds(Resolver& resolver);

// The scales, offsets and indices.
void place_operands_of_kinds(Resolver& resolver);

}  // namespace kreg::core::gemm
