// The narrow GEMM kernel, for a short k with a short side of the output, and for batches of small matrices. A tile's
// sums pass through shared memory, so that its threads store neighbouring elements.
#pragma once

#include "common/device/epilogue/lean_params.hpp"
#include "common/device/stages/narrow_config.hpp"
#include "common/sdk/table.hpp"

namespace kreg {

struct NarrowGemmParams {
  // In sums. The padding keeps a warp's rows in different banks.
  static constexpr int staged_pitch = NarrowConfig::side + quad_columns;
  static constexpr int staged_bytes = NarrowConfig::side * staged_pitch * sizeof(float);  // of one warp

  NarrowInputs inputs;
  Divisor tile_columns, tile_rows, inner_batches;
  bool flat;  // the epilogue takes a packed output as rows of one quad
  LeanParams epilogue;
};

extern const Rows<NarrowConfig> gemm_narrow_rows;

}  // namespace kreg
