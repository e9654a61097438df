// The SIMT mainloop over two plain matrices.
#pragma once

#include "common/device/loader/matrix_loader.cuh"
#include "common/device/pipeline/portable.cuh"

namespace kreg {

template <PortableConfig Config>
using GemmSimt = SimtMainloop<Config, MatrixPairLoader<Config>>;

}  // namespace kreg
