// The scheduler of both kernels: deals out the tiles and slices of a batched or grouped product, as numbered turns.
#pragma once

#include "common/device/scheduler/groups.cuh"
#include "gemm_quantized/params.hpp"

namespace kreg {

struct Turn {
  int batch;
  int first_row, rows;
  int columns[2];  // where each half starts
  int slice, first_step, steps;
};

// A warp's place in its block.
struct Seat {
  int warp, way, position;

  KREG_DEVICE Seat(const Turns& turns, int warp) : warp(warp) {
    const Divisor::Result place = turns.across.divide(warp);
    way = place.quotient, position = place.remainder;
  }
};

// For whole warps, which ask for rising numbers.
template <int Tokens>
class TurnCursor {
 public:
  KREG_DEVICE explicit TurnCursor(const Turns& turns) : turns_(turns), groups_(turns.groups) {}

  // Returns whether there is such a turn.
  KREG_DEVICE bool find(int number, Turn& turn) {
    const auto [tile, slice] = turns_.slices.divide(number);
    const int tile_row = turns_.tile_columns.divide(tile).quotient;
    typename GroupCursor<Tokens>::Group group;
    if (turns_.groups.ends == nullptr) [[likely]] {
      const int batch = turns_.tile_rows.divide(tile_row).quotient;
      if (batch >= turns_.groups.count) return false;
      group = {batch, {0, turns_.groups.extent}, batch * turns_.tile_rows.value()};
    } else {
      if (!groups_.seek_tile_row(tile_row)) return false;
      group = groups_.group_of_tile_row(tile_row);
    }
    GroupTile place{0, tile - group.first_tile_row * turns_.tile_columns.value()};
    if (group.range.size() > Tokens) [[unlikely]] {  // few tokens take so little time that this would count
      place = group_tile(settled(place.column), ceil_div(static_cast<uint32_t>(group.range.size()), Tokens),
                         turns_.tile_columns);
    }
    const int first_row = group.range.begin + place.row * Tokens;
    const int column = (place.column >> turns_.straddles) * turns_.column_step;
    turn = {.batch = group.number,
            .first_row = first_row,
            .rows = min(group.range.end - first_row, Tokens),
            .columns = {column, column + turns_.second_half + (place.column & turns_.straddles) * strip_columns},
            .slice = slice,
            .first_step = slice * turns_.short_slice_steps + min(slice, turns_.long_slices),
            .steps = turns_.short_slice_steps + (slice < turns_.long_slices ? 1 : 0)};
    return true;
  }

 private:
  const Turns& turns_;
  GroupCursor<Tokens> groups_;
};

// The row of A that gives one of the output's.
KREG_DEVICE int source_row(const QuantizedParams& params, int row) {
  return params.row_index == nullptr ? row : min(max(params.row_index[row], 0), params.last_row);
}

}  // namespace kreg
