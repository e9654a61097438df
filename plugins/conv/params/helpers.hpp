// The parameters of the kernels around a convolution's product, with the index arithmetic that host tests share.
#pragma once

#include "common/device/helpers/rows.hpp"
#include "conv/params/windows.hpp"

namespace kreg {

// ---- rearrange: copies up to two tensors into the form that a product loads ----

// One axis of a packed copy. Its indices from `before` on are the first `valid` of the source, and the rest padding.
struct CopyAxis {
  Divisor size;
  int before = 0, valid = 1;
  int channel_step = 0;
  int64_t stride = 0;
};

// The general way: each thread gathers a unit of the copy from pieces that are contiguous in the source.
struct Gathering {
  static constexpr int max_axes = 6;
  static constexpr int none = -1;

  // Where a piece comes from.
  struct Source {
    int64_t offset = 0;
    int channel = 0;
    bool padding = false;
    bool second_row = false;  // of a complex block

    KREG_HOST_DEVICE constexpr void move(const CopyAxis& axis, int index) {
      index -= axis.before;
      padding = padding || static_cast<uint32_t>(index) >= static_cast<uint32_t>(axis.valid);
      offset += index * axis.stride;
      channel += index * axis.channel_step;
    }
  };

  // Innermost first. The first holds channels, whose padding is zeros, and with the second fills whole units.
  CopyAxis axes[max_axes];
  int axis_count = 2;
  int block_axis = none;  // where a complex number becomes (re, -im) in one row and (im, re) in the next
  Divisor units_per_line;
  View channels;
  int64_t origin = 0;
  int piece_elements = 1;
  uint32_t padding_word = 0;  // for padding along the other axes

  // Where pieces are single elements, and lie alike in every unit: how far each is from its unit's first.
  struct Neighbour {
    int offset;
    int16_t along_first, along_second;
  };
  bool regular = false;
  Neighbour neighbours[unit_bytes] = {};

  [[nodiscard]] KREG_HOST_DEVICE constexpr Source line(int number) const {
    Source source{origin};
    for (int axis = 2; axis < axis_count; ++axis) {
      const Divisor::Result parts = axes[axis].size.divide(number);
      source.move(axes[axis], parts.remainder);
      if (axis == block_axis) source.second_row = parts.remainder != 0;
      number = parts.quotient;
    }
    return source;
  }

  enum class Fill { source, zeros, padding };
  struct Piece {
    Fill fill;
    int64_t offset;
  };

  [[nodiscard]] KREG_HOST_DEVICE constexpr Piece piece(Source source, int element) const {
    const Divisor::Result parts = axes[0].size.divide(element);
    source.move(axes[1], parts.quotient);
    source.move(axes[0], parts.remainder);
    return {parts.remainder >= axes[0].valid ? Fill::zeros
            : source.padding                 ? Fill::padding
                                             : Fill::source,
            source.offset + channels.column_offset(source.channel)};
  }

  // The first element of a regular unit, and how much of the source follows it along the first two axes.
  struct Anchor {
    int64_t offset;
    int first_left, second;
    uint32_t second_valid;
  };

  [[nodiscard]] KREG_HOST_DEVICE constexpr Anchor anchor(const Source& source, int element) const {
    const Divisor::Result parts = axes[0].size.divide(element);
    return {piece(source, element).offset, axes[0].valid - parts.remainder, parts.quotient - axes[1].before,
            source.padding ? 0U : axes[1].valid};
  }

  [[nodiscard]] KREG_HOST_DEVICE constexpr Piece neighbour(const Anchor& anchor, int index) const {
    const Neighbour& step = neighbours[index];
    return {step.along_first >= anchor.first_left                                             ? Fill::zeros
            : static_cast<uint32_t>(anchor.second + step.along_second) >= anchor.second_valid ? Fill::padding
                                                                                              : Fill::source,
            anchor.offset + step.offset};
  }
};

// Which of an image's pixels a fast copy takes: all, or those that a strided pointwise layer sees.
struct Sampling {
  Divisor width;  // of the copy
  int row_step = 1, column_step = 1;

  [[nodiscard]] KREG_HOST_DEVICE constexpr int source_pixel(int pixel) const {
    const Divisor::Result place = width.divide(pixel);
    return place.quotient * row_step + place.remainder * column_step;
  }
};

// The fast way for blocks of channels that fill whole units, which only change places.
struct Regrouping {
  Divisor units_per_pixel, units_per_block, pixels;
  int source_pixels = 1;
  Sampling sampling;

  [[nodiscard]] KREG_HOST_DEVICE constexpr int source_unit(int unit) const {
    const Divisor::Result line = units_per_pixel.divide(unit);
    const Divisor::Result block = units_per_block.divide(line.remainder);
    const Divisor::Result image = pixels.divide(line.quotient);
    return (image.quotient * units_per_pixel.value() + line.remainder - block.remainder) * source_pixels +
           sampling.source_pixel(image.remainder) * units_per_block.value() + block.remainder;
  }
};

// The fast way for planes: matrices of `rows` by `columns` become a line for each column that is taken, padded with
// zeros.
struct Transposition {
  // A block makes this many neighbouring units of each of its lines.
  static constexpr int block_units = 4;

  int rows = 0;
  int64_t columns = 0;
  int units_per_line = 0;
  int vector = 1;  // the columns that a thread takes
  Divisor vectors_per_row, blocks_per_line;
  Sampling sampling;  // only with a `vector` of 1
};

enum class CopyMethod : int32_t { gather, regroup, transpose };

struct CopyJob {
  // Threads that move whole units take several, to have enough loads in flight.
  static constexpr int whole_units_per_thread = 4;

  const void* from = nullptr;
  void* to = nullptr;
  CopyMethod method = CopyMethod::gather;
  int blocks = 0;
  int items = 0;         // units; of a transposition, vectors of all the matrices' first rows
  int element_bits = 0;  // of the source; 4-bit elements are widened to bytes
  bool is_signed = false;
  Gathering gathering;
  Regrouping regrouping;
  Transposition transposition;
};

struct RearrangeParams {
  CopyJob jobs[2];
};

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
  const float* sums;
  int64_t row_stride;
  FilterSums places;
  bool complex;
  int runs;
  Divisor runs_per_row;
};

}  // namespace kreg
