// What the host and the device code agree on.
#pragma once

#include <type_traits>

#include "common/sdk/table.hpp"
#include "reference/definition/conv.hpp"
#include "reference/definition/special.hpp"

namespace kreg {
namespace reference {

inline constexpr int block_threads = 256;

struct Config {
  kreg_op op = KREG_OP_GEMM;  // conv stands for dwconv too
  SumKind sum = SumKind::real;
  int rows = 0;  // of one block's results
  int columns = 0;
};

template <Config config>
using OperationOf =
    std::conditional_t<is_special(config.sum), SpecialGemm, std::conditional_t<config.op == KREG_OP_GEMM, Gemm, Conv>>;

// Few long sums are cut into slices, so that they fill the GPU.
template <class Operation>
struct SlicedContraction {
  Contraction<Operation> job;
  int64_t slices;
  void* partials;  // with several slices: every result's share, slice after slice
};

KREG_PLAIN int64_t count_tiles(const Extents& extents, int rows, int columns) {
  return extents.batches * pieces(extents.rows, rows) * pieces(extents.columns, columns);
}

}  // namespace reference

extern const Rows<reference::Config> square_rows;
extern const Rows<reference::Config> column_rows;
extern const Rows<reference::Config> join_slices_rows;
extern const Rows<reference::Config> column_sums_rows;

}  // namespace kreg
