#include "dwconv/general/design.hpp"

#include <numeric>

#include "dwconv/host/choice.hpp"

namespace kreg::dwconv {
namespace {

thread_local const auto& cost = costs.dwconv;
constexpr int line_bytes = 128;

GeneralOperand operand_of(const kreg_problem& problem, const Side& side, kreg_layout layout, bool follows_target) {
  const View view = pixel_view(side, layout);
  const bool packed = follows_target && side.channels % window_channels == 0 && view.vectorizable(window_channels) &&
                      problem.align >= bytes_of(problem.type, window_channels);
  return {.view = view, .packed = packed, .is_signed = is_signed_integer(problem.type)};
}

void set_axes(GeneralParams& params, const DepthwiseShape& geometry, int walk) {
  const bool flipped = geometry.problem.mode == KREG_MODE_CONVOLUTION;
  params.first_tap = flipped ? geometry.taps - 1 : 0;
  GeneralAxis next;
  next.tap_pitch = flipped ? -1 : 1;
  next.target_pitch = 1;
  next.source_pitch = params.source.view.row_strides[0];
  for (int i = 0; i < KREG_MAX_AXES; ++i) {
    const DepthwiseShape::Axis& axis = geometry.axes.at(i);
    const int common = std::gcd(axis.stride, axis.dilation);
    next.source_size = geometry.source().size.at(i);
    next.target_size = geometry.target().size.at(i);
    next.filter = axis.filter;
    next.pad = axis.pad;
    next.dilation = axis.dilation;
    next.stride = Divisor(axis.stride);
    next.tap_step = geometry.is_dgrad() ? axis.stride / common : 1;
    next.source_step = geometry.is_dgrad() ? -axis.dilation / common : axis.dilation;
    params.axes[i == walk ? 0 : i < walk ? i + 1 : i] = next;
    next.tap_pitch *= next.filter;
    next.target_pitch *= next.target_size;
    next.source_pitch *= next.source_size;
  }
}

// The most taps along an axis that meet one output.
int meetings(const GeneralAxis& axis) { return ceil_div(axis.filter, axis.tap_step); }

// Shifting x by the least common multiple of stride and dilation shifts both y and the tap by whole numbers. So does
// any multiple of that, which leaves room for the outputs of more threads in between.
Walk walk_of(const GeneralParams& params, const GeneralVariant& variant, bool backward, int neighbours) {
  constexpr int64_t max_spacing = 1 << 26;
  const GeneralAxis& axis = params.axes[0];
  const int64_t period = std::lcm(int64_t{axis.stride.value()}, int64_t{axis.dilation});
  const int64_t least_spacing = backward ? period : period / axis.stride.value();
  int64_t periods = 1;
  if (variant.spread && period <= max_spacing) {
    const int64_t places = ceil_div(int64_t{axis.target_size}, window_outputs * least_spacing);
    periods = evened(places, ceil_div(int64_t{neighbours}, least_spacing));
  }
  const int64_t output_spacing = periods * least_spacing;
  const int64_t pixel_spacing = periods * (backward ? period / axis.stride.value() : period);
  const int64_t target_pitch = axis.target_pitch * params.target.view.row_strides[0];
  if (periods * period > max_spacing || axis.source_pitch > INT32_MAX / pixel_spacing ||
      target_pitch > INT32_MAX / output_spacing) {
    return {.axis = variant.walk, .outputs = 1, .tap_spacing = axis.tap_step, .pixel_step = axis.source_step};
  }
  const int64_t tap_spacing = periods * period / axis.dilation;
  const auto phases = static_cast<int>(std::min<int64_t>(tap_spacing / axis.tap_step, meetings(axis)));
  const int phase_taps = ceil_div(meetings(axis), phases);
  const auto pixel_step = static_cast<int>(backward ? -pixel_spacing : pixel_spacing);
  return {.axis = variant.walk,
          .output_spacing = Divisor(output_spacing),
          .pixel_spacing = Divisor(pixel_spacing),
          .tap_phases = phases,
          .tap_spacing = static_cast<int>(std::min<int64_t>(tap_spacing, axis.filter)),
          .run_taps = evened(phase_taps, window_taps),
          .pixel_step = pixel_step,
          .source_stride = static_cast<int>(pixel_step * axis.source_pitch),
          .target_stride = static_cast<int>(output_spacing * target_pitch)};
}

int runs_per_phase(const GeneralParams& params) {
  return ceil_div(ceil_div(meetings(params.axes[0]), params.walk.tap_phases), params.walk.run_taps);
}

// Lanes that cover a line of the cache, or all the channels if those are hardly more.
int channel_lanes(const DepthwiseShape& geometry, int halvings) {
  const int quads = ceil_div(channel_block(geometry.problem.layout, geometry.target().channels), window_channels);
  const int wanted =
      std::max(1, std::min(line_bytes / window_channels / element_bytes(geometry.problem.type), 16) >> halvings);
  return quads < 3 * wanted / 2 ? quads : wanted;
}

void set_common(GeneralParams& params, const DepthwiseShape& geometry, const GeneralVariant& variant) {
  const kreg_problem& problem = geometry.problem;
  params.source = operand_of(problem, geometry.source(), problem.layout, problem.multiplier == 1);
  params.target =
      operand_of(problem, geometry.target(), geometry.is_wgrad() ? problem.layout : problem.out_layout, true);
  params.channels = geometry.target().channels;
  params.multiplier = Divisor(problem.multiplier);
  params.taps = geometry.taps;
  params.lanes_first = has_channels_last(geometry);
  params.lanes = Divisor(params.lanes_first ? channel_lanes(geometry, variant.halvings) : 1);
  set_axes(params, geometry, variant.walk);
  params.walk = walk_of(params, variant, geometry.is_dgrad(), ceil_div(warp_size, params.lanes.value()));

  const int spacing = params.walk.output_spacing.value();
  const int size = params.axes[0].target_size;
  const int whole_tiles = (size - 1) / (params.walk.outputs * spacing);
  const int places = whole_tiles * spacing + std::min(spacing, size - whole_tiles * params.walk.outputs * spacing);
  params.items = geometry.images;
  for (int i = 0; i < KREG_MAX_AXES; ++i) {
    params.item_radix.sizes[i] = Divisor(i == variant.walk ? places : geometry.target().size.at(i));
    params.items *= params.item_radix.sizes[i].value();
  }
}

// Shares `threads` out among lanes and slots. More lanes make up for a lack of items.
void share_threads(GeneralParams& params, int threads) {
  const int quads = ceil_div(params.channels, window_channels);
  params.slots = Divisor(std::clamp(threads / params.lanes.value(), 1, params.items));
  if (params.slots.value() == params.items) {
    params.lanes =
        Divisor(std::clamp(threads / params.items, params.lanes.value(), std::max(quads, params.lanes.value())));
  }
  params.channel_blocks = Divisor(ceil_div(quads, params.lanes.value()));
}

double tap_instructions(const kreg_device& device) {
  return cost.tap + (has_slow_fma(device) ? window_outputs * window_channels : 0);
}

// The cycles that L1 takes to move a quad for each lane of a warp. `pixels_apart` is from one item's to the next one's.
double access_cycles(const GeneralParams& params, const DepthwiseShape& geometry, const GeneralOperand& operand,
                     double pixels_apart) {
  const int innermost = geometry.innermost_axis();
  const double row_items =
      innermost == params.walk.axis ? params.walk.output_spacing.value() : params.item_radix.sizes[innermost].value();
  const double element = element_bytes(geometry.problem.type);
  const double lanes = params.lanes_first ? std::min(params.lanes.value(), warp_size) : 1;
  const double pixel_bytes =
      std::min(element * static_cast<double>(operand.view.row_strides[0]) * pixels_apart, 1.0 * line_bytes);
  const double pixels = warp_size / lanes;
  const double lines =
      std::max(pixels * pixel_bytes, operand.packed ? warp_size * window_channels * element : 0) / line_bytes;
  const double rows = std::max(pixels / row_items, 1.0);
  return (operand.packed ? 1 : window_channels) * std::max(lines + cost.cycles_per_row * rows, 1.0);
}

}  // namespace

bool has_channels_last(const DepthwiseShape& geometry) {
  return channel_block(geometry.problem.layout, geometry.target().channels) > window_channels;
}

GeneralDesign<GeneralDataParams> design_general_data(const DepthwiseShape& geometry, const GeneralVariant& variant,
                                                     const kreg_device& device) {
  const kreg_problem& problem = geometry.problem;
  GeneralDesign<GeneralDataParams> design;
  auto& [params, shape, us] = design;
  set_common(params, geometry, variant);
  params.backward = geometry.is_dgrad();
  params.is_signed_filter = is_signed_integer(problem.b_type);
  share_threads(params, general_data_threads);
  params.slice_items = params.slots.value();
  shape.threads = params.lanes.value() * params.slots.value();
  shape.blocks = int64_t{ceil_div(params.items, params.slice_items)} * params.channel_blocks.value();

  const int copies = params.backward ? params.multiplier.value() : 1;
  params.terms_offset = general_data_threads * window_outputs * quad_bytes;
  shape.shared_bytes = params.filters_offset = params.terms_offset + 2 * params.lanes.value() * quad_bytes;
  const int tap_bytes = (params.lanes.value() | 1) * quad_bytes;  // an odd number of units spreads taps over the banks
  if (int64_t{copies} * params.taps <= (device.shared_bytes_per_block - shape.shared_bytes) / tap_bytes) {
    params.staged_tap_bytes = tap_bytes;
    params.channel_taps = Divisor(int64_t{copies} * params.taps);
    shape.shared_bytes += params.channel_taps.value() * tap_bytes;
  }

  const double other_taps = 1.0 * copies * meetings(params.axes[1]) * meetings(params.axes[2]);
  const double windows = other_taps * params.walk.tap_phases * runs_per_phase(params);
  const double taps = other_taps * meetings(params.axes[0]);
  const double stride = geometry.axes.at(geometry.innermost_axis()).stride;
  const double staging = params.staged_tap_bytes == 0
                             ? taps * cost.unstaged_tap
                             : cost.staged_weight * copies * params.taps * window_channels / params.slots.value();
  const double finish = !fuses(problem, problem.out_layout) ? cost.general_finish
                        : params.target.packed              ? cost.packed_finish
                                                            : cost.single_finish;
  const WarpWork work{finish + staging + taps * tap_instructions(device) +
                          windows * (params.source.packed ? cost.packed_window : cost.single_window),
                      (taps + windows * (window_outputs - 1)) *
                              access_cycles(params, geometry, params.source, params.backward ? 1 / stride : stride) +
                          cost.store_slowdown * window_outputs * access_cycles(params, geometry, params.target, 1),
                      cost.block_latency + windows * cost.window_latency + window_outputs / 2.0 * residual_us(problem)};
  us = cost.launch + warps_us(work, shape, general_data_threads * general_data_blocks, geometry, device);
  return design;
}

GeneralDesign<GeneralWgradParams> design_general_wgrad(const DepthwiseShape& geometry, const GeneralVariant& variant,
                                                       const kreg_device& device) {
  GeneralDesign<GeneralWgradParams> design;
  auto& [params, shape, us] = design;
  set_common(params, geometry, variant);
  const int phase_runs = runs_per_phase(params);
  params.run_radix = {3, {Divisor(params.walk.tap_phases), Divisor(phase_runs), Divisor(params.axes[1].filter)}};
  params.runs = params.walk.tap_phases * phase_runs * params.axes[1].filter * params.axes[2].filter;
  params.run_blocks = Divisor(ceil_div(params.runs, general_wgrad_threads / warp_size));
  params.block_runs = ceil_div(params.runs, params.run_blocks.value());
  share_threads(params, general_wgrad_threads / params.block_runs);
  params.slice_items = ceil_div(params.items, variant.slices);
  params.tap_strides = {.channel = geometry.taps};
  shape.threads = params.lanes.value() * params.slots.value() * params.block_runs;
  shape.blocks = int64_t{variant.slices} * params.channel_blocks.value() * params.run_blocks.value();
  shape.shared_bytes = shape.threads * window_taps * quad_bytes;

  const double items = ceil_div(params.slice_items, params.slots.value());
  const double stride = geometry.axes.at(geometry.innermost_axis()).stride;
  const int taps = params.walk.run_taps;
  const WarpWork work{
      cost.wgrad_finish + items * (taps * tap_instructions(device) +
                                   (params.source.packed ? cost.packed_wgrad_item : cost.single_wgrad_item)),
      items * ((taps + window_outputs - 1) * access_cycles(params, geometry, params.source, stride) +
               window_outputs * access_cycles(params, geometry, params.source, 1)),
      cost.block_latency + items * cost.wgrad_item_latency + params.slots.value() * cost.wgrad_slot_latency};
  us = cost.launch + warps_us(work, shape, general_wgrad_threads, geometry, device);
  return design;
}

}  // namespace kreg::dwconv
