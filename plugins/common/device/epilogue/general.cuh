// The epilogue's general path: any type, layout and combination of parts. Each run-time switch stands here once and
// covers one run, because unrolled over a tile's sums it would multiply a kernel's size and compile time by 30.
#pragma once

#include "common/device/epilogue/activation.cuh"
#include "common/device/epilogue/thread_map.hpp"

namespace kreg {

template <class Sum>
class GeneralPath {
 public:
  using Real = std::conditional_t<std::is_same_v<Sum, double>, double, float>;
  static constexpr int run_columns = run_bytes / sizeof(Sum);
  static constexpr int piece_columns = piece_bytes / sizeof(Sum);

  // Finishes a warp's tile by way of `staging`, staging_buffer_bytes of shared memory that are the warp's own.
  template <class Tile>
  static KREG_DEVICE void finish_tile(const EpilogueParams& params, const WarpPlace& place, const Tile& tile,
                                      uint32_t staging) {
    for_each_piece(params, place, tile, staging,
                   [&](Cell origin) { finish_staged(params, place.batch, origin, staging); });
  }

  static KREG_DEVICE void finish_staged(const EpilogueParams& params, BatchIndex batch, Cell origin, uint32_t staging) {
    finish_piece(params, batch, origin, [staging](Cell cell) { return staged_run(staging, cell); });
  }

  // Stages each piece that has output, and calls `visit` with its origin.
  template <class Tile, class Visit>
  static KREG_DEVICE void for_each_piece(const EpilogueParams& params, const WarpPlace& place, const Tile& tile,
                                         uint32_t staging, Visit visit) {
    constexpr int pieces_per_strip = Tile::columns / piece_columns;
#pragma unroll 1
    for (int piece = 0; piece < Tile::strips * pieces_per_strip; ++piece) {
      const Cell origin{place.row + piece / pieces_per_strip * Tile::pitch,
                        place.column + piece % pieces_per_strip * piece_columns};
      if (origin.row >= params.rows || origin.column >= params.columns) continue;

      stage_piece(tile, piece, staging);
      visit(origin);
    }
  }

  // A whole warp puts a piece of its tile, counted strip by strip, where staged_run() finds it.
  template <class Tile>
  static KREG_DEVICE void stage_piece(const Tile& tile, int piece, uint32_t staging) {
    constexpr int pieces_per_strip = Tile::columns / piece_columns;
    constexpr int per_piece = Tile::per_strip / pieces_per_strip;
    __syncwarp();
    with_constant<Tile::strips * pieces_per_strip>(piece, [&](int known) {
      const Sum* sums = &tile.accumulators[known / pieces_per_strip][known % pieces_per_strip * per_piece];
#pragma unroll
      for (int i = 0; i < per_piece; i += 2) {
        shared_at<Vector<Sum, 2>>(staged(staging, accumulator_cell(fresh_lane_index(), i))) = {{sums[i], sums[i + 1]}};
      }
    });
    __syncwarp();
  }

  static KREG_DEVICE Run<Sum> staged_run(uint32_t staging, Cell cell) {
    using Half = Vector<Sum, run_columns / 2>;
    const Half first = shared_at<Half>(staged(staging, cell));
    const Half second = shared_at<Half>(staged(staging, {cell.row, cell.column + run_columns / 2}));
    Run<Sum> run;
#pragma unroll
    for (int i = 0; i < run_columns / 2; ++i) run[i] = first[i], run[run_columns / 2 + i] = second[i];
    return run;
  }

  // A whole warp finishes the piece at `origin`. `fetch` gives the run that starts at a cell of the piece.
  template <class Fetch>
  static KREG_DEVICE void finish_piece(const EpilogueParams& params, BatchIndex batch, Cell origin, Fetch fetch) {
    Run<Real> column_sums{};
#pragma unroll 1
    for (int half = 0; half < 2; ++half) {
      const Cell cell = run_cell(fresh_lane_index(), half, run_columns);
      const int row = origin.row + cell.row;
      const int column = origin.column + cell.column;
      const int count = row < params.rows ? min(params.columns - column, run_columns) : 0;

      Run<Real> values{};
      if (count > 0) values = finish_run(params, batch, {row, column}, count, fetch(cell));
      if (params.sums.data == nullptr) continue;

      Real row_sum = 0;
#pragma unroll
      for (int i = 0; i < run_columns; ++i) {
        if (i < count) row_sum += values[i], column_sums[i] += values[i];
      }
      if (params.sums_along_rows) {
        row_sum += __shfl_xor_sync(all_lanes, row_sum, 1);
        row_sum += __shfl_xor_sync(all_lanes, row_sum, 2);
        if (cell.column == 0 && count > 0) partial_sums(params, batch, origin.column / piece_columns)[row] = row_sum;
      }
    }
    if (params.sums.data != nullptr && !params.sums_along_rows) store_column_sums(params, batch, origin, column_sums);
  }

