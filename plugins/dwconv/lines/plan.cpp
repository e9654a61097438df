#include "dwconv/host/choice.hpp"
#include "dwconv/host/kinds.hpp"
#include "dwconv/lines/params.hpp"

namespace kreg::dwconv {
namespace {

thread_local const auto& cost = costs.dwconv;
constexpr int warps_per_block = line_threads / warp_size;

// How far from an output the input that a tap joins to it lies.
int64_t shift_of(const DepthwiseShape& geometry, int tap) {
  const DepthwiseShape::Axis& axis = geometry.axes[0];
  const int64_t shift = int64_t{tap} * axis.dilation - axis.pad;
  return geometry.is_dgrad() ? -shift : shift;
}

bool serves(const LineConfig& config, const DepthwiseShape& geometry) {
  const kreg_problem& problem = geometry.problem;
  return problem.type == config.type && geometry.is_sequence() && problem.align >= unit_bytes &&
         geometry.y.width() == geometry.x.width() && geometry.x.width() % config.unit_columns() == 0 &&
         std::abs(shift_of(geometry, 0)) <= line_reach && std::abs(shift_of(geometry, geometry.taps - 1)) <= line_reach;
}

int row_items(const LineConfig& config, const DepthwiseShape& geometry) {
  return ceil_div(geometry.x.width() / config.unit_columns(), 2);
}

// Tuning files keep the variant, which is the most items of a lane.
Design<LineParams> design(const LineConfig& config, const DepthwiseShape& geometry, int lane_items,
                          const kreg_device& device) {
  LineParams params;
  params.channels = Divisor(geometry.x.channels);
  params.row_units = geometry.x.width() / config.unit_columns();
  params.row_items = Divisor(row_items(config, geometry));
  params.items = geometry.images * params.row_items.value();
  params.slice_items = lane_items * warp_size;
  const int slices = ceil_div(params.items, params.slice_items);
  params.warps = slices * geometry.x.channels;

  params.taps = geometry.taps;
  std::fill_n(params.tap_at, line_shifts, LineParams::no_tap);
  const Filter filter = geometry.filter(false);
  for (int tap = 0; tap < geometry.taps; ++tap) {
    const int64_t shift = shift_of(geometry, tap);
    params.tap_at[shift + line_reach] = filter.stored_at(tap);
    params.reads_before |= shift < 0;
    params.reads_after |= shift > 0;
  }

  const Route route(geometry, KREG_LAYOUT_NCHW, geometry.is_wgrad() ? slices : 1);
  params.in = images_of(geometry.x, KREG_LAYOUT_NCHW);
  params.out = route.output_images();
  params.tap_strides = route.tap_strides();
  const LaunchShape shape{.blocks = ceil_div(params.warps, warps_per_block), .threads = line_threads};

  const double warps = std::ceil(1.0 * params.warps / device.processors);
  const double waves = std::max(warps / (warps_per_block * line_blocks), 1.0);
  const double steps = std::min(lane_items, ceil_div(params.items, warp_size));
  const double instructions = cost.line_setup + steps * (cost.line_item + 2.0 * config.unit_columns() * geometry.taps);
  const double issue_us = warps / schedulers_per_sm * instructions / (cost.issue_rate * device.clock_mhz);
  const double memory_us = (1 + cost.line_tail / waves) * geometry.bytes() / memory_bytes_per_us(device);
  const double latency_us = waves * (cost.line_latency + steps * cost.line_item_latency);
  return {route, params, shape, cost.launch + overlapped(overlapped(issue_us, memory_us), latency_us)};
}

const Row<LineConfig>* line_row(const kreg_candidate& candidate) {
  const Row<LineConfig>* row = find_row(line_data_rows, candidate);
  return row != nullptr ? row : find_row(line_wgrad_rows, candidate);
}

}  // namespace

void offer_lines(const DepthwiseShape& geometry, const kreg_device& device, Offers& offers) {
  constexpr int max_lane_items = 1 << 14;
  for (const Row<LineConfig>& row : geometry.is_wgrad() ? line_wgrad_rows : line_data_rows) {
    if (!row.kernel->serves(device) || !serves(row.config, geometry)) continue;
    Shortlist shortlist(*row.kernel, device);
    const int steps = ceil_div(geometry.images * row_items(row.config, geometry), warp_size);
    for (int lane_items = 1; lane_items < 2 * steps && lane_items <= max_lane_items; lane_items *= 2) {
      if (int64_t{ceil_div(steps, lane_items)} * geometry.x.channels > INT32_MAX / 2) continue;
      shortlist.consider(lane_items, design(row.config, geometry, lane_items, device));
    }
    shortlist.offer(offers);
  }
}

std::unique_ptr<Plan> plan_lines(const DepthwiseShape& geometry, const kreg_device& device,
                                 const kreg_candidate& candidate) {
  const Row<LineConfig>* row = line_row(candidate);
  if (row == nullptr) return nullptr;
  return make_plan(design(row->config, geometry, static_cast<int>(candidate.variant), device), *row->kernel, device);
}

std::string describe_lines(const kreg_candidate& candidate) {
  return words_of({{line_row(candidate) != nullptr, "%d steps", static_cast<int>(candidate.variant)}});
}

}  // namespace kreg::dwconv
