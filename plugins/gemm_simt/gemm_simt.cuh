// The SIMT mainloop over two plain matrices.
#pragma once

#include "common/portable/matrix_loader.cuh"
#include "common/simt/mainloop.cuh"

namespace kreg {

template <PortableConfig Config>
using GemmSimt = SimtMainloop<Config, MatrixPairLoader<Config>>;

}  // namespace kreg
