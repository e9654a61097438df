// What the Hopper loaders are told.
#pragma once

#include "common/device/stages/wgmma_config.hpp"
#include "conv/params/padding_terms.hpp"

namespace kreg {

// Images behind im2col maps. Where windows are just the rows of a matrix, the maps are tiled ones instead, whose inner
// batch axis is h.
struct WindowOperand {
  BoxMaps maps;
  int extent;      // TileBoxes::extent(): a gather's windows, or the channels of one tap of a wgrad
  int group_step;  // of a tiled map: 0 if the groups share their images, else 1
  Point lowest;    // of any tap's offset, where an im2col map's windows start
  int group_stride;
  bool three_axes, tiled;
  bool plain;  // tiled, with one tap: a launch starts sooner if it need not look at the windows
};

struct ConvOperands {
  WindowOperand images;
  TiledOperand matrices;  // the inner batch axis is the tap, and the outer one the group
  Windows windows;
  PaddedTerms terms;
};

// Where the channels end within a step, their last k-block is loaded and multiplied only as deep as it needs.
struct ShortKBlock {
  BoxMaps images, matrices;
  int number = INT32_MAX;
  int atoms = 0;  // how many instructions deep
};

struct GatherLoaderParams : ConvOperands {
  WindowSteps steps;
  ShortKBlock short_k_block;
};

// The columns are panels of channels, tap by tap. The outer batch is the first tap.
struct WgradLoaderParams : ConvOperands {
  TapColumns columns;
  int taps_per_batch;
};

}  // namespace kreg
