// One filter row of wgrad: a square of the product X^T dY over a group's strips, whose diagonals add up to the taps.
// Diagonal d holds the pairs in which x's column, within the square, is d - (columns - 1) past dy's.
#pragma once

#include "common/device/multiplier/mma_instruction.cuh"
#include "dwconv/planes/patches.cuh"

namespace kreg::dwconv {

template <PlaneConfig Config>
struct DiagonalsMma {
  static constexpr int units = 1;
  using Pixels = Words;
  using Sums = float[8];

  // Both are read transposed, in the order in which the instruction takes its words.
  static KREG_DEVICE Spot x_spot() { return {lane_index() % 8 + lane_index() / 16 * 8, lane_index() & 8}; }
  static KREG_DEVICE Spot dy_spot() { return {lane_index() % 16, lane_index() / 16 * 8}; }

  static KREG_DEVICE Pixels load(const PatchUnits (&from)[units], int row) { return load_matrices<true>(from[0][row]); }

  static KREG_DEVICE void multiply(Sums& sums, const Pixels& x, const Pixels& dy) {
    mma<Config.type, Config.type>(sums, x, &dy[0]);
    mma<Config.type, Config.type>(sums + 4, x, &dy[2]);
  }

  // The two blocks of 8 x 8 on the main diagonal fold into one. Then each column is laid out along the diagonals.
  static KREG_DEVICE float lane_diagonal(const Sums& sums, uint32_t scratch) {
    const auto cell = [scratch](int column, int diagonal) -> float& {
      return shared_at<float>(scratch + (column * Config.scratch_pitch() + diagonal) * 4);
    };
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int column = lane_index() % 4 * 2 + i;
      const int diagonal = 7 + lane_index() / 4 - column;
      cell(column, diagonal) = sums[4 + i];
      cell(column, diagonal + 8) = sums[i] + sums[6 + i];
      cell(column, diagonal + 16) = sums[2 + i];
    }
    __syncwarp();
    float total = 0;
#pragma unroll
    for (int column = 0; column < 8; ++column) {
      if (within(lane_index() + column - 7, 24)) total += cell(column, lane_index());
    }
    __syncwarp();
    return total;
  }
};

// A lane has one strip, and adds each product straight to its diagonal.
template <PlaneConfig Config>
struct DiagonalsSimt {
  static constexpr int units = 2;
  using Sums = float[15];
  struct Pixels {
    Vector<float, 4> halves[units];
  };

  static KREG_DEVICE Spot x_spot() { return {lane_index(), 0}; }
  static KREG_DEVICE Spot dy_spot() { return x_spot(); }

  static KREG_DEVICE Pixels load(const PatchUnits (&from)[units], int row) {
    return {{shared_at<Vector<float, 4>>(from[0][row]), shared_at<Vector<float, 4>>(from[1][row])}};
  }

  static KREG_DEVICE void multiply(Sums& sums, const Pixels& x, const Pixels& dy) {
#pragma unroll
    for (int j = 0; j < 8; ++j) {
#pragma unroll
      for (int q = 7; q >= 0; --q) {
        sums[j - q + 7] = fmaf(x.halves[j / 4][j % 4], dy.halves[q / 4][q % 4], sums[j - q + 7]);
      }
    }
  }

  // Each half of the warp adds up half of the lanes' sums.
  static KREG_DEVICE float lane_diagonal(const Sums& sums, uint32_t scratch) {
    const auto cell = [scratch](int diagonal, int lane) -> float& {
      return shared_at<float>(scratch + (diagonal * Config.scratch_pitch() + lane) * 4);
    };
#pragma unroll
    for (int diagonal = 0; diagonal < 15; ++diagonal) cell(diagonal, lane_index()) = sums[diagonal];
    __syncwarp();
    float total = 0;
#pragma unroll
    for (int lane = 0; lane < 16; ++lane) total += cell(min(lane_index() % 16, 14), (lane_index() & 16) + lane);
    __syncwarp();
    return total + __shfl_xor_sync(all_lanes, total, 16);
  }
};

template <PlaneConfig Config>
using Diagonals = std::conditional_t<Config.tensor_cores(), DiagonalsMma<Config>, DiagonalsSimt<Config>>;

}  // namespace kreg::dwconv
