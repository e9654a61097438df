// The special kinds of gemm: quantised weights, block scales, gates and grouped products.
#pragma once

#include <kreg/quantized.h>

#include "reference/definition/gemm.hpp"

namespace kreg::reference {

// Its columns are the output's, so with a gate each stands for two of b.
class SpecialGemm {
 public:
  static constexpr bool has_padding = false;
  static constexpr bool is_routed = true;
  using Row = Place;
  using Column = GatedPlaces;
  struct Step {
    Place a;
    Place b;
  };

  explicit SpecialGemm(const kreg_problem& p)
      : gemm_(p),
        extents_{p.batch, p.m, p.gate != KREG_GATE_NONE ? p.n / 2 : p.n, p.k},
        gate_(p.gate),
        code_bits_(p.b_layout == KREG_LAYOUT_TILED ? kreg_type_bits(p.b_type) : 0),
        b_batch_stride_(p.b_batch_stride),
        vector_batch_stride_(p.ragged == KREG_RAGGED_M ? p.n : 0),
        group_size_(p.scale_type != KREG_TYPE_NONE ? p.group_size : 1),
        group_columns_(p.scale_type != KREG_TYPE_NONE ? p.group_columns : 1),
        groups_(pieces(p.k, group_size_)),
        a_rows_(p.a_rows != 0 ? p.a_rows : p.m),
        scale_columns_(pieces(p.n, group_columns_)) {}

  [[nodiscard]] Extents extents() const { return extents_; }

  [[nodiscard]] KREG_PLAIN Row row(int64_t batch, int64_t i) const { return {gemm_.row(batch, i), i}; }

  [[nodiscard]] KREG_PLAIN Step step(int64_t batch, int64_t l) const {
    const Gemm::Step plain = gemm_.step(batch, l);
    const int64_t group = l / group_size_;
    return {{plain.a, group * a_rows_},
            {code_bits_ != 0 ? kreg_tiled_index(code_bits_, extents_.depth, 0, l) : plain.b,
             group * (has_square_blocks() ? 1 : scale_columns_)}};
  }

  [[nodiscard]] KREG_PLAIN Column column(int64_t batch, int64_t j) const {
    return {column_of_b(batch, gate_of(j)), column_of_b(batch, partner_of(j))};
  }

  KREG_PLAIN static Place locate_a(const Row& row, const Step& step) { return row + step.a; }

  [[nodiscard]] KREG_PLAIN Target target(int64_t batch, int64_t i, int64_t j) const {
    Target target = gemm_.target(batch, i, j);
    target.column = batch * vector_batch_stride_ + gate_of(j);
    target.partner = batch * vector_batch_stride_ + partner_of(j);
    return target;
  }

 private:
  // The scales of such blocks lie along k, and all others along n.
  [[nodiscard]] KREG_PLAIN bool has_square_blocks() const { return group_columns_ != 1; }

  // Without a gate, both are j.
  [[nodiscard]] KREG_PLAIN int64_t gate_of(int64_t j) const { return gate_ == KREG_GATE_PAIRS ? 2 * j : j; }
  [[nodiscard]] KREG_PLAIN int64_t partner_of(int64_t j) const {
    if (gate_ == KREG_GATE_NONE) return j;
    return gate_ == KREG_GATE_PAIRS ? 2 * j + 1 : j + extents_.columns;
  }

  [[nodiscard]] KREG_PLAIN Place column_of_b(int64_t batch, int64_t j) const {
    return {code_bits_ != 0 ? batch * b_batch_stride_ + kreg_tiled_index(code_bits_, extents_.depth, j, 0)
                            : gemm_.column(batch, j),
            batch * groups_ * scale_columns_ + j / group_columns_ * (has_square_blocks() ? groups_ : 1)};
  }

  Gemm gemm_;
  Extents extents_;
  kreg_gate gate_;
  int code_bits_;  // 0 unless b is tiled
  int64_t b_batch_stride_;
  int64_t vector_batch_stride_;  // of the bias and col_scale
  int64_t group_size_;
  int64_t group_columns_;
  int64_t groups_;
  int64_t a_rows_;
  int64_t scale_columns_;
};

}  // namespace kreg::reference
