// wgrad on planes. A block walks the tiles of its slice. Each item adds to totals of its own, and those are added up in
// a fixed order, so the result has the same bits on every run.
#pragma once

#include "dwconv/device/correlate.cuh"
#include "dwconv/device/store.cuh"
#include "dwconv/planes/diagonals.cuh"

namespace kreg::dwconv {

template <PlaneConfig Config>
class PlaneWgrad {
 public:
  using Params = PlaneWgradParams;
  static constexpr int threads = PlaneConfig::wgrad_warps * warp_size;
  static constexpr int min_blocks = 1;

  static KREG_DEVICE void run(const Params& params) {
    const auto [slice, channel] = params.channels.divide(blockIdx.x);
    for (int index = threadIdx.x; index < params.items() * item_totals; index += blockDim.x) total(params, index) = 0;
    __syncthreads();  // a slice of a short last piece may have no tile
    wait_for_prior_grid();

#pragma unroll 1
    for (int index = slice; index < params.tile_count; index += params.slices) {
      const PlaneWgrad tile(params, params.tiles.place(index));
      tile.x_.load(params.bound.a, params.multiplier.divide(channel).quotient);
      tile.dy_.load(params.bound.b, channel);
      wait_for_patches();
      for (int item = warp_index(); item < params.items(); item = next_item()) tile.run_item(item);
      __syncthreads();
    }

    const int64_t filter_offset = times(slice, params.out.slice) + times(channel, params.out.channel);
#pragma unroll 1
    for (int tap = threadIdx.x; tap < params.filter.taps(); tap += blockDim.x) {
      const auto [row, column] = params.filter_width.divide(tap);
      const int down = row - params.filter.pad_top;
      const int right = column - params.filter.pad_left;
      float sum = gather(params, down, right);
      if (!isfinite(sum)) sum = redo(params, slice, channel, down, right);
      store_tap<Config.type>(params.bound.out, filter_offset + params.filter.stored_at(tap), sum);
    }
  }

 private:
  using Math = Diagonals<Config>;
  using Sums = typename Math::Sums[Config.filter_rows()];
  static constexpr int band_rows = Config.band_rows;
  static constexpr int x_rows = band_rows + Config.filter_rows() - 1;
  static constexpr int item_totals = Config.filter_rows() * Config.diagonals();
  static_assert(Config.filter_rows() % band_rows == 0);

  KREG_DEVICE PlaneWgrad(const Params& params, TilePlace tile)
      : params_(params), tile_(tile), x_(params.input, params.tiles, tile), dy_(params.dy, params.tiles, tile) {}

  static KREG_DEVICE float& total(const Params& params, int index) {
    return shared_at<float>(dynamic_shared_address() + params.totals_offset + index * 4);
  }

  KREG_DEVICE void run_item(int item) const {
    const PlaneTiles& tiles = params_.tiles;
    const auto [rest, row_run] = params_.row_runs.divide(item);
    const auto [share, column_shift] = params_.column_shifts.divide(rest);
    const int down = params_.first_row_shift + row_run * Config.filter_rows();
    const int right = params_.first_column_shift + column_shift * Config.columns();

    Sums sums = {};
#pragma unroll 1
    for (int column_step = 0; column_step < tiles.column_steps.value(); ++column_step) {
      const int column = tile_.column + column_step * Config.columns();
      if (column >= params_.dy.from.width) break;
      if (column + right + Config.columns() <= 0 || column + right >= params_.input.from.width) continue;
#pragma unroll 1
      for (int group = share; group < tiles.groups.value(); group += params_.shares) {
        add_group(sums, group * Config.strips(), column, down, right);
      }
    }

    const uint32_t scratch = dynamic_shared_address() + params_.scratch_offset + warp_index() * Config.scratch_bytes();
#pragma unroll
    for (int row = 0; row < Config.filter_rows(); ++row) {
      const float sum = Math::lane_diagonal(sums[row], scratch);
      const int index = item * item_totals + row * Config.diagonals() + lane_index();
      if (lane_index() < Config.diagonals()) total(params_, index) += sum;
    }
  }

