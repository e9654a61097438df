// The kernels that run before and after a plane or sliding kernel.
#pragma once

#include "common/device/helpers/rows.hpp"
#include "dwconv/device/params.hpp"

namespace kreg::dwconv {

// ---- transpose: moves images between layouts, as packed matrices that lie one after another ----

struct TransposeConfig {
  kreg_type type;  // any of the same width
};

inline constexpr int transpose_side = 64;

struct TransposeParams {
  const void* from = nullptr;
  void* to = nullptr;
  int rows = 0, columns = 0;  // of the source
  Divisor tiles_across, tiles_down;
  bool wide_loads = false, wide_stores = false;  // of 16 bytes
};

// ---- add_slices: adds up packed slices of wgrad ----

inline constexpr int slices_in_flight = 16;

struct AddSlicesParams {
  Output out;
  kreg_type type = KREG_TYPE_NONE;
  const float* partials = nullptr;
  int taps = 0;  // of all filters
  int slices = 0, share_slices = 0;
  int shares_shift = 0;  // log2 of the threads that share a tap
};

}  // namespace kreg::dwconv

namespace kreg {

extern const Rows<dwconv::TransposeConfig> transpose_rows;
extern const Rows<NoConfig> add_slices_rows;

}  // namespace kreg
