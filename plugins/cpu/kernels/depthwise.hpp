#pragma once

#include "cpu/kernels/direct.hpp"
#include "cpu/kernels/sliding.hpp"

namespace kreg::cpu {
inline namespace KREG_HOST_LEVEL {

template <DepthwiseConfig config>
using Depthwise = std::conditional_t<config.is_direct, Direct<config>, Sliding<config>>;

}  // namespace KREG_HOST_LEVEL
}  // namespace kreg::cpu
