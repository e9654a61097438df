#pragma once

#include "common/device/helpers/rows.hpp"
#include "common/device/ptx/ptx.cuh"

namespace kreg {

// One warp sums one row.
template <NoConfig>
struct SumRows {
  using Params = SumRowsParams;
  static constexpr int threads = helper_threads;
  static constexpr int min_blocks = 4;

  static KREG_DEVICE uint32_t word_sum(kreg_type type, uint32_t word) {
    if (type == KREG_TYPE_B1) return __popc(word);
    if (type == KREG_TYPE_S32) return word;
    return type == KREG_TYPE_U8 ? __dp4a(word, 0x01010101U, 0U) : __dp4a(static_cast<int>(word), 0x01010101, 0);
  }

  static KREG_DEVICE void run(const Params& params) {
    using Unit = Vector<uint32_t, 4>;
    int index = blockIdx.x * (threads / warp_size) + warp_index();
    const bool second = index >= params.operands[0].count;
    if (second) index -= params.operands[0].count;
    const SummedRows& operand = params.operands[second ? 1 : 0];
    wait_for_prior_grid();
    if (index >= operand.count) return;

    const kreg_type type = operand.from.type;
    const Divisor::Result row = operand.rows.divide(index);
    const Divisor::Result batch = operand.inner_batches.divide(row.quotient);
    const int64_t offset = operand.from.view.row_offset({batch.quotient, batch.remainder}, {{row.remainder}});
    const uint8_t* bytes = static_cast<const uint8_t*>(operand.from.data) + bytes_of(type, offset);

    uint32_t sum = 0;
    const int units = params.row_bytes / sizeof(Unit);
#pragma unroll 4
    for (int i = lane_index(); i < units; i += warp_size) {
      const Unit unit = reinterpret_cast<const Unit*>(bytes)[i];
      for (const uint32_t word : unit.values) sum += word_sum(type, word);
    }
    if (const int byte = units * sizeof(Unit) + lane_index(); byte < params.row_bytes)
      sum += type == KREG_TYPE_S32 ? uint32_t{bytes[byte]} << byte % 4 * 8 : word_sum(type, bytes[byte]);
    for (int distance = 1; distance < warp_size; distance *= 2) sum += __shfl_xor_sync(all_lanes, sum, distance);
    if (lane_index() == 0) operand.sums[index] = static_cast<int32_t>(sum);
  }
};

}  // namespace kreg