  // One thread finishes `count` columns from `at` on. Returns them as they stood before `out_scale`.
  static KREG_DEVICE Run<Real> finish_run(const EpilogueParams& params, BatchIndex batch, Cell at, int count,
                                          Run<Sum> sums) {
    const RowIndex row = params.row_radix.split(at.row);
    if (params.missing_rows.include(batch, row)) return {};
    return finish_run(params, {batch, row, at.column + batch.inner * params.columns_per_inner_batch, count}, sums);
  }

  // The same, of a row that is known to exist.
  static KREG_DEVICE Run<Real> finish_run(const EpilogueParams& params, const RunPlace& place, Run<Sum> sums) {
    const bool exact = std::is_integral_v<Sum> && params.exact;
    Run<Real> values;  // the bits of integers, if exact
    if constexpr (std::is_integral_v<Sum>) {
      values = transformed<Real>(apply_integer_terms(params, place, sums),
                                 [&](uint32_t x) { return exact ? __uint_as_float(x) : to_float<KREG_TYPE_S32>(x); });
    } else {
      values = sums;
    }
    if (!exact) values = times_alpha(params, values);

    // A step for each term, one among them for the pre-activation, and a last one for the output. The two stores share
    // their code that way.
    const int last_step = params.term_count + 1;
#pragma unroll 1
    for (int step = exact || params.fast.plain ? last_step : params.integer_terms;; ++step) {
      if (!exact && step == params.early_terms + 1)
        values = activate(params.activation, params.slope.as<Real>(), values);
      const bool last = step == last_step;
      if (!last && step != params.early_terms) {
        values = apply_term(params, place, step < params.early_terms ? step : step - 1, values);
      } else if (last || params.pre_activation != nullptr) {
        const Run<Word> words = encoded(params, last, values);
        RunAccess<Word>(params.out, last ? params.out.data : params.pre_activation, place).store(words);
        if (last) break;
      }
    }
    if constexpr (std::is_integral_v<Sum>) {
      if (exact) return transformed<Real>(values, [](float x) { return to_float<KREG_TYPE_S32>(__float_as_uint(x)); });
    }
    return values;
  }

 private:
  static constexpr bool may_be_complex = !std::is_integral_v<Sum>;
  using Word = std::conditional_t<std::is_same_v<Sum, double>, uint64_t, uint32_t>;

  static KREG_DEVICE uint32_t staged(uint32_t staging, Cell cell) {
    return staging + swizzled<piece_bytes>(cell.row * piece_bytes + cell.column * sizeof(Sum));
  }

  // In unsigned arithmetic, which wraps.
  static KREG_DEVICE Run<uint32_t> apply_integer_terms(const EpilogueParams& params, const RunPlace& place,
                                                       const Run<Sum>& sums) {
    Run<uint32_t> x =
        transformed<uint32_t>(sums, [&](uint32_t sum) { return sum * params.integer_factor + params.integer_offset; });
#pragma unroll 1
    for (int index = 0; index < params.integer_terms; ++index) {
      const Term& term = params.terms[index];
      const Run<uint32_t> words = RunAccess<uint32_t>(term.tensor, place).load();
      const int width = width_of(term.tensor.type);
#pragma unroll
      for (int i = 0; i < run_columns; ++i) {
        const int32_t element = to_integer(words[i], width, is_signed_integer(term.tensor.type));
        x[i] = term.role == TermRole::add ? x[i] + term.factor.as<uint32_t>() * element : element > 0 ? x[i] : 0;
      }
    }
    if (params.exact && params.activation == KREG_ACTIVATION_RELU) x = transformed<uint32_t>(x, relu<int32_t>);
    return x;
  }

