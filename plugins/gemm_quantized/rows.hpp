// The forms of configs/plugins/gemm_quantized.toml.
#pragma once

#include "common/sdk/table.hpp"
#include "gemm_quantized/params.hpp"

namespace kreg {

extern const Rows<QuantizedConfig> quantized_wgmma_rows;
extern const Rows<QuantizedConfig> quantized_mma_rows;

}  // namespace kreg
