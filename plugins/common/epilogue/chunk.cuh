// A warp's tile leaves through shared memory of its own, one chunk at a time: 16 rows of up to 128 output bytes,
// swizzled as TMA wants them.
#pragma once

#include "common/device/hopper.cuh"
#include "common/epilogue/activation.cuh"
#include "common/epilogue/thread_map.hpp"

namespace kreg {

template <class Tile, kreg_type Out, int Columns = fast_chunk_bytes(Out, Tile::columns) * 8 / kreg_type_bits(Out)>
struct Chunks {
  static constexpr int element_bytes = kreg_type_bits(Out) / 8;
  static constexpr int columns = Columns;
  static constexpr int row_bytes = columns * element_bytes;
  static constexpr int bytes = strip_rows * row_bytes;
  static constexpr int per_strip = Tile::columns / columns;
  static constexpr int count = Tile::strips * per_strip;
  static constexpr int per_lane = strip_rows * columns / warp_size;
  static constexpr int registers = element_bytes == 4 ? per_lane : per_lane / 2;

  using Element = Unsigned<element_bytes * 8>;
  // A lane's share of a chunk, in accumulator order, before and after conversion. Narrow elements go two to a word.
  using Values = Vector<float, per_lane>;
  using Words = Vector<uint32_t, registers>;

  static KREG_DEVICE Cell origin(const WarpPlace& place, int chunk) {
    return {place.row + chunk / per_strip * Tile::pitch, place.column + chunk % per_strip * columns};
  }

  static KREG_DEVICE uint32_t staged(uint32_t buffer, Cell cell) {
    return buffer + swizzled<row_bytes>(cell.row * row_bytes + cell.column * element_bytes);
  }

  // Of a tile that has been through Scaling. `chunk` is a constant.
  static KREG_DEVICE Values values(const Tile& tile, int chunk) {
    Values values;
#pragma unroll
    for (int i = 0; i < per_lane; ++i)
      values[i] = bits_as<float>(tile.sums[chunk / per_strip][chunk % per_strip * per_lane + i]);
    return values;
  }

  static KREG_DEVICE Words convert(const Quantizer& quantizer, const Values& values) {
    if constexpr (element_bytes == 4) {
      return transformed<uint32_t>(values, from_float<KREG_TYPE_F32>);
    } else if constexpr (element_bytes == 2) {
      return paired(values, pair_from_floats<Out>);
    } else {
      const auto byte = [&](float value) {
        if constexpr (is_fp8(Out)) return from_float<Out>(value);
        if constexpr (!is_fp8(Out)) return quantize(value, quantizer);
      };
      return paired(values, [&](float first, float second) { return __byte_perm(byte(first), byte(second), 0x40); });
    }
  }

  // The same in fewer instructions, for bytes whose Quantizer::Fit is not `other`.
  static KREG_DEVICE Words convert_fitting(const Quantizer& quantizer, Values values) {
    if constexpr (element_bytes == 1) {
      if (quantizer.fit == Quantizer::Fit::narrower) {
        const auto lowest = static_cast<float>(quantizer.lowest);
        const auto highest = static_cast<float>(quantizer.highest);
        values =
            transformed<float>(values, [=](float value) { return min_or_nan(max_or_nan(value, lowest), highest); });
      }
      return paired(values, bytes_from_floats<Out>);
    } else {
      return convert(quantizer, values);
    }
  }

  // For 16-bit floats, whose conversion has a relu built in.
  static KREG_DEVICE Words convert_rectified(const Values& values) {
    return paired(values, rectified_pair_from_floats<Out>);
  }

  template <bool HasStmatrix>
  static KREG_DEVICE void stage(uint32_t buffer, const Words& words) {
    if constexpr (HasStmatrix && element_bytes == 2) {
      const int lane = lane_index();
#pragma unroll
      for (int i = 0; i < registers; i += 4) {
        store_matrices(staged(buffer, {lane % 16, i * 4 + lane / 16 * 8}), words[i], words[i + 1], words[i + 2],
                       words[i + 3]);
      }
    } else {
      for_each_pair(buffer, [&](int i, auto& pair) {
        if constexpr (element_bytes == 4) pair = {{words[2 * i], words[2 * i + 1]}};
        if constexpr (element_bytes < 4) pair = words[i];
      });
    }
  }

  // The bits of a lane's elements in a staged chunk, each in the low end of a word.
  static KREG_DEVICE Vector<uint32_t, per_lane> unstage(uint32_t buffer) {
    Vector<uint32_t, per_lane> bits;
    for_each_pair(buffer, [&](int i, const auto pair) {
      if constexpr (element_bytes == 4) bits[2 * i] = pair[0], bits[2 * i + 1] = pair[1];
      if constexpr (element_bytes < 4) bits[2 * i] = pair, bits[2 * i + 1] = pair >> element_bytes * 8;
    });
    return bits;
  }

 private:
  using Pair = std::conditional_t<element_bytes == 4, Vector<uint32_t, 2>, Unsigned<element_bytes * 16>>;

  template <class Join>
  static KREG_DEVICE Words paired(const Values& values, Join join) {
    Words words;
#pragma unroll
    for (int i = 0; i < registers; ++i) words[i] = join(values[2 * i], values[2 * i + 1]);
    return words;
  }

  // Spelled so that the pairs of a unit, and of rows eight apart, share one address register.
  template <class Visit>
  static KREG_DEVICE void for_each_pair(uint32_t buffer, Visit visit) {
    const uint32_t first = staged(0, accumulator_cell(lane_index(), 0));
#pragma unroll
    for (int i = 0; i < per_lane / 2; ++i) {
      const Cell cell = accumulator_cell(0, 2 * i);
      const int byte = cell.column * element_bytes;
      visit(i, shared_at<Pair>(buffer + (first ^ byte / 16 * 16) + byte % 16 + cell.row * row_bytes));
    }
  }
};

}  // namespace kreg
