// fprop and dgrad on planes. An item is a group of strips by one step of output columns. Each input row is read once
// for all the rows of a band, against a window of filter rows that slides through the registers.
#pragma once

#include "dwconv/device/correlate.cuh"
#include "dwconv/device/store.cuh"
#include "dwconv/planes/banded.cuh"

namespace kreg::dwconv {

template <PlaneConfig Config>
class PlaneData {
 public:
  using Params = PlaneDataParams;
  static constexpr int threads = Config.data_warps() * warp_size;
  static constexpr int min_blocks = 1;

  static KREG_DEVICE void run(const Params& params) {
    const auto [tile, channel] = params.channels.divide(blockIdx.x);
    const PlaneData block(params, params.tiles.place(tile), channel);
    block.clear_table();
    wait_for_prior_grid();

    block.input_.load(params.bound.a, params.multiplier.divide(channel).quotient);
    block.fill_table();
    wait_for_patches();

    const int items = params.tiles.groups.value() * params.tiles.column_steps.value();
    for (int item = warp_index(); item < items; item = next_item()) {
      const auto [group, column_step] = params.tiles.column_steps.divide(item);
      block.run_item(group * Config.strips(), block.tile_.column + column_step * Config.columns());
    }
  }

 private:
  using Math = Banded<Config>;
  static constexpr int band_rows = Config.band_rows;
  using Sums = float[band_rows][8];
  using Window = typename Math::Taps[band_rows];

  // Kept in the padding behind each strip's staged sums.
  struct alignas(16) Destination {
    int64_t offset;
    int rows;
  };
  static constexpr int destination_offset = band_rows * Config.columns() * 4;

  KREG_DEVICE PlaneData(const Params& params, TilePlace tile, int channel)
      : params_(params),
        tile_(tile),
        channel_(channel),
        input_(params.input, params.tiles, tile),
        table_(pinned(dynamic_shared_address() + params.table.offset)) {}

  // For the end of an item. On sm_120 each lane reads its own by a shuffle, or ptxas would work out the channel's
  // offsets ahead of all items, and spill them.
  KREG_DEVICE int channel() const {
#if __CUDA_ARCH__ >= 1200
    return __shfl_xor_sync(__activemask(), channel_, 0);
#else
    return channel_;
#endif
  }

  KREG_DEVICE void clear_table() const {
    const int bytes = params_.table.lines * params_.table.line_bytes;
#pragma unroll 1
    for (int offset = threadIdx.x * unit_bytes; offset < bytes; offset += blockDim.x * unit_bytes) {
      shared_at<uint4>(table_ + offset) = {};
    }
    __syncthreads();
  }

  KREG_DEVICE void fill_table() const {
    const Filter& filter = params_.filter;
    const int64_t first = times(channel_, filter.taps());
    for_each_element<Config.type>(params_.bound.b, first, filter.taps(), [&](int index, uint32_t tap) {
      const Divisor::Result at = params_.filter_width.divide(filter.stored_at(index));
      Math::enter(table_, params_.table, at.quotient, at.remainder, tap);
    });
  }

  KREG_DEVICE void run_item(int first_strip, int column) const {
    const Filter& filter = params_.filter;
    const PlaneTiles& tiles = params_.tiles;
    const Images& from = params_.input.from;
    const int top_band = tile_.band + tiles.images.divide(first_strip).quotient;
    const int bottom_band =
        tile_.band + tiles.images.divide(min(first_strip + Config.strips(), tiles.strips()) - 1).quotient;
    if (top_band * band_rows >= params_.out.height || column >= params_.out.width) return;

    // The bands and columns in which the filter meets the image.
    const int first_shift = max(params_.input.band_shift, -bottom_band);
    const int last_shift = min(params_.last_band_shift, ceil_div(from.height, band_rows) - 1 - top_band);
    const int last_output = min(column + Config.columns(), params_.out.width) - 1;
    const int last_input = min(last_output + filter.width - 1 - filter.pad_left, from.width - 1);

    Sums sums = {};
#pragma unroll 1
    for (int input = max(column + params_.input.column_shift, 0); input <= last_input && first_shift <= last_shift;
         input += Config.step_columns()) {
      const Spot spot = Math::pixels_spot();
      int strip = first_strip + spot.strip + first_shift * tiles.images.value();
      int filter_row = first_shift * band_rows + filter.pad_top;
      Math math(table_, params_.table, input - column + filter.pad_left, filter_row);

      Window window;
#pragma unroll
      for (int row = 1; row < band_rows; ++row) math.load_taps(window[row], row - band_rows);
#pragma unroll 1
      for (int shift = first_shift; shift <= last_shift; ++shift) {
        add_band(sums, window, math, input_.units(strip, input + spot.column), filter_row);
        strip += tiles.images.value();
        filter_row += band_rows;
        math.move_down(band_rows);
      }
    }

    const bool finite = __all_sync(all_lanes, all_finite(sums));
    if (Config.tensor_cores() && finite && params_.store_width == 4 && params_.bound.out.is_plain()) {
      store_quads(sums, first_strip, column);
    } else {
      store_staged(sums, finite, first_strip, column);
    }
  }

