// The kernels of grouped, gated and block-scaled products: their forms in configs/plugins/gemm_tensorop/grouped.toml,
// and their parameters. A dense product is a single group.
#pragma once

#include "common/device/scheduler/groups.hpp"
#include "common/device/stages/matrix.hpp"
#include "common/device/stages/portable_config.hpp"
#include "common/device/stages/wgmma_config.hpp"
#include "common/sdk/table.hpp"

namespace kreg {

// Of the depth that one scale covers. It is one step of an fp8 kernel.
inline constexpr int scale_depth = 128;

// Null without block scales, when they all count as 1. Strides count scales.
struct BlockScales {
  const float *a = nullptr, *b = nullptr;
  int64_t b_batch_stride = 0;
  uint32_t b_step_stride = 0, b_block_stride = 0;
  int block_shift = 0;  // from a column to its block
};

struct GroupedInputs {
  StridedMatrix a, b;
  const int32_t* row_index = nullptr;
  Gating gating;
  BlockScales scales;

#ifdef __CUDACC__
  // The row of A for one of the output's. A row past the group's end stands for its last.
  KREG_DEVICE uint32_t a_row(int row, Range group) const {
    row = min(row, group.end - 1);
    return row_index == nullptr ? row : max(min(row_index[row], a.rows - 1), 0);
  }

  // From the first scale of a step.
  KREG_DEVICE uint32_t b_scale_offset(int column) const {
    return (min(column, b.rows - 1) >> scales.block_shift) * scales.b_block_stride;
  }
  KREG_DEVICE const float* a_scales(uint32_t step) const {
    return scales.a + uint64_t{step} * static_cast<uint32_t>(a.rows);
  }
  KREG_DEVICE const float* b_scales(int batch, uint32_t step) const {
    return scales.b + times(batch, scales.b_batch_stride) + uint64_t{step} * scales.b_step_stride;
  }
#endif
};

// The axes of A's maps are the depth, the rows, none, and the batch. B's third axis leads from a gate to its partner.
// Halves are for a pair of blocks, and for B's edge. A B whose columns are contiguous has only `b_half`, of one panel.
struct RowsLoaderParams {
  TensorMap a_whole, a_half, a_strip, b_whole, b_half;
  int strip_lines;                 // fewer than a strip's rows only if A has no more
  int a_batch_step, b_batch_step;  // 0 if the batches share the operand, else 1
  bool has_halves;
  GroupedInputs inputs;
};

// Both maps are windows over the depth: see RowWindow.
struct DepthsLoaderParams {
  TiledOperand a, b;
};

struct GroupedMmaParams {
  GroupedInputs inputs;
  EpilogueParams epilogue;
  GroupSchedule schedule;
};

// The kernels whose A has its depth contiguous take groups of rows, and the others groups of the depth.
constexpr kreg_ragged ragged_side(bool a_k_major) { return a_k_major ? KREG_RAGGED_M : KREG_RAGGED_K; }

extern const Rows<WgmmaConfig> grouped_wgmma_rows;
extern const Rows<WgmmaConfig> gated_wgmma_rows;
extern const Rows<PortableConfig> grouped_mma_rows;

}  // namespace kreg
