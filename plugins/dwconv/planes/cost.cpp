// The plane kernels' cost model.
#include "dwconv/host/choice.hpp"
#include "dwconv/planes/design.hpp"

namespace kreg::dwconv {
namespace {

thread_local const auto& cost = costs.planes;

// What a block does for one tile, in clocks of one scheduler.
struct TileWork {
  double staging = 0, math = 0, finishing = 0;
  double item_waiting_us = 0;
  int items = 1;
  int resident_warps = PlaneConfig::wgrad_warps;
};

// The mean of `count(start)` over the spans that cover `size`, from a sample of them.
template <class Count>
double mean_over_spans(int size, int span, Count count) {
  const int spans = ceil_div(size, span);
  const int samples = std::min(spans, 8);
  double sum = 0;
  for (int i = 0; i < samples; ++i) sum += count(static_cast<int>((i + 0.5) * spans / samples) * span);
  return sum / samples;
}

// The filter rows that meet the image, for the average group.
double mean_filter_rows(const PlaneConfig& config, const PlaneParams& params, int out_height) {
  const int bands = std::min(ceil_div(config.strips(), params.tiles.images.value()), params.tiles.bands);
  const int span = bands * config.band_rows;
  return mean_over_spans(out_height, span, [&](int row) {
    const int first = std::max(0, params.filter.pad_top - (row + span - 1));
    const int end = std::min(params.filter.height, params.input.from.height + params.filter.pad_top - row);
    return std::max(end - first, 0);
  });
}

// The steps of input columns that meet the image, for the average step of output columns.
double mean_column_steps(const PlaneConfig& config, const PlaneParams& params, int out_width, int step) {
  return mean_over_spans(out_width, config.columns(), [&](int column) {
    const int first = std::max(column + params.input.column_shift, 0);
    const int end =
        std::min(column + config.columns() + params.filter.width - 1 - params.filter.pad_left, params.input.from.width);
    return ceil_div(std::max(end - first, 0), step);
  });
}

// The copies that the block's warps issue.
double copies(const PatchLayout& patches, const PlaneTiles& tiles) {
  return patches.pieces_per_image.value() * (tiles.images.value() + cost.setup_per_lane * patches.image_lanes) /
         warp_size;
}

// One row of a band against one filter row, over 16 x 16 columns on tensor cores or 8 x 8 without.
double product_clocks(const PlaneConfig& config, const kreg_device& device) {
  if (!config.tensor_cores()) return has_slow_fma(device) ? cost.slow_fma_product : cost.fma_product;
  if (device.arch == 90 || device.arch / 10 == 10) return cost.mma_product;
  return device.arch == 80 ? cost.mma_product_sm80 : cost.mma_product_other;
}

// Multiply-adds at half the rate leave a warp time for its loads, even if it is alone.
double lone_math_slowdown(const PlaneConfig& config, const kreg_device& device) {
  return !config.tensor_cores() && has_slow_fma(device) ? 1 : cost.lone_slowdown;
}

bool has_terms(const kreg_problem& problem) {
  return problem.bias != KREG_TYPE_NONE || problem.activation != KREG_ACTIVATION_NONE || problem.beta != 0;
}

double launch_us(const PlaneConfig& config, const TileWork& work, int tiles_per_block, double closing_us,
                 const LaunchShape& shape, double bytes, const kreg_device& device) {
  const int resident = resident_blocks(device, shape, work.resident_warps * warp_size);
  const int warps = shape.threads / warp_size;
  const auto blocks = static_cast<double>(ceil_div(shape.blocks, device.processors));
  const double clock = device.clock_mhz;

  const double issue_us =
      blocks * tiles_per_block * (work.staging + work.math + work.finishing) / schedulers_per_sm / clock;
  const double longest_share = static_cast<double>(ceil_div(work.items, warps)) / work.items;
  const double alone_us =
      cost.tile_latency + ceil_div(work.items, warps) * work.item_waiting_us +
      (cost.lone_slowdown * work.staging / warps +
       (lone_math_slowdown(config, device) * work.math + cost.lone_finish_slowdown * work.finishing) * longest_share) /
          clock;
  const double latency_us = std::ceil(blocks / resident) * (tiles_per_block * alone_us + closing_us);
  const double memory_us = bytes / memory_bytes_per_us(device);

  // A block stages and computes by turns, so these overlap only once the blocks are out of step.
  const double first_wave_us =
      cost.first_wave_tile * alone_us +
      cost.first_wave_memory * memory_us * std::min(1.0, resident / (blocks * tiles_per_block));
  return cost.launch + first_wave_us + std::hypot(issue_us, memory_us, latency_us);
}

}  // namespace

double kernel_us(const PlaneConfig& config, const PlaneDataParams& params, const LaunchShape& shape,
                 const DepthwiseShape& geometry, const kreg_device& device) {
  const double steps = mean_column_steps(config, params, params.out.width, config.step_columns());
  const double rows = mean_filter_rows(config, params, params.out.height);
  const double row_clocks =
      config.band_rows * product_clocks(config, device) * config.step_columns() / config.columns();
  const bool staged = !config.tensor_cores() || params.store_width < 4 || has_terms(geometry.problem);
  const int store_passes = staged ? (config.strips() * config.band_rows << params.row_lanes_shift) / warp_size : 0;

  TileWork work;
  work.items = params.tiles.groups.value() * params.tiles.column_steps.value();
  work.resident_warps = config.data_warps();
  work.staging = cost.copy * copies(params.input, params.tiles) + cost.data_thread * shape.threads +
                 cost.data_tap * params.filter.taps();
  work.math = work.items * steps * (cost.data_step + rows * (row_clocks + cost.data_row));
  work.finishing = work.items * (cost.data_finish + cost.data_store_pass * store_passes);
  work.item_waiting_us = store_passes * residual_us(geometry.problem);
  return launch_us(config, work, 1, 0, shape, geometry.bytes(), device);
}

double kernel_us(const PlaneConfig& config, const PlaneWgradParams& params, const LaunchShape& shape,
                 const DepthwiseShape& geometry, const kreg_device& device) {
  const double squares = params.tiles.groups.value() * params.tiles.column_steps.value() *
                         mean_column_steps(config, params, params.dy.from.width, config.columns());
  const double rows = mean_filter_rows(config, params, params.dy.from.height);

  TileWork work;
  work.items = params.items();
  work.staging = cost.copy * (copies(params.input, params.tiles) + copies(params.dy, params.tiles)) +
                 cost.wgrad_thread * shape.threads;
  work.math =
      squares * (cost.wgrad_run * params.row_runs.value() + rows * config.band_rows * product_clocks(config, device));
  work.finishing = work.items * cost.wgrad_finish;
  const double gather_us = cost.wgrad_gather * ceil_div(params.filter.taps(), shape.threads);
  return launch_us(config, work, ceil_div(params.tile_count, params.slices), gather_us, shape, geometry.bytes(),
                   device);
}

}  // namespace kreg::dwconv