  // Input row i of the band meets output row o in filter row `filter_row + i - o`, if there is one. An mma that is
  // predicated off still takes its turn on the tensor core, so each way to overhang the filter has code of its own.
  KREG_DEVICE void add_band(Sums& sums, Window& window, const Math& math, PatchUnits units, int filter_row) const {
    constexpr int reach = band_rows - 1;
    const int above = reach - filter_row;
    const int below = filter_row + band_rows - params_.filter.height;
    const auto add_where = [&](auto exists) { add_rows(sums, window, math, units, exists); };
    if (above <= 0 && below <= 0) {
      add_where([](int) { return true; });
    } else if (Config.tensor_cores() && below <= 0) {
      with_constant<2 * reach + 1, 1>(above,
                                      [&](int known) { add_where([=](int gap) { return gap >= known - reach; }); });
    } else if (Config.tensor_cores() && above <= 0) {
      with_constant<2 * reach + 1, 1>(below,
                                      [&](int known) { add_where([=](int gap) { return gap <= reach - known; }); });
    } else {
      add_where([&](int gap) { return within(filter_row + gap, params_.filter.height); });
    }
  }

  template <class Exists>
  static KREG_DEVICE void add_rows(Sums& sums, Window& window, const Math& math, PatchUnits units, Exists exists) {
#pragma unroll
    for (int i = 0; i < band_rows; ++i) {
      math.load_taps(window[i], i);
      const typename Math::Pixels pixels = Math::load_pixels(units[i]);
#pragma unroll
      for (int o = band_rows - 1; o >= 0; --o) {
        if (exists(i - o)) Math::multiply(sums[o], pixels, window[(i - o + band_rows) % band_rows]);
      }
    }
  }

  KREG_DEVICE Destination destination(int strip, int column) const {
    const Images& out = params_.out;
    const TilePlace at = place_of(strip);
    const bool exists = strip < params_.tiles.strips() && at.image < params_.tiles.all_images && column < out.width;
    return {out.offset(at.image, channel()) + times(at.band * band_rows, out.row_stride) + column,
            exists ? out.height - at.band * band_rows : 0};
  }

  // Four lanes fill a sector.
  KREG_DEVICE void store_quads(const Sums& sums, int first_strip, int column) const {
#pragma unroll
    for (int quad = 0; quad < 2; ++quad) {
      const Spot spot = Math::quad_spot(quad);
      Destination to = destination(first_strip + spot.strip, column + spot.column);
#pragma unroll
      for (int row = 0; row < band_rows; ++row, to.offset += params_.out.row_stride) {
        Store<Config.type, 4>(params_.bound.out, to.offset, 0, row < to.rows).write_narrow(Math::quad(sums[row], quad));
      }
    }
  }