  static KREG_DEVICE Run<Real> times_alpha(const EpilogueParams& params, Run<Real> sums) {
    Real alpha = params.alpha.as<Real>();
    if (params.on_device.alpha.exist()) {
      alpha = params.on_device.alpha.times(alpha);
      if (alpha == 0) sums = {};
    }
    Run<Real> values = transformed<Real>(sums, [&](Real sum) { return sum * alpha; });
    if constexpr (may_be_complex) add_imaginary(values, params.alpha_imag.as<Real>(), sums);
    return values;
  }

  static KREG_DEVICE Run<Real> apply_term(const EpilogueParams& params, const RunPlace& place, int index,
                                          Run<Real> values) {
    const Term& term = params.terms[index];
    const Run<Real> elements = decode(term.tensor.type, RunAccess<Word>(term.tensor, place).load());
    if (term.role == TermRole::derivative) return times_derivatives(params, values, elements);
    if (term.role == TermRole::add) {
      Real factor = term.factor.as<Real>();
      if (index == params.fast.residual && params.on_device.beta.exist()) {
        factor = params.on_device.beta.times(factor);
        if (factor == 0) return values;
      }
#pragma unroll
      for (int i = 0; i < run_columns; ++i) values[i] += factor * (elements[i] - term.zero);
      if constexpr (may_be_complex) add_imaginary(values, params.beta_imag.as<Real>(), elements);
    } else {
#pragma unroll
      for (int i = 0; i < run_columns; ++i) {
        values[i] = term.role == TermRole::multiply ? values[i] * elements[i] : elements[i] > 0 ? values[i] : 0;
      }
    }
    return values;
  }

  static KREG_DEVICE Run<Word> encoded(const EpilogueParams& params, bool scaled, const Run<Real>& values) {
    if constexpr (std::is_integral_v<Sum>) {
      if (params.exact)
        return transformed<Word>(values, [&](float x) { return __float_as_uint(x) + params.quantizer.zero; });
    }
    const Real scale = scaled ? params.on_device.out_scale.times(params.out_scale.as<Real>()) : 1;
    return encode(params.out.type, params.quantizer, transformed<Real>(values, [&](Real v) { return v * scale; }));
  }

  // Registers cannot be indexed, so the runs rotate past the one copy of the derivatives' code.
  static KREG_DEVICE Run<Real> times_derivatives(const EpilogueParams& params, Run<Real> values, Run<Real> at) {
#pragma unroll 1
    for (int turn = 0; turn < run_columns; ++turn) {
      const Real factor = derivative_at(params.derivative, params.slope.as<Real>(), at[0]);
      const Real product = factor == 0 ? 0 : values[0] * factor;
#pragma unroll
      for (int i = 1; i < run_columns; ++i) values[i - 1] = values[i], at[i - 1] = at[i];
      values[run_columns - 1] = product;
    }
    return values;
  }

  // values += i * factor * numbers, where even columns are real parts and odd ones imaginary.
  static KREG_DEVICE void add_imaginary(Run<Real>& values, Real factor, const Run<Real>& numbers) {
    if (factor == 0) return;
#pragma unroll
    for (int i = 0; i < run_columns; i += 2) {
      values[i] -= factor * numbers[i + 1];
      values[i + 1] += factor * numbers[i];
    }
  }

  static KREG_DEVICE Real* partial_sums(const EpilogueParams& params, BatchIndex batch, int piece) {
    const Partials& sums = params.sums;
    return static_cast<Real*>(sums.data) + piece * sums.slice_stride +
           (batch.outer * params.inner_batches + batch.inner) * sums.row_stride;
  }

  static KREG_DEVICE void store_column_sums(const EpilogueParams& params, BatchIndex batch, Cell origin,
                                            Run<Real> sums) {
#pragma unroll 1
    for (int distance = 4; distance < warp_size; distance *= 2) {
#pragma unroll
      for (int i = 0; i < run_columns; ++i) sums[i] += __shfl_xor_sync(all_lanes, sums[i], distance);
    }
    const Cell cell = run_cell(fresh_lane_index(), 0, run_columns);
    const int column = origin.column + cell.column;
    if (cell.row == 0 && column < params.columns) {
      *reinterpret_cast<Run<Real>*>(partial_sums(params, batch, origin.row / strip_rows) + column) = sums;
    }
  }
};

}  // namespace kreg
