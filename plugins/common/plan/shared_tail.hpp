// How to share out the last wave of tiles: see common/device/scheduler/tail.hpp.
#pragma once

#include <algorithm>

#include "common/device/scheduler/tail.hpp"

namespace kreg {

struct SharedTail {
  Tail::Shape shape;  // without shares if there is nothing to share
  double steps = 0;   // the length of the last wave
};

// The quickest way for `blocks` that run at once, on tiles of so many `steps`. A helper loses the time of `giving`
// steps on each share, and its owner that of `taking`.
inline SharedTail quickest_tail(int64_t all_tiles, int blocks, int steps, double giving, double taking) {
  constexpr int most_shares = 7;
  const auto tiles = static_cast<int>(all_tiles % blocks);
  SharedTail best;
  if (tiles == 0) return best;
  for (Tail::Shape shape{all_tiles - tiles, tiles, blocks - tiles, 1}; shape.shares <= std::min(most_shares, steps - 1);
       ++shape.shares) {
    const int helper_turns = shape.helper_turns();
    const double even_steps = (steps - helper_turns * giving) / (helper_turns + shape.shares);
    shape.share_steps = std::clamp(static_cast<int>(even_steps + 0.3), 1, (steps - 1) / shape.shares);
    const double length = shape.shares * taking + std::max(helper_turns * (shape.share_steps + giving),
                                                           1.0 * (steps - shape.shares * shape.share_steps));
    if (best.shape.shares > 0 && length >= best.steps) break;
    best = {shape, length};
  }
  return best;
}

}  // namespace kreg
