// The sums on the host: tiles of results, shared among threads.
#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "reference/definition/contraction.hpp"
#include "reference/host/host.hpp"
#include "reference/host/parallel.hpp"

namespace kreg::reference {

// Each element of b is decoded once for all the tile's rows, and each element of a once for all its columns.
template <class Operation, class Sum>
class HostTile {
 public:
  HostTile(const Contraction<Operation>& job, int64_t index)
      : job_(job),
        first_j_(take_digit(index, pieces(job.extents.columns, host_tile_columns)) * host_tile_columns),
        first_i_(take_digit(index, pieces(job.extents.rows, host_tile_rows)) * host_tile_rows),
        batch_(index) {
    const Range rows = job.rows_of(batch_);
    first_i_ += rows.begin;
    if (first_i_ >= rows.end) return;
    height_ = lesser(host_tile_rows, rows.end - first_i_);
    width_ = lesser(host_tile_columns, job.extents.columns - first_j_);
    b_.resize(host_tile_depth * width_);
    sums_.resize(height_ * width_);
    for (int64_t i = 0; i < height_; ++i) rows_.push_back(job.row(batch_, first_i_ + i));
    for (int64_t j = 0; j < width_; ++j) columns_.push_back(job.operation.column(batch_, first_j_ + j));
  }

  static int64_t count(const Extents& extents) {
    return extents.batches * pieces(extents.rows, host_tile_rows) * pieces(extents.columns, host_tile_columns);
  }

  void run() {
    if (height_ == 0) return;
    const Range depth = job_.depth_of(batch_);
    for (int64_t l = depth.begin; l < depth.end; l += host_tile_depth) {
      load_steps(l, lesser(l + host_tile_depth, depth.end));
      for (int64_t i = 0; i < height_; ++i) add_to_row(i);
    }
    for (int64_t i = 0; i < height_; ++i) {
      for (int64_t j = 0; j < width_; ++j) {
        job_.template finish<Sum>(batch_, first_i_ + i, first_j_ + j, sums_[i * width_ + j]);
      }
    }
  }

 private:
  using Value = typename Sum::Value;

  // An element of a, and the row of b that it multiplies. Padding has no term.
  struct Term {
    Value a;
    const Value* b;
  };

  // The sums that fit in registers together. Those for long double are few, and not vectors.
  static constexpr int in_registers = (alignof(Value) > alignof(double) ? 32 : 128) / sizeof(Value);

  void load_steps(int64_t begin, int64_t end) {
    steps_.clear();
    const Input input = job_.input_of(batch_, job_.b);
    Value* b = b_.data();
    for (int64_t l = begin; l < end; ++l) {
      const auto start = steps_.emplace_back(job_.operation.step(batch_, l)).b;
      for (const auto& column : columns_) *b++ = Sum::load(input, start + column);
    }
  }

  void add_to_row(int64_t i) {
    std::array<Term, host_tile_depth> terms;
    Term* end = terms.data();
    const auto row = rows_[i];
    const Input a = job_.input_of(batch_, job_.a);
    const Value* b = b_.data();
    for (const auto& step : steps_) {
      const auto at = job_.operation.locate_a(row, step);
      if (!is_padding(at)) *end++ = {Sum::load(a, at), b};
      b += width_;
    }

    int64_t j = 0;
    for (; j + in_registers <= width_; j += in_registers) add_terms<in_registers>({terms.data(), end}, i, j);
    for (; j < width_; ++j) add_terms<1>({terms.data(), end}, i, j);
  }

  template <int columns>
  void add_terms(std::span<const Term> terms, int64_t i, int64_t j) {
    Value* stored = &sums_[i * width_ + j];
    std::array<Value, columns> sums;
    std::copy_n(stored, columns, sums.begin());
    for (const Term& term : terms) {
      for (int c = 0; c < columns; ++c) sums[c] += Sum::product(term.a, term.b[j + c]);
    }
    std::copy_n(sums.begin(), columns, stored);
  }

  const Contraction<Operation>& job_;
  int64_t first_j_;
  int64_t first_i_;
  int64_t batch_;
  int64_t height_ = 0;
  int64_t width_ = 0;
  std::vector<typename Operation::Row> rows_;
  std::vector<typename Operation::Column> columns_;
  std::vector<typename Operation::Step> steps_;
  std::vector<Value> b_;
  std::vector<Value> sums_;
};

template <class Sum, class Operation>
void run_tiles(const Contraction<Operation>& job, int threads) {
  using Tile = HostTile<Operation, Sum>;
  parallel_for(Tile::count(job.extents), threads, [&job](int64_t index) { Tile(job, index).run(); });
}

// Sums of f64 elements take the host's widest float.
template <SumKind kind, class Operation>
void run_float_tiles(const Contraction<Operation>& job, int threads) {
  if (job.a.format.part == KREG_TYPE_F64) {
    run_tiles<Arithmetic<kind, long double>>(job, threads);
  } else {
    run_tiles<Arithmetic<kind>>(job, threads);
  }
}

template <class Operation>
void run_on_host(const kreg_problem& problem, const kreg_operands& operands, int threads) {
  std::vector<double> values(problem.column_sums != 0 ? Operation(problem).extents().results() : 0);
  const Contraction<Operation> job(problem, operands, values.empty() ? nullptr : values.data());
  switch (sum_kind(problem)) {
    case SumKind::real: run_float_tiles<SumKind::real>(job, threads); break;
    case SumKind::complex: run_float_tiles<SumKind::complex>(job, threads); break;
    case SumKind::integer: run_tiles<Arithmetic<SumKind::integer>>(job, threads); break;
    default: run_tiles<Arithmetic<SumKind::hamming>>(job, threads);
  }
  if (!values.empty()) {
    const auto sums = ColumnSums::of(problem, job.extents, values.data(), operands.column_sums);
    for (int64_t index = 0; index < sums.count(); ++index) sums.write(index);
  }
}

}  // namespace kreg::reference
