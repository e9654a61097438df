// The forms of configs/plugins/gemm_tensorop.toml, and their kernels' parameters.
#pragma once

#include "common/host/table.hpp"
#include "common/portable/config.hpp"
#include "common/wgmma/config.hpp"

namespace kreg {

// TMA takes far longer to fill a line with zeros than to fetch one. So a k-major matrix that ends within a tile has a
// second map, whose box is just the lines that are there; the rest of that tile's products are never stored.
struct MatrixOperand {
  TiledOperand whole, edge;
  int whole_tiles;  // INT32_MAX if every tile goes by `whole`
  int edge_lines;
};

struct MatrixLoaderParams {
  MatrixOperand a, b;
};

extern const Rows<WgmmaConfig> gemm_wgmma_rows;
extern const Rows<PortableConfig> gemm_mma_rows;

}  // namespace kreg
