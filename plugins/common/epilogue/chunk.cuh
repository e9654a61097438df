// The epilogue's fast path works on one chunk of a warp's tile at a time: 16 rows of up to 128 output bytes.
#pragma once

#include "common/epilogue/activation.cuh"
#include "common/epilogue/thread_map.hpp"

namespace kreg {

template <class Tile, kreg_type Out>
struct Chunks {
  static constexpr kreg_type type = Out;
  static constexpr int element_bytes = kreg_type_bits(Out) / 8;
  static constexpr int row_bytes = fast_chunk_bytes(Out, Tile::columns);
  static constexpr int columns = row_bytes / element_bytes;
  static constexpr int bytes = strip_rows * row_bytes;
  static constexpr int per_strip = Tile::columns / columns;
  static constexpr int count = Tile::strips * per_strip;
  static constexpr int per_lane = strip_rows * columns / warp_size;

  // An s32 output takes this path only where it is exact.
  using Value = std::conditional_t<Out == KREG_TYPE_S32, uint32_t, float>;
  using Element = Unsigned<element_bytes * 8>;
  using Pair = Unsigned<element_bytes * 16>;

  // A lane's share of a chunk, in accumulator order, before and after conversion.
  using Sums = Vector<typename Tile::Sum, per_lane>;
  using Values = Vector<Value, per_lane>;
  using Pairs = Vector<Pair, per_lane / 2>;
  static constexpr int registers = per_lane / 2 * ceil_div(element_bytes, 2);  // of Pairs

  static KREG_DEVICE Cell origin(const WarpPlace& place, int chunk) {
    return {place.row + chunk / per_strip * Tile::pitch, place.column + chunk % per_strip * columns};
  }

  static KREG_DEVICE Sums sums(const Tile& tile, int chunk) {
    Sums sums;
#pragma unroll
    for (int i = 0; i < per_lane; ++i) sums[i] = tile.sums[chunk / per_strip][chunk % per_strip * per_lane + i];
    return sums;
  }

  static KREG_DEVICE Values values(const Sums& sums) {
    return transformed<Value>(sums, [](typename Tile::Sum sum) { return static_cast<Value>(sum); });
  }

  static KREG_DEVICE Values values(const Tile& tile, int chunk) { return values(sums(tile, chunk)); }

  static KREG_DEVICE Pairs convert(const Quantizer& quantizer, const Values& values) {
    if constexpr (element_bytes == 1) {
      if (quantizer.fit == Quantizer::Fit::other) {
        return paired(values, [&](float first, float second) {
          return __byte_perm(quantize(first, quantizer), quantize(second, quantizer), 0x40);
        });
      }
    }
    return convert_fitting(quantizer, values);
  }

  // For FastTerms::biased, which rules out Fit::other.
  static KREG_DEVICE Pairs convert_fitting(const Quantizer& quantizer, const Values& values) {
    if constexpr (Out == KREG_TYPE_S32) {
      return paired(values, [](Value first, Value second) { return first | Pair{second} << 32; });
    } else if constexpr (is_integer(Out)) {
      return to_bytes(quantizer, values);
    } else if constexpr (element_bytes == 2) {
      return paired(values, pair_from_floats<Out>);
    } else {
      return paired(values, [](Value first, Value second) {
        return from_float<Out>(first) | Pair{from_float<Out>(second)} << 32;
      });
    }
  }

 private:
  template <class Join>
  static KREG_DEVICE Pairs paired(const Values& values, Join join) {
    Pairs pairs;
#pragma unroll
    for (int i = 0; i < per_lane / 2; ++i) pairs[i] = join(values[2 * i], values[2 * i + 1]);
    return pairs;
  }

  static KREG_DEVICE Pairs to_bytes(const Quantizer& quantizer, Values values) {
    if (quantizer.fit == Quantizer::Fit::narrower) {
      const auto lowest = static_cast<float>(quantizer.lowest);
      const auto highest = static_cast<float>(quantizer.highest);
      values = transformed<float>(values, [=](float value) { return min_or_nan(max_or_nan(value, lowest), highest); });
    }
    return paired(values, bytes_from_floats<Out>);
  }
};

}  // namespace kreg
