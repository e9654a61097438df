// The scheduler of both pipelines: deals out the tiles of a batched, possibly split product, as numbered turns.
//
// Each step of each tile belongs to exactly one turn. work() is pure arithmetic on the turn, so that producers,
// consumers and the host's tests all find the same Work without talking. A block of a persistent grid takes every
// gridDim.x-th turn, and two blocks that multicast take neighbouring turns of equal length.
#pragma once

#include "common/device/scheduler/tail.hpp"
#include "common/view.hpp"

namespace kreg {

// Two blocks of a cluster take neighbouring tiles, and load the operand tile that they share once.
enum class Multicast : int32_t { none, share_b, share_a };

// One block's turn: a tile of the output, over a range of mainloop steps.
struct Work {
  BatchIndex batch;
  int tile_row, tile_column;
  int slice;
  int first_step, steps;
  int tile_number;  // the same for every slice
};

class Schedule {
 public:
  struct Shape {
    int64_t tile_rows, tile_columns;
    int64_t outer_batches = 1, inner_batches = 1;
    int64_t steps;
    int slices = 1;
    bool slices_adjacent = false;  // as the blocks of a cluster; else all of one slice come before the next
    bool ticketed = false;         // turns go to the blocks in the order in which they start, one each
    Multicast multicast = Multicast::none;
    int band_rows = 16;
    Tail::Shape tail = {};  // of an unsplit product
  };

  Schedule() = default;
  explicit Schedule(const Shape& shape)
      : multicast_(shape.multicast),
        slices_adjacent_(shape.slices_adjacent),
        ticketed_(shape.ticketed),
        tail_(shape.tail) {
    const int64_t rows = ceil_div(shape.tile_rows, multicast_ == Multicast::share_b ? 2 : 1);
    const int64_t columns = ceil_div(shape.tile_columns, multicast_ == Multicast::share_a ? 2 : 1);
    const int64_t wanted_rows = ceil_div(shape.band_rows, multicast_ == Multicast::share_b ? 2 : 1);
    const int64_t band_rows = evened(rows, wanted_rows);
    const int64_t units = rows * columns * shape.outer_batches * shape.inner_batches;

    turns_ = static_cast<int>(units * shape.slices * (multicast_ == Multicast::none ? 1 : 2));
    slice_divisor_ = Divisor(slices_adjacent_ ? shape.slices : units);
    per_matrix_ = Divisor(rows * columns);
    inner_batches_ = Divisor(shape.inner_batches);
    per_band_ = Divisor(band_rows * columns);
    band_rows_ = Divisor(band_rows);
    full_bands_ = static_cast<int>(rows / band_rows);
    last_band_rows_ = Divisor(rows % band_rows == 0 ? 1 : rows % band_rows);
    columns_ = static_cast<int>(columns);
    short_slice_steps_ = static_cast<int>(shape.steps / shape.slices);
    long_slices_ = static_cast<int>(shape.steps % shape.slices);
  }

  [[nodiscard]] KREG_HOST_DEVICE int turns() const { return turns_; }
  [[nodiscard]] KREG_HOST_DEVICE Multicast multicast() const { return multicast_; }
  [[nodiscard]] KREG_HOST_DEVICE bool ticketed() const { return ticketed_; }

  // Tiles go in bands of a few rows, column by column, so that those in flight together share operands in L2. Every
  // other band runs backwards, and starts on the columns that are still there. A pair's second tile may lie outside.
  [[nodiscard]] KREG_HOST_DEVICE Work work(int turn) const {
    const int paired = multicast_ == Multicast::none ? 0 : 1;
    const int rank = turn & paired;
    const Divisor::Result sliced = slice_divisor_.divide(turn >> paired);
    const int unit = slices_adjacent_ ? sliced.quotient : sliced.remainder;
    const int slice = slices_adjacent_ ? sliced.remainder : sliced.quotient;

    const Divisor::Result matrix = per_matrix_.divide(unit);
    const Divisor::Result batch = inner_batches_.divide(matrix.quotient);
    const Divisor::Result band = per_band_.divide(matrix.remainder);
    const Divisor::Result within = (band.quotient < full_bands_ ? band_rows_ : last_band_rows_).divide(band.remainder);
    const int row = band.quotient * band_rows_.value() + within.remainder;
    const int column = band.quotient % 2 == 0 ? within.quotient : columns_ - 1 - within.quotient;

    return {.batch = {batch.quotient, batch.remainder},
            .tile_row = multicast_ == Multicast::share_b ? row * 2 + rank : row,
            .tile_column = multicast_ == Multicast::share_a ? column * 2 + rank : column,
            .slice = slice,
            .first_step = slice * short_slice_steps_ + (slice < long_slices_ ? slice : long_slices_),
            .steps = short_slice_steps_ + (slice < long_slices_ ? 1 : 0),
            .tile_number = (unit << paired) + rank};
  }

  // For a kernel that may share its tail, these stand in for turns() and work().
  [[nodiscard]] KREG_HOST_DEVICE int end_with_tail(int block) const { return tail_.end(block, turns_); }
  [[nodiscard]] KREG_HOST_DEVICE Work work_with_tail(int turn) const {
    const bool shared = tail_.covers(turn);
    const Tail::Piece piece = shared ? tail_.piece(turn) : Tail::Piece{turn, 0, 0, true};
    Work tile = work(piece.turn);
    tile.slice += piece.slice;
    tile.first_step += piece.first_step;
    tile.steps = piece.owned ? tile.steps - piece.first_step : tail_.share_steps();
    return tile;
  }

 private:
  Multicast multicast_ = Multicast::none;
  bool slices_adjacent_ = false, ticketed_ = false;
  Tail tail_;
  int turns_ = 0;
  Divisor slice_divisor_, per_matrix_, inner_batches_, per_band_, band_rows_, last_band_rows_;
  int full_bands_ = 0;
  int columns_ = 0;
  int short_slice_steps_ = 0;
  int long_slices_ = 0;
};

}  // namespace kreg
