// The first stage of the epilogue's fast paths: alpha, the scales and the bias. It leaves the bits of f32 values in the
// accumulators' place, whatever their type, unless the output is an exact s32.
//
// The lanes hold a tile's vectors between them, and hand them round by shuffles. By way of the staging, they would have
// to wait for the last tile's stores, and a product that is bound by those must never let them run dry.
#pragma once

#include "common/device/epilogue/fragment.cuh"
#include "common/device/epilogue/tile_values.cuh"
#include "common/device/ptx/convert.cuh"

namespace kreg {

template <class Tile>
class Scaling {
 public:
  // Only starts the loads. Best called while the mainloop has work in flight.
  KREG_DEVICE void prepare(const EpilogueParams& params, const WarpPlace& place, Gating gating = {}) {
    const FastTerms& fast = params.fast;
    if (fast.column_add != FastTerms::absent) load_columns(params, fast.column_add, place, gating, column_addends_);
    if (!fast.by_scales) return;
    if (fast.column_scale != FastTerms::absent)
      load_columns<true>(params, fast.column_scale, place, gating, column_scales_);
    if (fast.row_scale != FastTerms::absent) load_rows<true>(params, fast.row_scale, place, row_scales_);
    if (fast.row_add != FastTerms::absent) load_rows(params, fast.row_add, place, row_addends_);
  }

  template <class Values>
  static KREG_DEVICE void make_floats(const EpilogueParams& params, Values& values) {
    if constexpr (std::is_integral_v<Sum>) {
      if (!params.exact) convert_to_floats(values);
    }
  }

  // To a whole tile after make_floats(), on the direct path. Only an output of s32 is exact there, and only one of
  // bytes has column scales.
  template <kreg_type Out>
  KREG_DEVICE void apply_columns(const EpilogueParams& params, Tile& tile) const {
    using Value = std::conditional_t<Out == KREG_TYPE_S32, uint32_t, float>;
    if (kreg_type_bits(Out) == 8 && params.fast.column_scale != FastTerms::absent) scale_columns(0, tile);
    if (params.fast.by_columns) add_columns(params, 0, tile, alpha_of<Value>(params));
  }

  // To a whole tile of floats, whose rows have nothing added. Each further branch would cost a copy of the tile.
  KREG_DEVICE void apply_all(const EpilogueParams& params, Tile& tile) const {
    float alpha = params.alpha.f32;
    if (params.fast.by_scales) {
      alpha = params.on_device.alpha.times(alpha);
      if (alpha == 0) fill_in_place(tile, 0);
      const bool has_scales = params.fast.column_scale != FastTerms::absent;
      for_each_column<float>(
          tile, [&](int block) { return has_scales ? __uint_as_float(column_scales_[block]) : 1.0F; },
          [](float& sum, float scale) { sum *= scale; });
#pragma unroll
      for (int strip = 0; strip < Tile::strips; ++strip) apply_rows(params, strip, tile.accumulators[strip], alpha);
      alpha = 1;
    }
    if (params.fast.by_columns) add_columns(params, 0, tile, alpha);
  }

  // To one fragment of floats, where there are no scales.
  template <class Fragment>
  KREG_DEVICE void apply_bias(const EpilogueParams& params, int fragment, Fragment& values) const {
    add_columns(params, first_block_of(fragment), values, params.alpha.f32);
  }

  // To one fragment as the multiplier left it, where rows and columns both have scales.
  template <class Fragment>
  KREG_DEVICE void apply_both_scales(const EpilogueParams& params, int fragment, Fragment& values) const {
    if constexpr (std::is_integral_v<Sum>) convert_to_floats(values);
    scale_columns(first_block_of(fragment), values);
    apply_rows(params, Fragments<Tile>::strip_of(fragment), values.accumulators[0], params.alpha.f32);
    if (params.fast.by_columns) add_columns(params, first_block_of(fragment), values, 1.0F);
  }

  // To one fragment, after make_floats().
  template <class Fragment>
  KREG_DEVICE void apply(const EpilogueParams& params, int fragment, Fragment& values) const {
    if constexpr (std::is_integral_v<Sum>) {
      if (params.exact) return apply_terms<uint32_t>(params, fragment, values);
    }
    apply_terms<float>(params, fragment, values);
  }

