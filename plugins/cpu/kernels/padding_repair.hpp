// Mends the sums of a packed product in which padding met an infinity or a NaN. finite.hpp has the reasoning.
#pragma once

#include <cmath>

#include "cpu/kernels/finite.hpp"
#include "cpu/kernels/gather.hpp"

namespace kreg::cpu {
inline namespace KREG_HOST_LEVEL {

template <class Number>
class PaddingRepair {
 public:
  PaddingRepair(const Gatherer<Number>& left, const Gatherer<Number>& right, Range rows, Range columns, Range depth)
      : left_(left),
        right_(right),
        rows_(rows),
        first_column_(columns.begin),
        depth_(depth),
        end_of_concern_(right.is_padded() ? rows.end() : rows.begin + (left.is_padded() ? 1 : 0)) {}

  // Whether `apply` has anything to do for these rows.
  [[nodiscard]] bool concerns(Range rows) const { return rows.begin < end_of_concern_; }

  // Takes the parts of a block from top to bottom, and those of one height from left to right. If the left factor is
  // padded, the block's first row has met every number of the right one; and likewise for its first column.
  KREG_ALWAYS_INLINE void apply(Number* sums, int64_t pitch, Range rows, Range columns) {
    if (left_.is_padded() && rows.begin == rows_.begin) is_needed_ |= !is_finite_row(sums, columns.count);
    if (right_.is_padded() && columns.begin == first_column_) is_needed_ = !is_finite_column(sums, pitch, rows.count);
    if (!is_needed_) return;
    end_of_concern_ = rows_.end();
    recompute_nans(sums, pitch, rows, columns);
  }

 private:
  static constexpr int64_t chunk = 256;

  static bool is_finite_row(const Number* sums, int64_t count) {
    FiniteProbe<Number> probe;
    int64_t i = 0;
    for (; i + lanes<Number> <= count; i += lanes<Number>) probe.add(load(sums + i));
    if (i < count) probe.add(load_first(sums + i, count - i));
    return probe.all_finite();
  }

  static bool is_finite_column(const Number* sums, int64_t pitch, int64_t count) {
    Number zero = 0;
    for (int64_t i = 0; i < count; ++i) zero += sums[i * pitch] * 0;
    return zero == 0;
  }

  [[gnu::noinline]] void recompute_nans(Number* sums, int64_t pitch, Range rows, Range columns) const {
    for (int64_t i = 0; i < rows.count; ++i) {
      for (int64_t j = 0; j < columns.count; ++j) {
        Number& sum = sums[i * pitch + j];
        if (std::isnan(sum)) sum = sum_without_padding(rows.begin + i, columns.begin + j);
      }
    }
  }

  // It stops at the first NaN, so inputs that are full of them cost little.
  [[nodiscard]] Number sum_without_padding(int64_t row, int64_t column) const {
    Number left[chunk + lanes<Number>];
    Number right[chunk + lanes<Number>];
    const Gatherer<Number>& padded = left_.is_padded() ? left_ : right_;
    double sum = 0;
    for (int64_t done = 0; done < depth_.count && !std::isnan(sum); done += chunk) {
      const Range depth = depth_.within(done, chunk);
      left_.by_depth(left, 0, {row, 1}, depth);
      right_.by_depth(right, 0, {column, 1}, depth);
      padded.for_each_unpadded(left_.is_padded() ? row : column, depth, [&](Range data) {
        for (int64_t l = data.begin; l < data.end(); ++l) sum += double{left[l]} * right[l];
      });
    }
    return static_cast<Number>(sum);
  }

  const Gatherer<Number>& left_;
  const Gatherer<Number>& right_;
  Range rows_;
  int64_t first_column_;
  Range depth_;
  int64_t end_of_concern_;
  bool is_needed_ = false;
};

}  // namespace KREG_HOST_LEVEL
}  // namespace kreg::cpu
