// The mma.sync mainloop over two plain matrices.
#pragma once

#include "common/device/loader/matrix_loader.cuh"
#include "common/device/pipeline/portable.cuh"

namespace kreg {

template <PortableConfig Config>
struct GemmMma : MmaMainloop<Config, MatrixPairLoader<Config>> {
  // Turing makes each product of bits from three, which take more registers.
  static constexpr bool is_crowded = compiled_arch == 75 && Config.a_type == KREG_TYPE_B1;
  static constexpr int min_blocks = is_crowded ? 2 : Config.max_blocks_per_sm();
};

}  // namespace kreg
