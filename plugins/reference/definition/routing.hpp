// Which part of a grouped product belongs to each expert.
#pragma once

#include "reference/definition/storage.hpp"

namespace kreg::reference {

KREG_PLAIN int64_t lesser(int64_t x, int64_t y) { return x < y ? x : y; }
KREG_PLAIN int64_t clamped(int64_t x, int64_t least, int64_t most) { return x < least ? least : lesser(x, most); }

struct Range {
  int64_t begin;
  int64_t end;
};

struct Routing {
  kreg_ragged ragged;
  const int32_t* ends;
  const int32_t* row_index;
  int64_t a_rows;

  // The expert's share of a side of this size, which is all of it unless it is the ragged one.
  [[nodiscard]] KREG_PLAIN Range share(kreg_ragged side, int64_t size, int64_t expert) const {
    if (side != ragged) return {0, size};
    Range range{0, 0};
    for (int64_t each = 0; each <= expert; ++each) range = {range.end, clamped(ends[each], range.end, size)};
    return range;
  }

  [[nodiscard]] KREG_PLAIN int64_t row_of_a(int64_t i) const {
    return row_index != nullptr ? clamped(row_index[i], 0, a_rows - 1) : i;
  }
};

}  // namespace kreg::reference
