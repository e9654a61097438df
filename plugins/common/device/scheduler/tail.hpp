// Shares out the last wave of a persistent kernel, where it has fewer tiles than there are blocks.
//
// The blocks that would idle become helpers: they sum the first steps of those tiles, one share in each turn, and hand
// the sums to the tile's owner. All owners are at the same depth at the same time, and so are the helpers, which keeps
// their operands in L2. Whoever is last finishes the tile, so the blocks need not all run at once.
#pragma once

#include "common/arithmetic.hpp"

namespace kreg {

class Tail {
 public:
  // The blocks of a pair stay together if `first_turn`, `tiles` and `helpers` are all even.
  struct Shape {
    int64_t first_turn = 0;  // the tiles of the full waves
    int tiles = 0, helpers = 0;
    int shares = 0;  // of each tile; 0 if nothing is shared
    int share_steps = 0;

    [[nodiscard]] constexpr int blocks() const { return tiles + helpers; }
    [[nodiscard]] constexpr int helper_turns() const { return ceil_div(tiles * shares, helpers); }
  };

  // The tile that would be done in `turn`, from `first_step` on. The owner has the last slice.
  struct Piece {
    int turn, slice, first_step;
    bool owned;
  };

  Tail() = default;
  explicit Tail(const Shape& shape) {
    if (shape.shares == 0) return;
    const int handed = shape.tiles * shape.shares;
    first_turn_ = static_cast<int>(shape.first_turn);
    helpers_end_ = first_turn_ + handed / shape.helpers * shape.blocks() + handed % shape.helpers;
    blocks_ = Divisor(shape.blocks());
    tiles_ = Divisor(shape.tiles);
    helpers_ = shape.helpers;
    shares_ = shape.shares;
    share_steps_ = shape.share_steps;
  }

  [[nodiscard]] KREG_HOST_DEVICE bool covers(int turn) const { return turn >= first_turn_; }
  [[nodiscard]] KREG_HOST_DEVICE int share_steps() const { return share_steps_; }

  // A block takes every turn from its own index on, a grid apart, that lies before this one.
  [[nodiscard]] KREG_HOST_DEVICE int end(int block, int tiles) const {
    return block < helpers_ ? helpers_end_ : tiles + helpers_;
  }

  [[nodiscard]] KREG_HOST_DEVICE Piece piece(int turn) const {
    const Divisor::Result place = blocks_.divide(turn - first_turn_);
    if (place.remainder >= helpers_) return {turn - helpers_, shares_, shares_ * share_steps_, true};
    const Divisor::Result share = tiles_.divide(place.quotient * helpers_ + place.remainder);
    return {first_turn_ + share.remainder, share.quotient, share.quotient * share_steps_, false};
  }

 private:
  int first_turn_ = INT32_MAX, helpers_end_ = 0;
  Divisor blocks_, tiles_;
  int helpers_ = 0, shares_ = 0, share_steps_ = 0;
};

}  // namespace kreg
