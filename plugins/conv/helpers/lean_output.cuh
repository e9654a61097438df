// See conv/params/lean_output.hpp.
#pragma once

#include "common/device/epilogue/general.cuh"
#include "common/device/ptx/streaming.cuh"
#include "conv/params/lean_output.hpp"

namespace kreg {

// Of f16 or bf16, as known only at run time.
KREG_DEVICE float half_to_float(kreg_type type, uint32_t bits) {
  return type == KREG_TYPE_F16 ? to_float<KREG_TYPE_F16>(bits) : to_float<KREG_TYPE_BF16>(bits);
}

// What N columns are multiplied by, and what is then added to them.
template <int N>
struct ColumnTerms {
  Vector<float, N> factors, bias{};

  // `index_of` must give columns that the output has.
  template <class IndexOf>
  KREG_DEVICE ColumnTerms(const LeanOutput& lean, IndexOf index_of) {
    const auto gather = [&](const auto* vector) {
      Vector<uint32_t, N> bits;
#pragma unroll
      for (int i = 0; i < N; ++i) bits[i] = __ldca(vector + index_of(i));
      return bits;
    };
    const auto times = [](float factor, const Vector<uint32_t, N>& bits, auto widen) {
      return transformed<float>(bits, [&](uint32_t element) { return factor * widen(element); });
    };
    Vector<uint32_t, N> scales = transformed<uint32_t>(bias, [](float) { return __float_as_uint(1); });
    if (lean.scales != nullptr) scales = gather(reinterpret_cast<const uint32_t*>(lean.scales));
    if (lean.bias != nullptr && lean.bias_type == KREG_TYPE_F32) {
      bias = times(lean.bias_scale, gather(static_cast<const uint32_t*>(lean.bias)), to_float<KREG_TYPE_F32>);
    } else if (lean.bias != nullptr) {
      const Vector<uint32_t, N> bits = gather(static_cast<const uint16_t*>(lean.bias));
      bias = lean.bias_type == KREG_TYPE_F16 ? times(lean.bias_scale, bits, to_float<KREG_TYPE_F16>)
                                             : times(lean.bias_scale, bits, to_float<KREG_TYPE_BF16>);
    }
    factors = times(lean.alpha, scales, to_float<KREG_TYPE_F32>);
  }

  // Of `count` columns from `first` on.
  KREG_DEVICE ColumnTerms(const LeanOutput& lean, int first, int count)
      : ColumnTerms(lean, [=](int i) { return first + min(i, count - 1); }) {}

  KREG_DEVICE float apply(float sum, int column) const { return fmaf(sum, factors[column], bias[column]); }