 private:
  using Sum = typename Tile::Sum;
  // Each lane holds one column of each block of 32, and one row of each pair of strips.
  static constexpr int blocks = Tile::columns / warp_size;
  static constexpr int strip_pairs = ceil_div(Tile::strips, 2);

  static KREG_DEVICE int first_block_of(int fragment) { return Fragments<Tile>::first_column_of(fragment) / warp_size; }

  template <class Values>
  static KREG_DEVICE void convert_to_floats(Values& values) {
#pragma unroll
    for (int i = 0; i < Values::strips * Values::per_strip; ++i) {
      asm("cvt.rn.f32.s32 %0, %0;" : "+r"(values.accumulators[i / Values::per_strip][i % Values::per_strip]));
    }
  }

  static KREG_DEVICE bool is_narrow(kreg_type type) { return type == KREG_TYPE_F16 || type == KREG_TYPE_BF16; }

  // Scales are f32, and the other vectors of these paths f16, bf16, f32 or s32.
  template <bool IsScale, class Offset, int N>
  static KREG_DEVICE void load_bits(const Tensor& vector, int64_t first, const Offset (&offsets)[N],
                                    uint32_t (&bits)[N]) {
    if (!IsScale && is_narrow(vector.type)) {
#pragma unroll
      for (int i = 0; i < N; ++i) bits[i] = (static_cast<const uint16_t*>(vector.data) + first)[offsets[i]];
    } else {
#pragma unroll
      for (int i = 0; i < N; ++i) bits[i] = (static_cast<const uint32_t*>(vector.data) + first)[offsets[i]];
    }
  }

  // A lane holds columns that its own place in a quad needs. Rows and columns that the output lacks read one that it
  // has: their results are never stored.
  template <bool IsScale = false>
  static KREG_DEVICE void load_columns(const EpilogueParams& params, int term, const WarpPlace& place, Gating gating,
                                       uint32_t (&bits)[blocks]) {
    const Tensor& vector = params.terms[term].tensor;
    const int lane = lane_index();
    const int own = place.column + lane / 8 * 8 + lane % 4 * 2 + lane / 4 % 2;
    uint32_t offsets[blocks];
#pragma unroll
    for (int i = 0; i < blocks; ++i)
      offsets[i] = min(gating.column(own + i * warp_size, Tile::columns), params.columns - 1);
    const int64_t first = vector.view.row_offset(place.batch, {}) + place.batch.inner * params.columns_per_inner_batch;
    load_bits<IsScale>(vector, first, offsets, bits);
  }

  template <bool IsScale = false>
  static KREG_DEVICE void load_rows(const EpilogueParams& params, int term, const WarpPlace& place,
                                    uint32_t (&bits)[strip_pairs]) {
    const Tensor& vector = params.terms[term].tensor;
    int64_t offsets[strip_pairs];
#pragma unroll
    for (int i = 0; i < strip_pairs; ++i) {
      const int row = place.row + (i * 2 + lane_index() / strip_rows) * Tile::pitch + lane_index() % strip_rows;
      offsets[i] = max(row_offset(params, vector.view, place.batch, row), int64_t{0});
    }
    load_bits<IsScale>(vector, 0, offsets, bits);
  }

  template <class Value>
  static KREG_DEVICE Value alpha_of(const EpilogueParams& params) {
    if constexpr (std::is_integral_v<Value>) return params.integer_factor;
    return params.alpha.f32;
  }

  // An element of an added vector, times its factor.
  template <class Value>
  static KREG_DEVICE Value addend(const Addend& vector, uint32_t bits) {
    if constexpr (std::is_integral_v<Value>) {
      return vector.factor.as<Value>() * bits;
    } else {
      const kreg_type type = vector.type;
      const float narrow = type == KREG_TYPE_F16 ? to_float<KREG_TYPE_F16>(bits) : to_float<KREG_TYPE_BF16>(bits);
      const float wide = type == KREG_TYPE_S32 ? to_float<KREG_TYPE_S32>(bits) : to_float<KREG_TYPE_F32>(bits);
      return vector.factor.f32 * (is_narrow(type) ? narrow : wide);
    }
  }

  static KREG_DEVICE void multiply_add(float& value, float factor, float addend) { value = value * factor + addend; }
  static KREG_DEVICE void multiply_add(int32_t& sum, uint32_t factor, uint32_t addend) { sum = sum * factor + addend; }
  // Spelled out, since with casts the compiler would keep the tile twice: as integers and as floats.
  static KREG_DEVICE void multiply_add(int32_t& bits, float factor, float addend) {
    asm("fma.rn.f32 %0, %0, %1, %2;" : "+r"(bits) : "f"(factor), "f"(addend));
  }

