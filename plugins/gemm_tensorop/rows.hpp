// The forms of configs/plugins/gemm_tensorop.toml, and their kernels' parameters.
#pragma once

#include "common/host/table.hpp"
#include "common/portable/config.hpp"
#include "common/wgmma/config.hpp"

namespace kreg {

struct MatrixLoaderParams {
  TiledOperand a, b;
};

extern const Rows<WgmmaConfig> gemm_wgmma_rows;
extern const Rows<PortableConfig> gemm_mma_rows;

}  // namespace kreg
