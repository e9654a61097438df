// The parameters of an unstaged kernel. It serves outputs with a short side, where an element of the larger input is
// used only once, and so gains nothing from shared memory.
#pragma once

#include "common/device/epilogue/lean_params.hpp"
#include "common/device/scheduler/schedule.hpp"
#include "common/device/stages/matrix.hpp"
#include "common/sdk/table.hpp"

namespace kreg {

struct UnstagedConfig {
  kreg_type type;  // f16 stands for bf16 too

  static constexpr int warps = 4;
  static constexpr int blocks_per_sm = 4;
  static constexpr int side = 16;  // of a warp's tile
  static constexpr int unit_bytes = 16;
  static constexpr int chunk_bytes = 4 * unit_bytes;  // of one line, which four lanes load
  static constexpr int chunks_per_step = 4;
  static constexpr int step_bytes = chunks_per_step * chunk_bytes;
};

struct UnstagedParams {
  MatrixPair inputs;  // each line is whole units along the depth
  Schedule schedule;  // a turn for each warp
  LeanParams epilogue;
};

extern const Rows<UnstagedConfig> gemm_unstaged_rows;

}  // namespace kreg
