#include "dwconv/host/choice.hpp"
#include "dwconv/host/kinds.hpp"
#include "dwconv/sequences/params.hpp"

namespace kreg::dwconv {
namespace {

using Config = SequenceConfig;
thread_local const auto& cost = costs.dwconv;

bool serves(const Config& config, const DepthwiseShape& geometry) {
  return geometry.problem.type == config.type && geometry.is_wgrad() == config.wgrad && geometry.is_sequence() &&
         !geometry.is_dilated() && geometry.taps <= Config::max_taps;
}

int row_items(const DepthwiseShape& geometry) { return ceil_div(geometry.target().width(), Config::segment); }

LaunchShape launch_shape(const SequenceParams& params) {
  return {ceil_div(params.warps, Config::warps), Config::warps * warp_size, Config::warps * Config::warp_bytes};
}

double estimated_us(const Config& config, const DepthwiseShape& geometry, const SequenceParams& params,
                    const kreg_device& device) {
  const double items = std::min(params.slice_items, params.items);
  const double products = round_up(geometry.taps, Config::quad) * Config::lane_outputs * cost.sequence_product;
  const double instructions = config.wgrad ? cost.sequence_wgrad_setup + items * (cost.sequence_wgrad_item + products)
                                           : cost.sequence_setup + items * (cost.sequence_item + products);
  const double item_latency = cost.sequence_item_latency + residual_us(geometry.problem);
  const WarpWork work{.instructions = instructions, .round_trips = cost.sequence_latency + items * item_latency};
  const int resident_threads = config.blocks_per_sm() * Config::warps * warp_size;
  return cost.sequence_launch + warps_us(work, launch_shape(params), resident_threads, geometry, device);
}

// Tuning files keep the variant, which is the most items of a warp.
Design<SequenceParams> design(const Config& config, const DepthwiseShape& geometry, int slice_items,
                              const kreg_device& device) {
  SequenceParams params;
  params.filter = geometry.filter(true);
  params.channels = Divisor(geometry.x.channels);
  params.row_items = Divisor(row_items(geometry));
  params.items = geometry.images * row_items(geometry);
  params.slice_items = slice_items;
  const int slices = ceil_div(params.items, slice_items);
  params.warps = slices * geometry.x.channels;

  const Route route(geometry, KREG_LAYOUT_NCHW, config.wgrad ? slices : 1);
  params.in = images_of(geometry.source(), KREG_LAYOUT_NCHW);
  params.out = config.wgrad ? images_of(geometry.y, KREG_LAYOUT_NCHW) : route.output_images();
  params.tap_strides = route.tap_strides();
  return {route, params, launch_shape(params), estimated_us(config, geometry, params, device)};
}

}  // namespace

void offer_sequences(const DepthwiseShape& geometry, const kreg_device& device, Offers& offers) {
  constexpr int max_slice_items = 1 << 16;
  for (const Row<Config>& row : sequence_rows) {
    if (!row.kernel->serves(device) || !serves(row.config, geometry)) continue;
    Shortlist shortlist(*row.kernel, device);
    const int items = geometry.images * row_items(geometry);
    // Slices of nearly equal length, from the fewest on.
    for (int64_t slices = ceil_div(items, max_slice_items); slices < 2 * int64_t{items}; slices *= 2) {
      if (slices * geometry.x.channels > INT32_MAX / 2) break;
      const auto slice_items = static_cast<int>(ceil_div(items, slices));
      shortlist.consider(slice_items, design(row.config, geometry, slice_items, device));
    }
    shortlist.offer(offers);
  }
}

std::unique_ptr<Plan> plan_sequences(const DepthwiseShape& geometry, const kreg_device& device,
                                     const kreg_candidate& candidate) {
  const Row<Config>* row = find_row(sequence_rows, candidate);
  if (row == nullptr) return nullptr;
  return make_plan(design(row->config, geometry, static_cast<int>(candidate.variant), device), *row->kernel, device);
}

std::string describe_sequences(const kreg_candidate& candidate) {
  const bool own = find_row(sequence_rows, candidate) != nullptr;
  return words_of({{own, "%d segments", static_cast<int>(candidate.variant)}});
}

}  // namespace kreg::dwconv