  KREG_DEVICE Vector<float, N> apply(Vector<float, N> sums) const {
#pragma unroll
    for (int i = 0; i < N; ++i) sums[i] = apply(sums[i], i);
    return sums;
  }
};

using RunTerms = ColumnTerms<run_bytes / sizeof(float)>;

// For a block that keeps its columns' terms in shared memory, from `table` on.
KREG_DEVICE void keep_terms(const LeanOutput& lean, int column, uint32_t table, int place) {
  const ColumnTerms<1> terms(lean, column, 1);
  shared_at<float2>(table + place * sizeof(float2)) = {terms.factors[0], terms.bias[0]};
}

KREG_DEVICE void apply_kept_terms(uint32_t table, int place, float& first, float& second) {
  const auto terms = shared_at<float4>(table + place * sizeof(float2));
  first = fmaf(first, terms.x, terms.y);
  second = fmaf(second, terms.z, terms.w);
}

KREG_DEVICE void prefetch_column_terms(const LeanOutput& lean, int column) {
  if (lean.scales != nullptr) prefetch_to_l2(lean.scales + column);
  if (lean.bias != nullptr)
    prefetch_to_l2(static_cast<const char*>(lean.bias) + times(column, lean.bias_type == KREG_TYPE_F32 ? 4 : 2));
}

// Adds `factor` times the two 16-bit floats of a word.
template <kreg_type Type>
KREG_DEVICE void add_pair(uint32_t pair, float factor, float& first, float& second) {
  first = fmaf(to_float<Type>(pair), factor, first);
  second = fmaf(to_float<Type>(pair >> 16), factor, second);
}

// For an activation that unrolls. `for_each_pair` visits pairs of values, each after two indices, and `take` gets each
// converted pair before the same two.
template <kreg_type Type, class ForEachPair, class Take>
KREG_DEVICE void activate_pairs(kreg_activation activation, ForEachPair for_each_pair, Take take) {
  if (activation == KREG_ACTIVATION_RELU) {
    return for_each_pair(
        [&](int i, int j, float first, float second) { take(rectified_pair_from_floats<Type>(first, second), i, j); });
  }
  if (activation == KREG_ACTIVATION_SILU)
    for_each_pair([&](int, int, float& first, float& second) { first = silu(first), second = silu(second); });
  for_each_pair([&](int i, int j, float first, float second) { take(pair_from_floats<Type>(first, second), i, j); });
}

// Any activation of a thread's values. They rotate past the one copy of its code, `Length` at a time.
template <int Length, int Count>
KREG_DEVICE void activate_by_turns(const LeanOutput& lean, Vector<float, Count>& values) {
  if (lean.activation == KREG_ACTIVATION_RELU) values = transformed<float>(values, relu<float>);
#pragma unroll 1
  for (int turn = 0; turn < Count / Length && lean.activation > KREG_ACTIVATION_RELU; ++turn) {
    Vector<float, Length> first;
#pragma unroll
    for (int i = 0; i < Length; ++i) first[i] = values[i];
    first = activate(lean.activation, lean.slope, first);
#pragma unroll
    for (int i = 0; i < Count; ++i) values[i] = i + Length < Count ? values[i + Length] : first[i % Length];
  }
}

// Finishes the same `count` columns of any rows, from values that have had their ColumnTerms.
class LeanColumns {
 public:
  KREG_DEVICE LeanColumns(const LeanOutput& lean, const Tensor& out, BatchIndex batch, int column, int count)
      : lean_(lean),
        out_(out),
        count_(count),
        adjacent_(count == length && out.view.column_stride == 1),
        first_offset_(out.view.row_offset(batch, {}) + times(column, out.view.column_stride)) {}

  // `row` is the output's row_offset() within the batch, as in store().
  KREG_DEVICE void prefetch_residual(int64_t row) const {
    const int shift = out_.type == KREG_TYPE_F32 ? 2 : 1;
    prefetch_to_l2(static_cast<const char*>(lean_.residual) + ((first_offset_ + row) << shift));
  }

  KREG_DEVICE void store(int64_t row, Run<float> values) const {
    const int64_t offset = first_offset_ + row;
    if (lean_.residual != nullptr) {
      const Run<float> residual = load_residual(offset);
#pragma unroll
      for (int i = 0; i < length; ++i) values[i] = fmaf(residual[i], lean_.beta, values[i]);
    }
    if (lean_.activation != KREG_ACTIVATION_NONE) values = activate(lean_.activation, lean_.slope, values);
    if (out_.type == KREG_TYPE_F32) return store_run(offset, bits_as<Vector<uint32_t, length>>(values));

    Vector<uint32_t, length / 2> pairs;
#pragma unroll
    for (int i = 0; i < length; i += 2) {
      pairs[i / 2] = out_.type == KREG_TYPE_F16 ? pair_from_floats<KREG_TYPE_F16>(values[i], values[i + 1])
                                                : pair_from_floats<KREG_TYPE_BF16>(values[i], values[i + 1]);
    }
    store_run(offset, pairs);
  }

