// The parameters of the kernels around a convolution's product, with the index arithmetic that host tests share.
#pragma once

#include "common/device/helpers/rows.hpp"
#include "conv/params/lean_output.hpp"
#include "conv/params/windows.hpp"

namespace kreg {

// ---- sum_windows: the sums that zero points need, of each window of the input and of each filter ----

struct SummedWindows {
  const void* from = nullptr;  // s8 or u8, with channels in aligned words
  int32_t* sums = nullptr;
  bool is_signed = false;
  int count = 0;  // of all groups together
  Divisor per_group;
  int64_t group_stride = 0;
  int64_t strides[max_row_digits] = {};  // of an input's pixels; of a filter's taps, then its columns
};

struct SumWindowsParams {
  SummedWindows images, filters;
  Windows windows;
  Divisor words_per_tap;
};

// ---- unpack_filter: finishes a wgrad whose product is not in the order of the filter's layout ----

// Where the product keeps the sum of each element of the filter.
struct FilterSums {
  Divisor block, taps, width, group_filters, merged_groups;
  int group_channels = 0;
  int row_columns = 0;    // between rows of taps
  int width_columns = 0;  // between the taps of a row
  bool flipped = false;

  // `element` counts through one filter as its layout does.
  [[nodiscard]] KREG_HOST_DEVICE constexpr int column(int filter, int element, int parts) const {
    const Divisor::Result in_block = block.divide(element);
    const Divisor::Result tap = taps.divide(in_block.quotient);
    const Divisor::Result place = width.divide(flipped ? taps.value() - 1 - tap.remainder : tap.remainder);
    const int group = merged_groups.divide(group_filters.divide(filter).quotient).remainder;
    const int channel = group * group_channels + tap.quotient * block.value() + in_block.remainder;
    return place.quotient * row_columns + place.remainder * width_columns + channel * parts;
  }
};

struct UnpackFilterParams {
  EpilogueParams epilogue;  // a row for each filter
  LeanOutput lean;
  const float* sums;
  int64_t row_stride;
  FilterSums places;
  bool complex;
  int runs;
  Divisor runs_per_row;
};

}  // namespace kreg
