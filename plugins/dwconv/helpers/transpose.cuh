#pragma once

#include "dwconv/device/elements.cuh"
#include "dwconv/helpers/params.hpp"

namespace kreg::dwconv {

template <TransposeConfig Config>
class Transpose {
 public:
  using Params = TransposeParams;
  static constexpr int threads = helper_threads;
  static constexpr int min_blocks = 4;

  static KREG_DEVICE void run(const Params& params) {
    __shared__ __align__(4) Tile tile;
    const auto [rest, across] = params.tiles_across.divide(blockIdx.x);
    const auto [matrix, down] = params.tiles_down.divide(rest);
    const int row = down * side;
    const int column = across * side;
    const int64_t start = times(matrix, times(params.rows, params.columns));
    const auto* from = static_cast<const Item*>(params.from) + start + times(row, params.columns) + column;
    auto* to = static_cast<Item*>(params.to) + start + times(column, params.rows) + row;
    wait_for_prior_grid();

    if (params.wide_loads) {
      load<wide>(tile, from, params.columns, params.rows - row, params.columns - column);
    } else {
      load<1>(tile, from, params.columns, params.rows - row, params.columns - column);
    }
    __syncthreads();
    if (params.wide_stores) {
      store<wide>(tile, to, params.rows, params.columns - column, params.rows - row);
    } else {
      store<1>(tile, to, params.rows, params.columns - column, params.rows - row);
    }
  }

 private:
  using Item = Element<Config.type>;
  static constexpr int side = transpose_side;
  static constexpr int wide = 16 / sizeof(Item);
  using Tile = Item[side][side + 4 / sizeof(Item)];  // an odd number of words, to spread a column over the banks

  template <int Width>
  static KREG_DEVICE void load(Tile& tile, const Item* from, int pitch, int rows, int columns) {
    using Piece = Packed<Config.type, Width>;
    constexpr int rows_per_pass = threads * Width / side;
    const int first_row = threadIdx.x / (side / Width);
    const int column = threadIdx.x % (side / Width) * Width;
    Piece pieces[side / rows_per_pass] = {};
#pragma unroll
    for (int pass = 0; pass < side / rows_per_pass; ++pass) {
      const int row = first_row + pass * rows_per_pass;
      if (row < rows && column < columns) pieces[pass] = Piece::load(from + column, times(row, pitch));
    }
#pragma unroll
    for (int pass = 0; pass < side / rows_per_pass; ++pass) {
      auto* words = reinterpret_cast<typename Piece::Word*>(&tile[first_row + pass * rows_per_pass][column]);
#pragma unroll
      for (int i = 0; i < Width / Piece::per_word; ++i)
        words[i] = static_cast<typename Piece::Word>(pieces[pass].words[i]);
    }
  }

  // Rows and columns are the destination's.
  template <int Width>
  static KREG_DEVICE void store(const Tile& tile, Item* to, int pitch, int rows, int columns) {
    using Piece = Packed<Config.type, Width>;
    constexpr int rows_per_pass = threads * Width / side;
    const int column = threadIdx.x % (side / Width) * Width;
#pragma unroll
    for (int pass = 0; pass < side / rows_per_pass; ++pass) {
      const int row = threadIdx.x / (side / Width) + pass * rows_per_pass;
      Piece piece{};
#pragma unroll
      for (int i = 0; i < Width; ++i) {
        piece.words[i / Piece::per_word] |= uint32_t{tile[column + i][row]} << (i % Piece::per_word * Piece::bits);
      }
      if (row < rows && column < columns) piece.store(to + column, times(row, pitch));
    }
  }
};

}  // namespace kreg::dwconv
