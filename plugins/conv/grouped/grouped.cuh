// See conv/params/grouped.hpp.
#pragma once

#include "conv/grouped/wgrad.cuh"
#include "conv/grouped/windows.cuh"

namespace kreg {

template <GroupedConfig Config>
using Grouped = std::conditional_t<Config.wgrad, GroupedWgrad<Config>, GroupedGather<Config>>;

}  // namespace kreg