  static KREG_DEVICE void locate(PatchUnits (&units)[Math::units], const Patches<Config>& patches, int strip,
                                 int column) {
#pragma unroll
    for (int i = 0; i < Math::units; ++i) units[i] = patches.units(strip, column + i * Config.unit_columns());
  }

  // x lies `down` rows and `right` columns from dy, for the item's first filter row and middle diagonal.
  KREG_DEVICE void add_group(Sums& sums, int first_strip, int column, int down, int right) const {
    constexpr int x_bands = ceil_div(x_rows, band_rows);
    const int images = params_.tiles.images.value();
    const Spot x_spot = Math::x_spot();
    const int x_strip = first_strip + x_spot.strip + down / band_rows * images;
    bool in_image[x_bands];
    bool any_in_image = false;
#pragma unroll
    for (int band = 0; band < x_bands; ++band) {
      in_image[band] = __any_sync(all_lanes, x_.holds(x_strip + band * images));
      any_in_image |= in_image[band];
    }
    if (!any_in_image) return;

    PatchUnits units[Math::units];
    typename Math::Pixels dy[band_rows];
    locate(units, dy_, first_strip + Math::dy_spot().strip, column + Math::dy_spot().column);
#pragma unroll
    for (int row = 0; row < band_rows; ++row) dy[row] = Math::load(units, row);

#pragma unroll
    for (int band = 0; band < x_bands; ++band) {
      if (!in_image[band]) continue;
      locate(units, x_, x_strip + band * images, column + right + x_spot.column);
#pragma unroll
      for (int x_row = band * band_rows; x_row < (band + 1) * band_rows && x_row < x_rows; ++x_row) {
        const typename Math::Pixels x = Math::load(units, x_row % band_rows);
#pragma unroll
        for (int dy_row = 0; dy_row < band_rows; ++dy_row) {
          const int row = x_row - dy_row;
          if (row < 0 || row >= Config.filter_rows()) continue;
          // Tensor cores finish a row outside the filter sooner than a branch would skip it.
          if (Config.tensor_cores() || within(down + row + params_.filter.pad_top, params_.filter.height)) {
            Math::multiply(sums[row], x, dy[dy_row]);
          }
        }
      }
    }
  }

  // The tap at which x lies `down` and `right` of dy. Two neighbouring squares hold parts of its diagonal.
  static KREG_DEVICE float gather(const Params& params, int down, int right) {
    const int row = down - params.first_row_shift;
    const int diagonal = right - params.first_column_shift + Config.columns() - 1;
    if (!within(row, params.row_runs.value() * Config.filter_rows()) || diagonal < 0) return 0;

    const int share_totals = params.row_runs.value() * params.column_shifts.value() * item_totals;
    float sum = 0;
#pragma unroll
    for (int back = 0; back < 2; ++back) {
      const int shift = diagonal / Config.columns() - back;
      const int own = diagonal - shift * Config.columns();
      if (!within(shift, params.column_shifts.value()) || own == Config.diagonals() - 1) continue;
      const int first = shift * params.row_runs.value() * item_totals + row * Config.diagonals() + own;
#pragma unroll 1
      for (int share = 0; share < params.shares; ++share) sum += total(params, first + share * share_totals);
    }
    return sum;
  }

  static KREG_DEVICE float redo(const Params& params, int slice, int channel, int down, int right) {
    using Source = Plane<Config.type>;
    const PlaneTiles& tiles = params.tiles;
    const int x_channel = params.multiplier.divide(channel).quotient;
    float sum = 0;
#pragma unroll 1
    for (int index = slice; index < params.tile_count; index += params.slices) {
      const TilePlace tile = tiles.place(index);
#pragma unroll 1
      for (int image = tile.image; image < min(tile.image + tiles.images.value(), tiles.all_images); ++image) {
        sum += correlate(Source::of(params.bound.b, params.dy.from, image, channel),
                         {tile.band * band_rows, tile.column, tiles.bands * band_rows, tiles.columns},
                         Source::of(params.bound.a, params.input.from, image, x_channel), down, right);
      }
    }
    return sum;
  }

  const Params& params_;
  TilePlace tile_;
  Patches<Config> x_, dy_;
};

}  // namespace kreg::dwconv
