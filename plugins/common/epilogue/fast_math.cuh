// The arithmetic of the epilogue's fast path: scales, bias, residual and activation, on the sums where they lie.
#pragma once

#include "common/epilogue/activation.cuh"
#include "common/epilogue/chunk.cuh"

namespace kreg {

template <class Tile, kreg_type Out>
class FastMath {
 public:
  using Chunk = Chunks<Tile, Out>;
  using Value = typename Chunk::Value;
  using Values = typename Chunk::Values;

  // Starts on what the tile will need from global memory. Best called while the mainloop has work in flight.
  KREG_DEVICE void prepare(const EpilogueParams& params, const WarpPlace& place) {
    const FastTerms& fast = params.fast;
    if (fast.plain) return;
    if (scalable && fast.column_scale != FastTerms::absent)
      load_columns(params, fast.column_scale, place, column_scales_);
    if (fast.column_add != FastTerms::absent) {
      load_columns(params, fast.column_add, place, column_addends_);
#pragma unroll
      for (Value& addend : column_addends_) addend *= params.terms[fast.column_add].factor.template as<Value>();
    }
    if (scalable && fast.row_scale != FastTerms::absent) load_rows(params, fast.row_scale, place, row_scales_);
    if (fast.row_add != FastTerms::absent) load_rows(params, fast.row_add, place, row_addends_);
    if (fast.residual != FastTerms::absent) prefetch_residual(params, place);
  }

  KREG_DEVICE Values apply(const EpilogueParams& params, const WarpPlace& place, const Tile& tile, int chunk) const {
    typename Chunk::Sums sums;
    ChunkColumns column_scales, column_addends;
    Value row_scales, row_addends;
    with_constant<Chunk::count>(chunk, [&](int known) {
      sums = Chunk::sums(tile, known);
#pragma unroll
      for (int i = 0; i < chunk_columns_per_lane; ++i) {
        column_scales[i] = column_scales_[known % Chunk::per_strip * chunk_columns_per_lane + i];
        column_addends[i] = column_addends_[known % Chunk::per_strip * chunk_columns_per_lane + i];
      }
      row_scales = row_scales_[known / Chunk::per_strip / 2];
      row_addends = row_addends_[known / Chunk::per_strip / 2];
    });

    // Converted only now, so that the code for it stands here once.
    Values values = Chunk::values(sums);
    const FastTerms& fast = params.fast;
    if (fast.plain) return values;
    if (scalable && fast.column_scale != FastTerms::absent) {
      for_each_column(column_scales, values, [](Value& value, Value scale) { value *= scale; });
    }
    apply_rows(params, chunk / Chunk::per_strip, row_scales, row_addends, values);
    if (fast.column_add != FastTerms::absent) {
      for_each_column(column_addends, values, [](Value& value, Value addend) { value += addend; });
    }
    if (fast.residual != FastTerms::absent) add_residual(params, place, chunk, values);
    if (params.activation == KREG_ACTIVATION_RELU) {
      values = transformed<Value>(values, relu<std::conditional_t<scalable, float, int32_t>>);
    } else if constexpr (scalable) {
      if (params.activation != KREG_ACTIVATION_NONE) {
        values =
            transformed<Value>(activate(params.activation, values), [&](float v) { return v * params.out_scale.f32; });
      }
    }
    return values;
  }

  // The same for FastTerms::biased, with next to no branches. `chunk` is a constant.
  KREG_DEVICE Values apply_bias(const EpilogueParams& params, const Tile& tile, int chunk) const {
    Values values = Chunk::values(tile, chunk);
    ChunkColumns scales, addends;
#pragma unroll
    for (int i = 0; i < chunk_columns_per_lane; ++i) {
      scales[i] = column_scales_[chunk % Chunk::per_strip * chunk_columns_per_lane + i];
      addends[i] = column_addends_[chunk % Chunk::per_strip * chunk_columns_per_lane + i];
      if constexpr (!scalable) addends[i] += params.integer_offset;
    }
    if (Chunk::element_bytes == 1 && params.fast.column_scale != FastTerms::absent) {
      for_each_column(scales, values, [](Value& value, Value scale) { value *= scale; });
    }
    const bool rectified = params.activation == KREG_ACTIVATION_RELU;
    for_each_column(addends, values, [&](Value& value, Value addend) {
      if constexpr (scalable) {
        value = max_or_nan(value * params.alpha.f32 + addend, rectified ? 0.0F : -INFINITY);
      } else {
        value = max(static_cast<int32_t>(value * params.integer_factor + addend), rectified ? 0 : INT32_MIN);
      }
    });
    return values;
  }

