// The first stage of the epilogue's fast path: alpha, the scales and the bias, on the sums where they lie. It leaves
// the bits of f32 values in their place, whatever their type, unless the output is an exact s32.
#pragma once

#include "common/device/epilogue/run_access.cuh"
#include "common/device/epilogue/tile_values.cuh"

namespace kreg {

template <class Tile>
class Scaling {
 public:
  // Only starts the loads, spread over the lanes. Best called while the mainloop has work in flight.
  KREG_DEVICE void prepare(const EpilogueParams& params, const WarpPlace& place) {
    const FastTerms& fast = params.fast;
    if (fast.column_scale != FastTerms::absent) load_columns(params, fast.column_scale, place, column_scales_);
    if (fast.column_add != FastTerms::absent) load_columns(params, fast.column_add, place, column_addends_);
    if (fast.row_scale != FastTerms::absent) load_rows(params, fast.row_scale, place, row_scales_);
    if (fast.row_add != FastTerms::absent) load_rows(params, fast.row_add, place, row_addends_);
  }

  static KREG_DEVICE void make_floats(const EpilogueParams& params, Tile& tile) {
    if constexpr (std::is_integral_v<Sum>) {
      if (params.exact) return;
#pragma unroll
      for (int i = 0; i < Tile::strips * Tile::per_strip; ++i) {
        asm("cvt.rn.f32.s32 %0, %0;" : "+r"(tile.accumulators[i / Tile::per_strip][i % Tile::per_strip]));
      }
    }
  }

  // After make_floats(). `scratch()` gives the address of a word of shared memory for each column, once they are free.
  template <class Scratch>
  KREG_DEVICE void apply(const EpilogueParams& params, Tile& tile, Scratch scratch) const {
    if constexpr (std::is_integral_v<Sum>) {
      if (params.exact) return apply_terms<uint32_t>(params, tile, scratch);
    }
    apply_terms<float>(params, tile, scratch);
  }

  // The same where FastTerms::direct.
  template <bool MayHaveScales, class Scratch>
  KREG_DEVICE void apply_columns(const EpilogueParams& params, Tile& tile, Scratch scratch) const {
    if constexpr (std::is_integral_v<Sum> && !MayHaveScales) {
      add_columns<uint32_t>(params, tile, scratch, params.integer_factor);
    } else {
      if constexpr (MayHaveScales) scale_columns(params, tile, scratch);
      add_columns<float>(params, tile, scratch, params.alpha.f32);
    }
  }

 private:
  using Sum = typename Tile::Sum;
  static constexpr int columns_per_lane = Tile::columns / warp_size;
  static constexpr int rows_per_lane = ceil_div(Tile::strips * strip_rows, warp_size);

  // The vectors of this path are f16, bf16, f32 or s32.
  template <int N>
  static KREG_DEVICE void load_bits(const Tensor& vector, const int64_t (&offsets)[N], uint32_t (&bits)[N]) {
    if (width_of(vector.type) == 32) {
#pragma unroll
      for (int i = 0; i < N; ++i) bits[i] = static_cast<const uint32_t*>(vector.data)[offsets[i]];
    } else {
#pragma unroll
      for (int i = 0; i < N; ++i) bits[i] = static_cast<const uint16_t*>(vector.data)[offsets[i]];
    }
  }

  // Rows and columns that the output lacks read one that it has: their results are never stored.
  static KREG_DEVICE void load_columns(const EpilogueParams& params, int term, const WarpPlace& place,
                                       uint32_t (&bits)[columns_per_lane]) {
    const Tensor& vector = params.terms[term].tensor;
    const int64_t first = vector.view.row_offset(place.batch, {}) + first_column(params, place);
    int64_t offsets[columns_per_lane];
#pragma unroll
    for (int i = 0; i < columns_per_lane; ++i) {
      offsets[i] = first + min(i * warp_size + lane_index(), params.columns - 1 - place.column);
    }
    load_bits(vector, offsets, bits);
  }

  static KREG_DEVICE void load_rows(const EpilogueParams& params, int term, const WarpPlace& place,
                                    uint32_t (&bits)[rows_per_lane]) {
    const Tensor& vector = params.terms[term].tensor;
    int64_t offsets[rows_per_lane];
#pragma unroll
    for (int i = 0; i < rows_per_lane; ++i) {
      const int row = place.row + (i * 2 + lane_index() / strip_rows) * Tile::pitch + lane_index() % strip_rows;
      offsets[i] = max(row_offset(params, vector.view, place.batch, row), int64_t{0});
    }
    load_bits(vector, offsets, bits);
  }

  // An element of an added vector, times its factor.
  template <class Value>
  static KREG_DEVICE Value addend(const Term& term, uint32_t bits) {
    if constexpr (std::is_integral_v<Value>) {
      return term.factor.as<Value>() * bits;
    } else {
      const kreg_type type = term.tensor.type;
      const float narrow = type == KREG_TYPE_F16 ? to_float<KREG_TYPE_F16>(bits) : to_float<KREG_TYPE_BF16>(bits);
      const float wide = type == KREG_TYPE_S32 ? to_float<KREG_TYPE_S32>(bits) : to_float<KREG_TYPE_F32>(bits);
      return term.factor.f32 * (type == KREG_TYPE_F16 || type == KREG_TYPE_BF16 ? narrow : wide);
    }
  }

