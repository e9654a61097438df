// The innermost loop of every packed product: one tile of sums, held in registers.
#pragma once

#include "cpu/kernels/access.hpp"

namespace kreg::cpu {
inline namespace KREG_HOST_LEVEL {

template <class Number>
struct TileStep {
  const Number* left;   // rows of `depth` numbers, a fixed pitch apart
  const Number* right;  // `depth` rows of the tile's width, end to end
  int64_t depth;
  const Number* earlier;  // sums to add, as rows of the tile's width; may be null
  Number* to;
  int64_t to_pitch;
  Lines upcoming;
};

// Computes the first `columns` of a tile that is `tile_width` wide.
template <class Number, int rows, int columns, int tile_width, int left_pitch>
[[gnu::noinline]] void multiply_tile(const TileStep<Number>& step) {
  constexpr int width = lanes<Number>;
  constexpr int vectors = columns / width;
  constexpr int steps_per_round = 4;
  constexpr int lines_per_round = 2;
  constexpr int numbers_per_line = line_bytes / sizeof(Number);
  // The right panel streams from the second cache; this far ahead hides its latency.
  constexpr int right_lead = 8 * numbers_per_line;

  const Number* left = step.left;
  const Number* right = step.right;
  Number* const to = step.to;
  const int64_t to_pitch = step.to_pitch;
  const Number* const earlier = step.earlier;

  Vector<Number> sums[rows][vectors]{};
  const auto advance = [&]() __attribute__((always_inline)) {
    Vector<Number> factors[vectors];
    KREG_UNROLL
    for (int j = 0; j < vectors; ++j) {
      factors[j] = load(right + j * width);
      if (width == numbers_per_line) __builtin_prefetch(right + j * width + right_lead);
    }
    KREG_UNROLL
    for (int i = 0; i < rows; ++i) {
      const Vector<Number> factor = splat(left[i * left_pitch]);
      KREG_UNROLL
      for (int j = 0; j < vectors; ++j) sums[i][j] += factor * factors[j];
    }
    ++left;
    right += tile_width;
  };

  // The first rounds each ask for a row of the destination, so that it has arrived by the end.
  const uintptr_t* line = step.upcoming.data();
  const uintptr_t* const last_line = line + step.upcoming.size();
  for (int64_t round = 0; round < step.depth / steps_per_round; ++round) {
    if (round < rows) {
      KREG_UNROLL
      for (int j = 0; j < columns; j += numbers_per_line) __builtin_prefetch(to + round * to_pitch + j, 1);
      __builtin_prefetch(to + round * to_pitch + columns - 1, 1);
      if (earlier != nullptr && earlier != to) {
        KREG_UNROLL
        for (int j = 0; j < columns; j += numbers_per_line) __builtin_prefetch(earlier + round * tile_width + j);
      }
    }
    if (last_line - line >= lines_per_round) {
      KREG_UNROLL
      for (int i = 0; i < lines_per_round; ++i) prefetch(*line++);
    }
    KREG_UNROLL
    for (int i = 0; i < steps_per_round; ++i) advance();
  }
  for (int64_t i = 0; i < step.depth % steps_per_round; ++i) advance();

  if (earlier != nullptr) {
    KREG_UNROLL
    for (int i = 0; i < rows * vectors; ++i) {
      sums[i / vectors][i % vectors] += load(earlier + i / vectors * tile_width + i % vectors * width);
    }
  }
  KREG_UNROLL
  for (int i = 0; i < rows * vectors; ++i) {
    store(to + i / vectors * to_pitch + i % vectors * width, sums[i / vectors][i % vectors]);
  }
}

// For whole tiles' widths, by the pairs of rows that they compute, less one.
template <class Number, Tile tile, int left_pitch>
inline constexpr auto microkernels = []<size_t... pair>(std::index_sequence<pair...>) {
  return std::array{&multiply_tile<Number, 2 * pair + 2, tile.n, tile.n, left_pitch>...};
}
(std::make_index_sequence<tile.m / 2>());

}  // namespace KREG_HOST_LEVEL
}  // namespace kreg::cpu