 private:
  static constexpr bool scalable = std::is_same_v<Value, float>;
  static constexpr int columns_per_lane = Tile::columns / warp_size;
  static constexpr int chunk_columns_per_lane = Chunk::columns / warp_size;
  static constexpr int rows_per_lane = ceil_div(Tile::strips * strip_rows, warp_size);
  using ChunkColumns = Vector<Value, chunk_columns_per_lane>;

  static KREG_DEVICE int first_column(const EpilogueParams& params, const WarpPlace& place) {
    return place.column + place.batch.inner * params.columns_per_inner_batch;
  }

  // Rows and columns that the output lacks read one that it has: their results are never stored.
  static KREG_DEVICE int64_t row_offset(const EpilogueParams& params, const View& view, const WarpPlace& place,
                                        int strip, int row) {
    const RowIndex index = params.row_radix.split(min(place.row + strip * Tile::pitch + row, params.rows - 1));
    return params.missing_rows.include(place.batch, index) ? 0 : view.row_offset(place.batch, index);
  }

  // The vectors of this path are f16, bf16, f32 or s32.
  template <int N>
  static KREG_DEVICE void load_elements(const Tensor& tensor, const int64_t (&offsets)[N], Value (&elements)[N]) {
    if (!scalable || width_of(tensor.type) == 32) {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const uint32_t bits = static_cast<const uint32_t*>(tensor.data)[offsets[i]];
        if constexpr (scalable) {
          elements[i] = tensor.type == KREG_TYPE_S32 ? to_float<KREG_TYPE_S32>(bits) : to_float<KREG_TYPE_F32>(bits);
        } else {
          elements[i] = bits;
        }
      }
    } else {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const uint32_t bits = static_cast<const uint16_t*>(tensor.data)[offsets[i]];
        elements[i] = tensor.type == KREG_TYPE_F16 ? to_float<KREG_TYPE_F16>(bits) : to_float<KREG_TYPE_BF16>(bits);
      }
    }
  }

  // Vectors are spread over the lanes and fetched by shuffle, which needs few registers and no shared memory.
  static KREG_DEVICE void load_columns(const EpilogueParams& params, int term, const WarpPlace& place,
                                       Value (&elements)[columns_per_lane]) {
    const Tensor& vector = params.terms[term].tensor;
    const int64_t first = vector.view.row_offset(place.batch, {}) + first_column(params, place);
    int64_t offsets[columns_per_lane];
#pragma unroll
    for (int i = 0; i < columns_per_lane; ++i) {
      offsets[i] = first + min(i * warp_size + lane_index(), params.columns - 1 - place.column);
    }
    load_elements(vector, offsets, elements);
  }

  static KREG_DEVICE void load_rows(const EpilogueParams& params, int term, const WarpPlace& place,
                                    Value (&elements)[rows_per_lane]) {
    const Tensor& vector = params.terms[term].tensor;
    int64_t offsets[rows_per_lane];
#pragma unroll
    for (int i = 0; i < rows_per_lane; ++i) {
      offsets[i] = row_offset(params, vector.view, place, i * 2 + lane_index() / strip_rows, lane_index() % strip_rows);
    }
    load_elements(vector, offsets, elements);
  }

  template <class Update>
  static KREG_DEVICE void for_each_column(const ChunkColumns& elements, Values& values, Update update) {
#pragma unroll
    for (int i = 0; i < Chunk::per_lane; ++i) {
      if (accumulator_cell(0, i).row != 0) continue;
      const Value element = __shfl_sync(all_lanes, elements[accumulator_cell(0, i).column / warp_size],
                                        accumulator_cell(lane_index(), i).column % warp_size);
      update(values[i], element);
      update(values[i + 2], element);
    }
  }

  // Everything that is the same along a row, in one multiply-add for each sum.
  static KREG_DEVICE void apply_rows(const EpilogueParams& params, int strip, Value scales, Value addends,
                                     Values& values) {
    const FastTerms& fast = params.fast;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int lane = strip % 2 * strip_rows + accumulator_cell(lane_index(), half * 2).row;
      Value factor = scalable ? params.alpha.as<Value>() : static_cast<Value>(params.integer_factor);
      Value addend = scalable ? Value{0} : static_cast<Value>(params.integer_offset);
      if (scalable && fast.row_scale != FastTerms::absent) factor *= __shfl_sync(all_lanes, scales, lane);
      if (fast.row_add != FastTerms::absent) {
        addend += params.terms[fast.row_add].factor.template as<Value>() * __shfl_sync(all_lanes, addends, lane);
      }
#pragma unroll
      for (int i = half * 2; i < Chunk::per_lane; i += 4) {
        values[i] = values[i] * factor + addend;
        values[i + 1] = values[i + 1] * factor + addend;
      }
    }
  }

  // The residual has the output's type, and rows that are contiguous and made of aligned pairs.
  static KREG_DEVICE const char* residual_row(const EpilogueParams& params, const WarpPlace& place, int strip,
                                              int row) {
    const Tensor& residual = params.terms[params.fast.residual].tensor;
    return static_cast<const char*>(residual.data) +
           (row_offset(params, residual.view, place, strip, row) + first_column(params, place)) * Chunk::element_bytes;
  }

  static KREG_DEVICE void prefetch_residual(const EpilogueParams& params, const WarpPlace& place) {
    constexpr int line_bytes = 128;
    const int row_bytes = min(params.columns - place.column, Tile::columns) * Chunk::element_bytes;
#pragma unroll 1
    for (int row = lane_index(); row < Tile::strips * strip_rows; row += warp_size) {
      const char* start = residual_row(params, place, row / strip_rows, row % strip_rows);
#pragma unroll 1
      for (int byte = 0; byte < row_bytes; byte += line_bytes) prefetch_to_l2(start + byte);
    }
  }

  static KREG_DEVICE void add_residual(const EpilogueParams& params, const WarpPlace& place, int chunk,
                                       Values& values) {
    using Pair = typename Chunk::Pair;
    const int first = chunk % Chunk::per_strip * Chunk::columns + accumulator_cell(lane_index(), 0).column;
    const int columns_left = params.columns - place.column - first;
    typename Chunk::Pairs pairs{};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = accumulator_cell(lane_index(), half * 2).row;
      const Pair* start =
          reinterpret_cast<const Pair*>(residual_row(params, place, chunk / Chunk::per_strip, row)) + first / 2;
#pragma unroll
      for (int i = half * 2; i < Chunk::per_lane; i += 4) {
        const int column = accumulator_cell(0, i).column;
        if (column < columns_left) pairs[i / 2] = start[column / 2];
      }
    }

    const Term& term = params.terms[params.fast.residual];
#pragma unroll
    for (int i = 0; i < Chunk::per_lane; ++i) {
      const auto bits = static_cast<uint32_t>(pairs[i / 2] >> i % 2 * kreg_type_bits(Out));
      if constexpr (scalable) {
        values[i] +=
            term.factor.as<Value>() * (is_integer(Out) ? to_float<Out>(bits) - term.zero : to_float<Out>(bits));
      } else {
        values[i] += term.factor.as<Value>() * bits;
      }
    }
  }

  Value column_scales_[columns_per_lane];
  Value column_addends_[columns_per_lane];
  Value row_scales_[rows_per_lane];
  Value row_addends_[rows_per_lane];
};

}  // namespace kreg
