// Every family of operations.
#pragma once

#include "src/ops/collective/operation.hpp"
#include "src/ops/conv/operation.hpp"
#include "src/ops/gemm/operation.hpp"

namespace kreg::core {

inline constexpr std::array operations{&gemm::operation, &conv::operation, &collective::operation};

}  // namespace kreg::core
