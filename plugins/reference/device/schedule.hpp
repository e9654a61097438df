// The kernel, the grid and the workspace for a problem on a GPU.
#pragma once

#include "reference/device/rows.hpp"

namespace kreg::reference {

// The row of a form that takes the problem's operation and kind of sum.
const Row<Config>& row_for(Rows<Config> rows, const kreg_problem& problem);

// The workspace holds the partial sums, then the values for the column sums.
struct Schedule {
  Extents extents;
  const Row<Config>* row;
  int64_t slices = 1;
  size_t sum_bytes;
  bool column_sums;

  explicit Schedule(const kreg_problem& problem);

  [[nodiscard]] int64_t tiles() const { return count_tiles(extents, row->config.rows, row->config.columns); }
  [[nodiscard]] size_t partial_bytes() const { return slices > 1 ? slices * extents.results() * sum_bytes : 0; }
  [[nodiscard]] size_t value_bytes() const { return column_sums ? extents.results() * sizeof(double) : 0; }
};

}  // namespace kreg::reference
