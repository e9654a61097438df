// A warp's tile leaves through shared memory of its own, one chunk at a time: 16 rows of up to 128 output bytes,
// swizzled as TMA wants them.
#pragma once

#include "common/device/epilogue/thread_map.hpp"
#include "common/device/ptx/convert.cuh"
#include "common/device/ptx/hopper.cuh"

namespace kreg {

template <class Tile, kreg_type Out>
struct Chunks {
  static constexpr int element_bytes = kreg_type_bits(Out) / 8;
  static constexpr int columns = fast_chunk_bytes(Out, Tile::columns) / element_bytes;
  static constexpr int row_bytes = columns * element_bytes;
  static constexpr int bytes = strip_rows * row_bytes;
  static constexpr int per_strip = Tile::columns / columns;
  static constexpr int count = Tile::strips * per_strip;
  static constexpr int per_lane = strip_rows * columns / warp_size;
  static constexpr int registers = element_bytes == 4 ? per_lane : per_lane / 2;

  using Element = Unsigned<element_bytes * 8>;
  // A lane's share of a chunk after conversion. Narrow elements go two to a word.
  using Words = Vector<uint32_t, registers>;

  static KREG_DEVICE Cell origin(const WarpPlace& place, int chunk) {
    return {place.row + chunk / per_strip * Tile::pitch, place.column + chunk % per_strip * columns};
  }

  static KREG_DEVICE uint32_t staged(uint32_t buffer, Cell cell) {
    return buffer + swizzled<row_bytes>(cell.row * row_bytes + cell.column * element_bytes);
  }

  // A lane's share of a chunk, in accumulator order. `chunk` is a constant.
  static KREG_DEVICE typename Tile::Sum* accumulators(Tile& tile, int chunk) {
    return &tile.accumulators[chunk / per_strip][chunk % per_strip * per_lane];
  }

  template <bool HasStmatrix>
  static KREG_DEVICE void stage(uint32_t buffer, const Words& words) {
    if constexpr (HasStmatrix && element_bytes == 2) {
#pragma unroll
      for (int i = 0; i < registers; i += 4) {
        store_matrices(matrix_row(buffer, i), words[i], words[i + 1], words[i + 2], words[i + 3]);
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
    [[maybe_unused]] const auto take = [&](int i, uint32_t pair) {
      bits[2 * i] = pair, bits[2 * i + 1] = pair >> element_bytes * 8 % 32;
    };
    if constexpr (element_bytes == 2) {
#pragma unroll
      for (int i = 0; i < registers; i += 4) {
        const auto pairs = load_matrices<false>(matrix_row(buffer, i));
#pragma unroll
        for (int j = 0; j < 4; ++j) take(i + j, pairs[j]);
      }
    } else if constexpr (element_bytes == 4) {
      for_each_pair(buffer, [&](int i, Pair pair) { bits[2 * i] = pair[0], bits[2 * i + 1] = pair[1]; });
    } else {
      for_each_pair(buffer, take);
    }
    return bits;
  }

 private:
  using Pair = std::conditional_t<element_bytes == 4, Vector<uint32_t, 2>, Unsigned<element_bytes * 16>>;

  // What this lane names to ldmatrix or stmatrix, for the four words from `word` on.
  static KREG_DEVICE uint32_t matrix_row(uint32_t buffer, int word) {
    return staged(buffer, {fresh_lane_index() % 16, word * 4 + fresh_lane_index() / 16 * 8});
  }

  // Spelled so that the pairs of a unit, and of rows eight apart, share one address register.
  template <class Visit>
  static KREG_DEVICE void for_each_pair(uint32_t buffer, Visit visit) {
    const uint32_t first = staged(0, accumulator_cell(fresh_lane_index(), 0));
#pragma unroll
    for (int i = 0; i < per_lane / 2; ++i) {
      const Cell cell = accumulator_cell(0, 2 * i);
      const int byte = cell.column * element_bytes;
      visit(i, shared_at<Pair>(buffer + (first ^ byte / 16 * 16) + byte % 16 + cell.row * row_bytes));
    }
  }
};

}  // namespace kreg
