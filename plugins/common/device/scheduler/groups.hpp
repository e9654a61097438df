// A grouped product: its batches each have a range of the rows or of the depth, which only the device knows.
#pragma once

#include "common/device/scheduler/schedule.hpp"

namespace kreg {

struct Range {
  int begin, end;

  [[nodiscard]] KREG_HOST_DEVICE constexpr int size() const { return end - begin; }
};

// Each end counts as clamped between the one before it and `extent`.
struct Groups {
  const int32_t* ends = nullptr;
  int count = 0;
  int extent = 0;
};

// Without `groups.ends` the product is dense, and the Schedule says all. That also orders the tiles of groups that cut
// the depth. Of groups that cut the rows, it tells only whether blocks come in pairs.
struct GroupSchedule : Schedule {
  Groups groups;
  int rows = 0, depth = 0;  // of the whole product
  Divisor tile_columns;     // an even number, if blocks come in pairs
  int steps = 0;            // for the whole depth
};

// Its tile_row counts from the start of `rows`, and its steps from that of `depths`.
struct GroupWork : Work {
  Range rows, depths;
  Multicast multicast;
};

// The place of a warp's tile, whose rows end with its group's.
template <class Place>
struct InGroup : Place {
  int end_row;
};

struct GroupTile {
  int row, column;
  Multicast pairing;  // what it has in common with its partner, which is the tile whose index differs in the last bit
};

// A group's tiles go in bands of a few rows, down one column and up the next. So two neighbours always share an
// operand, and blocks can multicast without padding an odd number of rows.
KREG_HOST_DEVICE constexpr GroupTile group_tile(int index, int tile_rows, const Divisor& tile_columns) {
  constexpr int band_rows = 16;
  const int first_row = tile_columns.divide(index).quotient / band_rows * band_rows;
  const uint32_t rows = tile_rows - first_row < band_rows ? tile_rows - first_row : band_rows;
  const uint32_t within = index - first_row * tile_columns.value();
  const uint32_t column = within / rows;
  const uint32_t down = within - column * rows;
  const uint32_t row = column % 2 == 0 ? down : rows - 1 - down;
  const bool turns = rows % 2 == 1 && row == rows - 1;
  return {first_row + static_cast<int>(row), static_cast<int>(column), turns ? Multicast::share_a : Multicast::share_b};
}

// TMA clips a box at the edge of a tensor, but not at that of a group. So a map has two axes that both step from row to
// row. The first is a window as high as the box, and does the clipping. The second slides the window along.
struct RowWindow {
  int row, slide;

  // For a box from row `first` on that must stop at `end`. The slide is negative if the window does not fit before
  // that.
  static KREG_HOST_DEVICE constexpr RowWindow before(int end, int first, int height) {
    const int row = first + height > end ? first + height - end : 0;
    return {row, first - row};
  }

  // For a box from row `first` on whose rows before `begin` are zeros. Only a load may start outside its map.
  static KREG_HOST_DEVICE constexpr RowWindow from(int begin, int first) {
    return first < begin ? RowWindow{first - begin, begin} : RowWindow{0, first};
  }
};

}  // namespace kreg