  // By way of shared memory, so that neighbouring lanes store neighbouring pixels at any width.
  KREG_DEVICE void store_staged(const Sums& sums, bool finite, int first_strip, int column) const {
    const uint32_t staging = dynamic_shared_address() + params_.staging_offset +
                             warp_index() * (Config.strips() * Config.staged_strip_bytes());
#pragma unroll
    for (int i = 0; i < 2 * band_rows; ++i) {
      const Spot spot = Math::quad_spot(i % 2);
      shared_at<Quad>(staging + spot.strip * Config.staged_strip_bytes() +
                      (i / 2 * Config.columns() + spot.column) * 4) = Math::quad(sums[i / 2], i % 2);
    }
    if (lane_index() < Config.strips()) {
      shared_at<Destination>(staging + lane_index() * Config.staged_strip_bytes() + destination_offset) =
          destination(first_strip + lane_index(), column);
    }
    __syncwarp();
    if (!finite) redo(staging, first_strip, column);

    ChannelTerms terms{};
    if (params_.bound.out.fused) terms = channel_terms(params_.bound.out, channel());
    if (params_.store_width == 4) {
      store<4>(staging, column, terms);
    } else if (params_.store_width == 2) {
      store<2>(staging, column, terms);
    } else {
      store<1>(staging, column, terms);
    }
    __syncwarp();
  }

  KREG_DEVICE TilePlace place_of(int strip) const {
    const Divisor::Result at = params_.tiles.images.divide(strip);
    return {tile_.image + at.remainder, tile_.band + at.quotient, tile_.column};
  }

  KREG_DEVICE void redo(uint32_t staging, int first_strip, int first_column) const {
    using Source = Plane<Config.type>;
    const Filter& filter = params_.filter;
    constexpr int strip_cells = band_rows * Config.columns();
#pragma unroll 1
    for (int cell = lane_index(); cell < Config.strips() * strip_cells; cell += warp_size) {
      const TilePlace at = place_of(first_strip + cell / strip_cells);
      float& sum =
          shared_at<float>(staging + cell / strip_cells * Config.staged_strip_bytes() + cell % strip_cells * 4);
      if (isfinite(sum) || at.image >= params_.tiles.all_images) continue;
      const int row = at.band * band_rows + cell % strip_cells / Config.columns();
      const int column = first_column + cell % Config.columns();
      const int input_channel = params_.multiplier.divide(channel()).quotient;
      sum = correlate(Source::of(params_.bound.b, filter, channel()), {0, 0, filter.height, filter.width},
                      Source::of(params_.bound.a, params_.input.from, at.image, input_channel), row - filter.pad_top,
                      column - filter.pad_left);
    }
    __syncwarp();
  }

  template <int Width>
  KREG_DEVICE void store(uint32_t staging, int first_column, ChannelTerms terms) const {
    using Out = Store<Config.type, Width>;
    const Output& out = params_.bound.out;
    if (out.is_plain()) {
      for_each_staged<Width, 4>(staging, first_column, [&](int64_t offset, bool exists, const auto& sums) {
        Out(out, offset, 0, exists).write_narrow(sums);
      });
    } else {
      for_each_staged<Width, 1>(staging, first_column, [&](int64_t offset, bool exists, const auto& sums) {
        Out(out, offset, 0, exists).finish(sums, [&](int) { return terms; });
      });
    }
  }

  // A row has enough lanes that the warp's passes come in whole batches.
  template <int Width, int Batch, class Body>
  KREG_DEVICE void for_each_staged(uint32_t staging, int first_column, Body body) const {
    const int rows_per_pass = warp_size >> params_.row_lanes_shift;
    const int column = (lane_index() & ((1 << params_.row_lanes_shift) - 1)) * Width;
    const bool column_exists = first_column + column < params_.out.width;
    uint32_t staged_row = lane_index() >> params_.row_lanes_shift;
#pragma unroll 1
    while (staged_row < Config.strips() * band_rows) {
#pragma unroll
      for (int pass = 0; pass < Batch; ++pass, staged_row += rows_per_pass) {
        const uint32_t strip = staging + staged_row / band_rows * Config.staged_strip_bytes();
        const int row = staged_row % band_rows;
        const Destination to = shared_at<Destination>(strip + destination_offset);
        const auto sums = shared_at<Vector<float, Width>>(strip + (row * Config.columns() + column) * 4);
        body(to.offset + times(row, params_.out.row_stride) + column, column_exists && row < to.rows, sums);
      }
    }
  }

  const Params& params_;
  TilePlace tile_;
  int channel_;
  Patches<Config> input_;
  uint32_t table_;
};

}  // namespace kreg::dwconv