  // A pass for each kind of vector that is there, so that a lone bias costs one instruction a value.
  template <class Value, class Fragment>
  KREG_DEVICE void apply_terms(const EpilogueParams& params, int fragment, Fragment& values) const {
    const FastTerms& fast = params.fast;
    Value alpha = alpha_of<Value>(params);
    if (fast.by_scales) {
      if constexpr (!std::is_integral_v<Value>) {
        if (params.on_device.alpha.exist()) {
          alpha = params.on_device.alpha.times(alpha);
          if (alpha == 0) fill_in_place(values, Sum{0});  // zero times a sum that is not finite would be NaN
        }
        if (fast.column_scale != FastTerms::absent) scale_columns(first_block_of(fragment), values);
      }
      apply_rows(params, Fragments<Tile>::strip_of(fragment), values.accumulators[0], alpha);
      alpha = 1;
    }
    if (fast.by_columns) add_columns(params, first_block_of(fragment), values, alpha);
  }

  template <class Values>
  KREG_DEVICE void scale_columns(int first_block, Values& values) const {
    for_each_column<float>(
        values, [&](int block) { return __uint_as_float(held<Values>(column_scales_, first_block, block)); },
        [](Sum& sum, float scale) { multiply_add(sum, scale, -0.0F); });
  }

  // Also multiplies by `factor`. Without a vector to add, its elements are zeros.
  template <class Values, class Value>
  KREG_DEVICE void add_columns(const EpilogueParams& params, int first_block, Values& values, Value factor) const {
    const Addend& vector = params.fast.column_addend;
    for_each_column<Value>(
        values, [&](int block) { return addend<Value>(vector, held<Values>(column_addends_, first_block, block)); },
        [=](Sum& sum, Value added) { multiply_add(sum, factor, added); });
  }

  // This lane's element of one block of `Values`, whose first block is a multiple of their number.
  template <class Values>
  static KREG_DEVICE uint32_t held(const uint32_t (&vector)[blocks], int first_block, int block) {
    uint32_t element = vector[block];
#pragma unroll
    for (int first = Values::columns / warp_size; first < blocks; first += Values::columns / warp_size)
      element = first_block == first ? vector[first + block] : element;
    return element;
  }

  template <class Value, int N>
  KREG_DEVICE void apply_rows(const EpilogueParams& params, int strip, Sum (&sums)[N], Value factor) const {
    const FastTerms& fast = params.fast;
    auto added = static_cast<Value>(params.integer_offset);
    if constexpr (!std::is_integral_v<Value>) {
      if (fast.row_scale != FastTerms::absent) factor *= __uint_as_float(selected(row_scales_, strip / 2));
    }
    added += addend<Value>(fast.row_addend, selected(row_addends_, strip / 2));
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int lane = strip % 2 * strip_rows + accumulator_cell(lane_index(), half * 2).row;
      const Value row_factor = __shfl_sync(all_lanes, factor, lane);
      const Value row_added = __shfl_sync(all_lanes, added, lane);
#pragma unroll
      for (int i = 0; i < N / 2; ++i) multiply_add(sums[i / 2 * 4 + half * 2 + i % 2], row_factor, row_added);
    }
  }

  // `element` gives this lane's element of a block.
  template <class Value, class Values, class Element, class Update>
  static KREG_DEVICE void for_each_column(Values& values, Element element, Update update) {
#pragma unroll
    for (int block = 0; block < Values::columns / warp_size; ++block) {
      const auto own = bits_as<uint32_t>(Value{element(block)});
#pragma unroll
      for (int quad = 0; quad < warp_size / 4; ++quad) {
        const auto wanted = bits_as<Value>(from_quad(own, quad));
#pragma unroll
        for (int i = 0; i < 2 * Values::strips; ++i) {
          update(values.accumulators[i / 2][block * 16 + quad / 2 * 4 + i % 2 * 2 + quad % 2], wanted);
        }
      }
    }
  }

  // As loaded, since converting them would wait for the loads.
  uint32_t column_scales_[blocks];
  uint32_t column_addends_[blocks];
  uint32_t row_scales_[strip_pairs];
  uint32_t row_addends_[strip_pairs];
};

}  // namespace kreg