  // The same for several rows, where each run is an aligned unit of `Type` and the activation is one that unrolls.
  template <kreg_type Type, int Rows>
  KREG_DEVICE void store_units(const int64_t (&rows)[Rows], const bool (&exist)[Rows],
                               Run<float> (&values)[Rows]) const {
    const auto for_each_pair = [&](auto visit) {
#pragma unroll
      for (int i = 0; i < Rows * length; i += 2)
        visit(i / length, i % length / 2, values[i / length][i % length], values[i / length][i % length + 1]);
    };
    Vector<uint32_t, length / 2> units[Rows];
    if (lean_.residual != nullptr) {
#pragma unroll
      for (int row = 0; row < Rows; ++row) {
        const uint16_t* from = static_cast<const uint16_t*>(lean_.residual) + first_offset_ + rows[row];
        units[row] =
            bits_as<Vector<uint32_t, length / 2>>(load_once_if<uint4>(exist[row], reinterpret_cast<uintptr_t>(from)));
      }
      for_each_pair([&](int row, int pair, float& first, float& second) {
        add_pair<Type>(units[row][pair], lean_.beta, first, second);
      });
    }
    activate_pairs<Type>(lean_.activation, for_each_pair,
                         [&](uint32_t word, int row, int pair) { units[row][pair] = word; });
#pragma unroll
    for (int row = 0; row < Rows; ++row)
      store_if(exist[row], static_cast<uint16_t*>(out_.data) + first_offset_ + rows[row], bits_as<uint4>(units[row]));
  }

 private:
  static constexpr int length = run_bytes / sizeof(float);

  KREG_DEVICE bool moves_in_units(const void* address) const {
    return adjacent_ && reinterpret_cast<uintptr_t>(address) % sizeof(uint4) == 0;
  }

  KREG_DEVICE Run<float> load_residual(int64_t offset) const {
    if (out_.type == KREG_TYPE_F32) return bits_as<Run<float>>(load_run<length>(offset));
    const Vector<uint32_t, length / 2> pairs = load_run<length / 2>(offset);
    Run<float> values;
#pragma unroll
    for (int i = 0; i < length; ++i) values[i] = half_to_float(out_.type, pairs[i / 2] >> i % 2 * 16);
    return values;
  }

  template <int Words>
  KREG_DEVICE Vector<uint32_t, Words> load_run(int64_t offset) const {
    constexpr int bits = Words * 32 / length;
    const Unsigned<bits>* address = static_cast<const Unsigned<bits>*>(lean_.residual) + offset;
    if (moves_in_units(address)) return *reinterpret_cast<const Vector<uint32_t, Words>*>(address);
    Vector<uint32_t, Words> words{};
#pragma unroll
    for (int i = 0; i < length; ++i, address += out_.view.column_stride)
      words[i * bits / 32] |= load_if<bits>(i < count_, address) << i * bits % 32;
    return words;
  }

  template <int Words>
  KREG_DEVICE void store_run(int64_t offset, const Vector<uint32_t, Words>& words) const {
    constexpr int bits = Words * 32 / length;
    using Element = Unsigned<bits>;
    Element* address = static_cast<Element*>(out_.data) + offset;
    if (moves_in_units(address)) {
      *reinterpret_cast<Vector<uint32_t, Words>*>(address) = words;
      return;
    }
#pragma unroll
    for (int i = 0; i < length; ++i, address += out_.view.column_stride)
      store_if(i < count_, address, static_cast<Element>(words[i * bits / 32] >> i * bits % 32));
  }

  const LeanOutput& lean_;
  const Tensor& out_;
  int count_;
  bool adjacent_;
  int64_t first_offset_;
};

// Finishes `count` columns from `at` on, of an output that has no batches.
template <class Sum>
KREG_DEVICE void finish_run(const EpilogueParams& epilogue, const LeanOutput& lean, Cell at, int count,
                            const Run<Sum>& sums) {
  const RowIndex row = epilogue.row_radix.split(at.row);
  if constexpr (std::is_same_v<Sum, float>) {
    if (lean.applies) {
      return LeanColumns(lean, epilogue.out, {}, at.column, count)
          .store(epilogue.out.view.row_offset({}, row), RunTerms(lean, at.column, count).apply(sums));
    }
  }
  GeneralPath<Sum>::finish_run(epilogue, {{}, row, at.column, count}, sums);
}

}  // namespace kreg
