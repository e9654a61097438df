// One description for where every layout keeps its elements.
#pragma once

#include "common/arithmetic.hpp"

namespace kreg {

// Which matrix of a batch: gemm's batch and head, or a convolution's group as the inner one.
struct BatchIndex {
  int outer, inner;
};

inline constexpr int max_row_digits = 4;

// A row number as digits, innermost first: a pixel's w, h, d and image, or a row within and among interleaved blocks.
struct RowIndex {
  int digits[max_row_digits];
};

struct RowRadix {
  int divisors = 0;  // one fewer than the digits in use
  Divisor sizes[max_row_digits - 1];

  [[nodiscard]] KREG_HOST_DEVICE constexpr RowIndex split(int row) const {
    RowIndex index{{row, 0, 0, 0}};
    if (divisors == 0) return index;
    for (int digit = 0; digit < max_row_digits - 1; ++digit) {
      if (digit < divisors) {
        const Divisor::Result parts = sizes[digit].divide(index.digits[digit]);
        index.digits[digit] = parts.remainder;
        index.digits[digit + 1] = parts.quotient;
      }
    }
    return index;
  }

  // The same with no branches, where all the sizes are set.
  [[nodiscard]] KREG_HOST_DEVICE constexpr RowIndex split_in_four(int row) const {
    const Divisor::Result w = sizes[0].divide(row);
    const Divisor::Result h = sizes[1].divide(w.quotient);
    const Divisor::Result d = sizes[2].divide(h.quotient);
    return {{w.remainder, h.remainder, d.remainder, d.quotient}};
  }
};

// Batches that are one row short along either of the first two digits, as the later phases of a strided dgrad can be.
// The inner batch goes with the first digit.
struct MissingRows {
  BatchIndex from{INT32_MAX, INT32_MAX};  // the first short batch
  int digits[2] = {};

  [[nodiscard]] KREG_HOST_DEVICE constexpr bool include(BatchIndex batch, const RowIndex& row) const {
    return (batch.inner >= from.inner && row.digits[0] == digits[0]) ||
           (batch.outer >= from.outer && row.digits[1] == digits[1]);
  }
};

// Indices are never negative, and saying so halves the instructions of a 64-bit product.
KREG_HOST_DEVICE constexpr int64_t times(int index, int64_t stride) { return static_cast<uint32_t>(index) * stride; }

// An element's offset is the sum of one part for its batch and row and one for its column, in elements.
// A vector is a view that has no stride along the other side.
struct View {
  static constexpr int unblocked = 31;

  int64_t outer_stride = 0;
  int64_t inner_stride = 0;
  int64_t row_strides[max_row_digits] = {};
  // Columns come in blocks of 2^block_shift: interleaved channels, or the two parts of a complex number.
  int64_t column_stride = 0;
  int64_t block_stride = 0;
  int block_shift = unblocked;

  [[nodiscard]] KREG_HOST_DEVICE constexpr int64_t row_offset(BatchIndex batch, const RowIndex& row) const {
    int64_t offset = times(batch.outer, outer_stride) + times(batch.inner, inner_stride);
    for (int digit = 0; digit < max_row_digits; ++digit) offset += times(row.digits[digit], row_strides[digit]);
    return offset;
  }

  [[nodiscard]] KREG_HOST_DEVICE constexpr int64_t column_offset(int column) const {
    const int block = column >> block_shift;
    return times(block, block_stride) + times(column - (block << block_shift), column_stride);
  }

  // Whether `count` columns from `column` on lie side by side.
  [[nodiscard]] KREG_HOST_DEVICE constexpr bool contiguous(int column, int count) const {
    return column_stride == 1 && column >> block_shift == (column + count - 1) >> block_shift;
  }

  // Whether every aligned group of `count` columns lies side by side, at an offset that `count` divides.
  [[nodiscard]] constexpr bool vectorizable(int count) const {
    int64_t strides = outer_stride | inner_stride | block_stride;
    for (const int64_t stride : row_strides) strides |= stride;
    return contiguous(0, count) && strides % count == 0;
  }
};

}  // namespace kreg