  static KREG_DEVICE void multiply_add(float& value, float factor, float addend) { value = value * factor + addend; }
  static KREG_DEVICE void multiply_add(int32_t& sum, uint32_t factor, uint32_t addend) { sum = sum * factor + addend; }
  // Spelled out, since with casts the compiler would keep the tile twice: as integers and as floats.
  static KREG_DEVICE void multiply_add(int32_t& bits, float factor, float addend) {
    asm("fma.rn.f32 %0, %0, %1, %2;" : "+r"(bits) : "f"(factor), "f"(addend));
  }

  // A pass for each kind of vector that is there, so that a lone bias costs one instruction a sum.
  template <class Value, class Scratch>
  KREG_DEVICE void apply_terms(const EpilogueParams& params, Tile& tile, Scratch scratch) const {
    const FastTerms& fast = params.fast;
    constexpr bool exact = std::is_integral_v<Value>;
    Value alpha = exact ? static_cast<Value>(params.integer_factor) : params.alpha.as<Value>();
    if constexpr (!exact) {
      if (params.on_device.alpha.exist()) {
        alpha = params.on_device.alpha.times(alpha);
        if (alpha == 0) fill_in_place(tile, Sum{0});  // zero times a sum that is not finite would be NaN
      }
      scale_columns(params, tile, scratch);
    }
    if (fast.by_rows) apply_rows(params, tile, alpha);
    add_columns<Value>(params, tile, scratch, fast.by_rows ? Value{1} : alpha);
  }

  template <class Scratch>
  KREG_DEVICE void scale_columns(const EpilogueParams& params, Tile& tile, Scratch scratch) const {
    if (params.fast.column_scale == FastTerms::absent) return;
    for_each_column<float>(
        tile, scratch(), [&](int i) { return __uint_as_float(column_scales_[i]); },
        [](Sum& sum, float scale) { multiply_add(sum, scale, -0.0F); });
  }

  // Also multiplies by `factor`. Without a vector to add, its elements are zeros.
  template <class Value, class Scratch>
  KREG_DEVICE void add_columns(const EpilogueParams& params, Tile& tile, Scratch scratch, Value factor) const {
    if (!params.fast.by_columns) return;
    const Term& term = params.terms[max(params.fast.column_add, 0)];
    for_each_column<Value>(
        tile, scratch(), [&](int i) { return addend<Value>(term, column_addends_[i]); },
        [=](Sum& sum, Value added) { multiply_add(sum, factor, added); });
  }

  template <class Value>
  KREG_DEVICE void apply_rows(const EpilogueParams& params, Tile& tile, Value alpha) const {
    const FastTerms& fast = params.fast;
    Value factors[rows_per_lane], addends[rows_per_lane];
#pragma unroll
    for (int i = 0; i < rows_per_lane; ++i) {
      factors[i] = alpha;
      addends[i] = static_cast<Value>(params.integer_offset);
      if constexpr (!std::is_integral_v<Value>) {
        if (fast.row_scale != FastTerms::absent) factors[i] *= __uint_as_float(row_scales_[i]);
      }
      if (fast.row_add != FastTerms::absent) addends[i] += addend<Value>(params.terms[fast.row_add], row_addends_[i]);
    }
#pragma unroll
    for (int half = 0; half < 2 * Tile::strips; ++half) {
      const int lane = half % 4 * 8 + accumulator_cell(lane_index(), 0).row;
      const Value factor = __shfl_sync(all_lanes, factors[half / 4], lane);
      const Value added = __shfl_sync(all_lanes, addends[half / 4], lane);
#pragma unroll
      for (int i = 0; i < Tile::per_strip / 2; ++i) {
        multiply_add(tile.accumulators[half / 2][i / 2 * 4 + half % 2 * 2 + i % 2], factor, added);
      }
    }
  }

  // The vector goes through shared memory, in an order that gives a lane four of its columns in one load. Shuffles
  // would take four times the instructions.
  template <class Value, class Element, class Update>
  static KREG_DEVICE void for_each_column(Tile& tile, uint32_t scratch, Element element, Update update) {
    const int lane = lane_index();
    const int place = lane / 16 * 16 + lane % 8 / 2 * 4 + lane / 8 % 2 * 2 + lane % 2;
    __syncwarp();
#pragma unroll
    for (int i = 0; i < columns_per_lane; ++i) shared_at<Value>(scratch + (i * warp_size + place) * 4) = element(i);
    __syncwarp();
#pragma unroll
    for (int first = 0; first < Tile::per_strip; first += 8) {
      const auto elements = shared_at<Vector<Value, 4>>(scratch + first * 8 + lane % 4 * 16);
#pragma unroll
      for (int i = 0; i < 8 * Tile::strips; ++i) {
        update(tile.accumulators[i / 8][first + i % 8], elements[i % 8 / 4 * 2 + i % 2]);
      }
    }
  }

  // As loaded, since converting them would wait for the loads.
  uint32_t column_scales_[columns_per_lane];
  uint32_t column_addends_[columns_per_lane];
  uint32_t row_scales_[rows_per_lane];
  uint32_t row_addends_[rows_per_lane];
};

}  // namespace kreg
