// The forms of configs/plugins/gemm_tensorop.toml, and their kernels' parameters.
#pragma once

#include "common/device/stages/portable_config.hpp"
#include "common/device/stages/wgmma_config.hpp"
#include "common/sdk/table.hpp"

namespace kreg {

struct MatrixLoaderParams {
  TiledOperand a, b;
};

constexpr bool loads_a_to_registers(const WgmmaConfig& config) {
  return config.a_type == KREG_TYPE_TF32 && !config.a_k_major;
}

extern const Rows<WgmmaConfig> gemm_wgmma_rows;
extern const Rows<PortableConfig> gemm_mma_rows;

}  // namespace kreg
