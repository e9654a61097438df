// Where the elements of a gemm lie.
#pragma once

#include "reference/definition/contraction.hpp"

namespace kreg::reference {

// A batch of matrices in any layout. `row` and `col` are the interleaved layouts with groups of one.
class Matrices {
 public:
  Matrices(kreg_layout layout, int64_t ld, int64_t heads, int64_t batch_stride, int64_t head_stride)
      : ld_(ld),
        heads_(heads),
        batch_stride_(batch_stride),
        head_stride_(head_stride),
        group_bits_(group_bits(layout)),
        by_rows_(layout == KREG_LAYOUT_ROW || layout == KREG_LAYOUT_ROW32 || layout == KREG_LAYOUT_ROW64) {}

  [[nodiscard]] KREG_PLAIN int64_t matrix(int64_t batch) const {
    return batch / heads_ * batch_stride_ + batch % heads_ * head_stride_;
  }
  [[nodiscard]] KREG_PLAIN int64_t row(int64_t r) const { return by_rows_ ? outer(r) : inner(r); }
  [[nodiscard]] KREG_PLAIN int64_t column(int64_t c) const { return by_rows_ ? inner(c) : outer(c); }
  [[nodiscard]] KREG_PLAIN int64_t at(int64_t batch, int64_t r, int64_t c) const {
    return matrix(batch) + row(r) + column(c);
  }

 private:
  static int group_bits(kreg_layout layout) {
    if (layout == KREG_LAYOUT_ROW32 || layout == KREG_LAYOUT_COL32) return 5;
    return layout == KREG_LAYOUT_ROW64 || layout == KREG_LAYOUT_COL64 ? 6 : 0;
  }
  [[nodiscard]] KREG_PLAIN int64_t outer(int64_t index) const {
    return (index >> group_bits_) * ld_ + (index & ((1 << group_bits_) - 1));
  }
  [[nodiscard]] KREG_PLAIN int64_t inner(int64_t index) const { return index << group_bits_; }

  int64_t ld_;
  int64_t heads_;
  int64_t batch_stride_;
  int64_t head_stride_;
  int group_bits_;
  bool by_rows_;
};

class Gemm {
 public:
  static constexpr bool has_padding = false;
  static constexpr bool is_routed = false;
  using Row = int64_t;
  using Column = int64_t;
  struct Step {
    int64_t a;
    int64_t b;
  };

  explicit Gemm(const kreg_problem& p)
      : extents_{p.batch * p.heads, p.m, p.n, p.k},
        a_(p.a_layout, p.lda, p.heads, p.a_batch_stride, p.a_head_stride),
        b_(p.b_layout, p.ldb, p.heads, p.b_batch_stride, p.b_head_stride),
        c_(p.out_layout, p.ldc, p.heads, p.c_batch_stride, p.c_head_stride),
        out_(p.out_layout, p.ldo, p.heads, p.out_batch_stride, p.out_head_stride) {}

  [[nodiscard]] Extents extents() const { return extents_; }
  [[nodiscard]] KREG_PLAIN Row row(int64_t batch, int64_t i) const { return a_.matrix(batch) + a_.row(i); }
  [[nodiscard]] KREG_PLAIN Step step(int64_t /*batch*/, int64_t l) const { return {a_.column(l), b_.row(l)}; }
  [[nodiscard]] KREG_PLAIN int64_t column(int64_t batch, int64_t j) const { return b_.matrix(batch) + b_.column(j); }
  KREG_PLAIN static int64_t locate_a(Row row, const Step& step) { return row + step.a; }
  [[nodiscard]] KREG_PLAIN Target target(int64_t batch, int64_t i, int64_t j) const {
    return {out_.at(batch, i, j), c_.at(batch, i, j), i, j};
  }

 private:
  Extents extents_;
  Matrices a_;
  Matrices b_;
  Matrices c_;
  Matrices out_;
};

}  // namespace kreg::reference
