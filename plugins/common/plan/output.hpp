// The host's side of the epilogue: which path an output takes, and the kernel parameters that say so.
#pragma once

#include <kreg/kreg.h>

#include "common/device/epilogue/params.hpp"
#include "common/plan/output_problem.hpp"

namespace kreg {

// Where the rows and columns of a kernel's product lie in a problem's operands.
struct OutputShape {
  int64_t rows = 0, columns = 0;
  int64_t outer_batches = 1, inner_batches = 1;
  int64_t columns_per_inner_batch = 0;
  RowRadix row_radix;
  MissingRows missing_rows;  // only of rows that have several digits, and so never leave by TMA
  View out, c;
  View row_vector{.row_strides = {1}};
  View column_vector{.column_stride = 1};
  bool transposed = false;    // the problem's columns, which have the bias, are the kernel's rows
  bool grouped_rows = false;  // each batch has its own range of them
  Gating gating;              // `columns` counts the product's, of which the output then has half

  [[nodiscard]] int64_t batches() const { return outer_batches * inner_batches; }
};

// What a kernel's epilogue was compiled for.
struct FastPath : StoreConfig {
  int warp_columns = 0;
};

// Turns the sums of stored integers into the wanted ones: factor * sum + offset, plus the terms that have data.
struct Correction {
  int32_t factor = 1, offset = 0;
  Term row_term, column_term;
};

// Null if the epilogue can serve the problem's output types, else why not.
const char* epilogue_objection(const OutputProblem& problem);

bool needs_correction(const OutputProblem& problem);

// The way out for the problem's own scalars. Only in a kernel that has the general path may those of a run still need
// it.
StoreMode store_mode(const OutputProblem& problem, const OutputShape& shape, const FastPath& fast);

// All but the split and the column sums, which lie in the workspace. `mode` is what store_mode() gave.
EpilogueParams bind_output(const OutputProblem& problem, const OutputShape& shape, const FastPath& fast, StoreMode mode,
                           const kreg_operands& operands, const Correction& correction);

DeviceScalars device_scalars(const kreg_operands& operands);

// A whole number as wrapping 32-bit arithmetic sees it.
int32_t wrapped(int64_t value);
Number number(double value);

}  // namespace kreg
