// What the Hopper loaders are told.
#pragma once

#include "common/wgmma/config.hpp"
#include "conv/windows.hpp"

namespace kreg {

// Images behind an im2col map. Where windows are just the rows of a matrix, the map is a tiled one instead, whose inner
// batch axis is h.
struct WindowOperand {
  TensorMap map;
  // TMA takes longer to fill a line with zeros than to fetch one, so tiles from `last_tile` on have a shorter box.
  TensorMap last_map;
  int last_tile = INT32_MAX, last_idle_bytes = 0;
  int group_step;  // of a tiled map: 0 if the groups share their images, else 1
  Point lowest;    // of any tap's offset, where the map's windows start
  int group_stride;
  bool three_axes, tiled;
};

struct ConvLoaderParams {
  WindowOperand images;
  TiledOperand matrices;  // the inner batch axis is the tap, and the outer one the group
  Windows windows;

  WindowSteps steps;  // fprop and dgrad

  // wgrad, whose columns are panels of channels, tap by tap
  Divisor panels_per_tap;
  int taps;
  bool flipped;
};

}  // namespace kreg
