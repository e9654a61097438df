// A thread's walk down an image.
#pragma once

#include "dwconv/device/elements.cuh"
#include "dwconv/sliding/params.hpp"

namespace kreg::dwconv {

// Where a thread stands in its block, and the block among the channels.
struct SlidingThread {
  int slot, lane;
  int item_block;
  int first_channel, block_channels;

  KREG_DEVICE SlidingThread(const SlidingParams& params, int vector) {
    const Divisor::Result thread = params.lanes.divide(threadIdx.x);
    const Divisor::Result block = params.channel_blocks.divide(blockIdx.x);
    slot = thread.quotient;
    lane = thread.remainder;
    item_block = block.quotient;
    first_channel = block.remainder * params.lanes.value() * vector;
    block_channels = min(params.lanes.value() * vector, params.channels - first_channel);
  }
};

KREG_DEVICE SlidingItem pinned(SlidingItem item) {
  item.first_step = pinned(item.first_step);
  item.end_step = pinned(item.end_step);
  return item;
}

// Where a walk starts, and the row before which it ends.
struct WalkPlace {
  int image, channel, row, column, end_row;

  // The arguments count the rows and columns of the item's phase.
  static KREG_DEVICE WalkPlace of(const SlidingImages& images, const SlidingItem& item, int channel, int row,
                                  int end_row, int column) {
    const int first_row = images.first_row + item.row_phase;
    const int spacing = images.row_spacing.value();
    return {item.image, channel, first_row + row * spacing,
            images.first_column + item.column_phase + column * images.column_spacing.value(),
            first_row + end_row * spacing};
  }
};

// `Columns` pixels of each row, from some row on.
template <int Columns>
class RowWalk {
 public:
  KREG_DEVICE RowWalk(const SlidingImages& images, WalkPlace at)
      : images_(images),
        offset_(pinned(images.offset(at.image, at.channel) + at.row * images.row_stride +
                       int64_t{at.column} * images.column_stride)),
        row_(at.row),
        end_row_(pinned(max(min(at.end_row, images.height), 0))),
        columns_(pinned(places_within(at.column, images.width, images.column_spacing, Columns))) {}

  KREG_DEVICE int64_t offset() const { return offset_; }
  KREG_DEVICE bool in_image(int rows_on = 0) const {
    return within(row_ + rows_on * images_.row_spacing.value(), end_row_);
  }
  // A bit for each pixel of the row that exists.
  KREG_DEVICE uint32_t present() const { return pinned(in_image() ? columns_ : 0); }

  KREG_DEVICE bool holds(int rows_on, int column) const { return in_image(rows_on) && (columns_ >> column & 1) != 0; }
  KREG_DEVICE int64_t offset(int rows_on, int column) const {
    return offset_ + rows_on * images_.walk_row_stride + column * images_.walk_column_stride;
  }

  KREG_DEVICE void advance() {
    row_ += images_.row_spacing.value();
    offset_ += images_.walk_row_stride;
  }

 protected:
  const SlidingImages& images_;

 private:
  int64_t offset_;
  int row_, end_row_;
  uint32_t columns_;
};

// Of its columns, the `Own` from `First` on are no other thread's.
template <SlidingConfig Config, int StepRows, int Columns, int First, int Own>
class RowReader : public RowWalk<Columns> {
 public:
  using Pixel = Packed<Config.type, Config.channels>;
  using Row = Pixel[Columns];

  // Registers hold too few rows to cover the latency of memory, but enough for that of L2, so rows are prefetched
  // `lead` ahead. The lanes that share a sector ask for different columns.
  KREG_DEVICE RowReader(const void* data, const SlidingImages& images, WalkPlace at, uint32_t lane)
      : RowWalk<Columns>(images, at), data_(static_cast<const Element<Config.type>*>(data)) {
#pragma unroll
    for (int i = 0; i < prefetches; ++i) {
      const int column = First + min(i * sector_lanes + lane % sector_lanes, Own - 1U);
      const int inside = max(min(at.column + column * images.column_spacing.value(), images.width - 1), 0) - at.column;
      prefetched_[i] = pinned(data_ + times(lead, images.walk_row_stride) + int64_t{inside} * images.column_stride);
    }
  }

  // Reads a row and moves on. Without `Clears`, pixels in the padding are left as they are: enough, if they start as
  // zeros and rows in the padding are never used.
  template <bool Clears = true>
  KREG_DEVICE void read(Row& pixels) {
#pragma unroll
    for (int i = 0; Clears && i < Columns; ++i) pixels[i] = {};
    for_each_present<Columns>(data_ + this->offset(), this->images_.walk_column_stride, this->present(),
                              [&](int i, const void* address) { pixels[i] = Pixel::load(address); });
    prefetch(lead);
    this->advance();
  }

  // The rows that follow the first too closely for any read to ask for them.
  KREG_DEVICE void prefetch_first_rows() const {
#pragma unroll
    for (int row = StepRows; row < lead; ++row) prefetch(row);
  }

 private:
  KREG_DEVICE void prefetch(int rows_on) const {
    if (!this->in_image(rows_on)) return;
#pragma unroll
    for (int i = 0; i < prefetches; ++i) prefetch_to_l2(prefetched_[i] + this->offset(rows_on - lead, 0));
  }

  static constexpr int lead = Config.prefetch_steps() * StepRows;
  static constexpr int sector_lanes = sector_bytes / (Config.channels * element_bytes(Config.type));
  static constexpr int prefetches = lead > 0 ? ceil_div(Own, sector_lanes) : 0;

  const Element<Config.type>* data_;
  const Element<Config.type>* prefetched_[prefetches + 1];
};

template <SlidingConfig Config>
using InputReader = RowReader<Config, Config.rows_in(), Config.columns_in(),
                              (Config.columns_in() - Config.column_step_in() + 1) / 2, Config.column_step_in()>;

// Calls `body(open_row, column, tap)` for each product that an input pixel is part of. With one pixel's products in a
// row, the register file has only two operands to deliver for each, which is all that it can at full rate.
template <SlidingConfig Config, class Body>
KREG_DEVICE void for_each_product(int row_in, int column_in, Body body) {
  constexpr SlidingConfig config = Config;
#pragma unroll
  for (int open_row = 0; open_row < config.open_rows(); ++open_row) {
#pragma unroll
    for (int column = 0; column < config.columns; ++column) {
      const int r = config.filter_row(row_in, open_row);
      const int s = config.filter_column(column_in, column);
      if (r < config.filter && within(s, config.filter)) body(open_row, column, r * config.filter + s);
    }
  }
}

template <kreg_type Type, int N, int Columns>
KREG_DEVICE void widen(float (&to)[Columns][N], const Packed<Type, N> (&from)[Columns]) {
#pragma unroll
  for (int i = 0; i < Columns * N; ++i) to[i / N][i % N] = from[i / N][i % N];
}

}  // namespace kreg::dwconv
