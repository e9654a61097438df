// The general kernels: any stride, dilation, multiplier, layout and number of axes, with no workspace.
#pragma once

#include "common/device/epilogue/params.hpp"
#include "common/sdk/table.hpp"

namespace kreg::dwconv {

struct GeneralConfig {
  kreg_type type;  // s8 stands for u8 too
};

inline constexpr int general_threads = 256;
inline constexpr int run_channels = run_bytes / 4;

// Pixel y meets pixel x = y * stride - pad + tap * dilation.
struct GeneralAxis {
  int x_size = 1, y_size = 1, filter = 1, pad = 0, dilation = 1;
  Divisor stride;
};

// An operand of one pixel a row, whose digits are the pixel within its image, and the image.
struct GeneralInput {
  const void* data = nullptr;
  View view;
  bool packed = false;  // a run's channels move as whole vectors
  bool is_signed = true;
  int32_t zero = 0;
};

struct GeneralParams {
  EpilogueParams epilogue;
  GeneralInput a, b;
  GeneralAxis axes[KREG_MAX_AXES];  // innermost first
  RowRadix pixels;                  // of the output, or in wgrad of dy
  Divisor multiplier;
  int taps = 1;
  bool flipped = false;
};

struct GeneralDataParams : GeneralParams {
  bool backward = false;
  int runs_shift = 0;  // log2 of the neighbouring threads that share a pixel
  Divisor run_blocks;
};

struct GeneralWgradParams : GeneralParams {
  RowRadix tap_radix;
  Divisor tap_count, runs;
  int warps = 0;
  int all_pixels = 0, slice_pixels = 0;
};

}  // namespace kreg::dwconv

namespace kreg {

extern const Rows<dwconv::GeneralConfig> general_data_rows;
extern const Rows<dwconv::GeneralConfig> general_wgrad_rows;

}  // namespace kreg
