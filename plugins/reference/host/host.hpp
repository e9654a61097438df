#pragma once

#include <kreg/problem.h>

namespace kreg::reference {

inline constexpr int host_tile_rows = 128;
inline constexpr int host_tile_columns = 128;
inline constexpr int host_tile_depth = 32;

void gemm_on_host(const kreg_problem& problem, const kreg_operands& operands, int threads);
void conv_on_host(const kreg_problem& problem, const kreg_operands& operands, int threads);

}  // namespace kreg::reference
