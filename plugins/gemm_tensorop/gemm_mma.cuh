// The mma.sync mainloop over two plain matrices.
#pragma once

#include "common/mma/mainloop.cuh"
#include "common/portable/matrix_loader.cuh"

namespace kreg {

template <PortableConfig Config>
using GemmMma = MmaMainloop<Config, MatrixPairLoader<Config>>;

}  // namespace kreg
