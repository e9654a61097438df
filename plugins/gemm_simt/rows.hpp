// The forms of configs/plugins/gemm_simt.toml.
#pragma once

#include "common/host/table.hpp"
#include "common/portable/config.hpp"
#include "gemm_simt/gemv_config.hpp"

namespace kreg {

extern const Rows<PortableConfig> gemm_simt_rows;
extern const Rows<GemvConfig> gemv_rows;

}  // namespace kreg
