#include "dwconv/direct/params.hpp"
#include "dwconv/host/choice.hpp"
#include "dwconv/host/kinds.hpp"

namespace kreg::dwconv {
namespace {

thread_local const auto& cost = costs.dwconv;

struct DirectVariant {
  int slices = 1, warps = direct_data_threads / warp_size;

  // Tuning files keep this number: 308 is three slices and eight warps.
  [[nodiscard]] int64_t number() const { return int64_t{slices} * 100 + warps; }
  static DirectVariant of(int64_t number) { return {static_cast<int>(number / 100), static_cast<int>(number % 100)}; }
};

// Whether 32 bits hold the items, and the offsets in a plane with all its padding and absent outputs.
bool is_countable(const DepthwiseShape& geometry) {
  const kreg_problem& problem = geometry.problem;
  double padded_pixels = 1;
  for (int i = 0; i < problem.axes; ++i) {
    padded_pixels *=
        static_cast<double>(problem.size[i] + problem.pad[i] + problem.pad_end[i] + direct_outputs * problem.stride[i]);
  }
  return std::max(padded_pixels, static_cast<double>(geometry.elements(geometry.target()))) < -0.5 * far_outside;
}

bool serves(const DirectConfig& config, const DepthwiseShape& geometry) {
  const kreg_problem& problem = geometry.problem;
  const bool equals_fprop =
      problem.multiplier == 1 && std::ranges::all_of(geometry.axes, [](const auto& axis) { return axis.stride == 1; });
  return problem.type == config.type && problem.layout == KREG_LAYOUT_NCHW && geometry.taps <= max_direct_taps &&
         (!geometry.is_dgrad() || equals_fprop) && is_countable(geometry);
}

// Adds an axis to the table, whose entries are `tap_pitch` apart along it.
void enter_axis(DirectParams& params, const DepthwiseShape& geometry, const DepthwiseShape::Axis& axis, int slot,
                int tap_pitch, int source_pitch) {
  const bool flipped = geometry.problem.mode == KREG_MODE_CONVOLUTION;
  for (int tap = 0; tap < geometry.taps; ++tap) {
    const int reach = tap / tap_pitch % axis.filter * axis.dilation - axis.pad;
    DirectTap& entry = params.table[flipped ? geometry.taps - 1 - tap : tap];
    entry.shifts[slot] = geometry.is_dgrad() ? -reach : reach;
    entry.offset += entry.shifts[slot] * source_pitch;
  }
}

DirectParams layout_of(const DepthwiseShape& geometry) {
  constexpr int last = KREG_MAX_AXES - 1;
  const Side& source = geometry.source();
  const Side& target = geometry.target();
  int outermost = last;
  while (outermost > 0 && target.size.at(outermost) == 1) --outermost;

  DirectParams params;
  params.plane_items = 1;
  for (int i = 0, tap_pitch = 1, source_pitch = 1; i < KREG_MAX_AXES; ++i) {
    const DepthwiseShape::Axis& axis = geometry.axes.at(i);
    const int slot = i == outermost ? last : i < outermost ? i : i - 1;
    const int places = ceil_div(target.size.at(i), i == outermost ? direct_outputs : 1);
    params.item_radix.sizes[slot] = Divisor(places);
    params.plane_items *= places;
    params.axes[slot] = {axis.stride, source.size.at(i), axis.stride * source_pitch};
    enter_axis(params, geometry, axis, slot, tap_pitch, source_pitch);
    tap_pitch *= axis.filter;
    source_pitch *= source.size.at(i);
  }
  params.source_pixels = source.pixels();
  params.target_pixels = target.pixels();
  params.items = params.plane_items * geometry.images * (geometry.is_wgrad() ? 1 : target.channels);
  params.channels = Divisor(target.channels);
  params.multiplier = Divisor(geometry.problem.multiplier);
  params.taps = geometry.taps;
  params.runs = Divisor(ceil_div(geometry.taps, direct_run_taps));
  return params;
}

Design<DirectParams> design(DirectParams params, const DepthwiseShape& geometry, const DirectVariant& variant,
                            const kreg_device& device) {
  const Route route(geometry, KREG_LAYOUT_NCHW, variant.slices);
  params.out = route.output_images();
  params.tap_strides = route.tap_strides();
  params.slice_items = ceil_div(params.items, variant.slices);
  LaunchShape shape{.threads = variant.warps * warp_size};

  const double batches = ceil_div(geometry.taps, direct_batch_taps);
  WarpWork work;
  if (geometry.is_wgrad()) {
    shape.blocks = int64_t{variant.slices} * params.channels.value() * params.runs.value();
    const double items = ceil_div(params.slice_items, shape.threads);
    const double run_batches = batches / params.runs.value();
    work.instructions = cost.direct_wgrad_finish + items * (cost.direct_item + run_batches * cost.direct_batch);
    work.round_trips = items * (cost.direct_latency + run_batches * cost.direct_batch_latency);
  } else {
    shape.blocks = ceil_div(params.items, shape.threads);
    work.instructions = cost.direct_finish + batches * cost.direct_batch;
    work.round_trips = cost.direct_latency + batches * cost.direct_batch_latency + residual_us(geometry.problem);
  }
  return {route, params, shape, cost.direct_launch + warps_us(work, shape, direct_resident_threads, geometry, device)};
}

// Only blocks of the most warps are sliced, until they fill the device.
void consider_wgrad(Shortlist& shortlist, const DirectParams& params, const DepthwiseShape& geometry,
                    const kreg_device& device) {
  constexpr int max_warps = max_direct_threads / warp_size;
  const int64_t blocks = int64_t{params.channels.value()} * params.runs.value();
  for (int warps = 1; warps < 2 * ceil_div(params.items, warp_size); warps *= 2) {
    const DirectVariant variant{ceil_div(warps, max_warps), std::min(warps, max_warps)};
    if (variant.slices > 1 && variant.slices * blocks > int64_t{8} * device.processors) return;
    shortlist.consider(variant.number(), design(params, geometry, variant, device));
  }
}

const Row<DirectConfig>* direct_row(const kreg_candidate& candidate) {
  const Row<DirectConfig>* row = find_row(direct_data_rows, candidate);
  return row != nullptr ? row : find_row(direct_wgrad_rows, candidate);
}

}  // namespace

void offer_direct(const DepthwiseShape& geometry, const kreg_device& device, Offers& offers) {
  for (const Row<DirectConfig>& row : geometry.is_wgrad() ? direct_wgrad_rows : direct_data_rows) {
    if (!row.kernel->serves(device) || !serves(row.config, geometry)) continue;
    Shortlist shortlist(*row.kernel, device);
    if (geometry.is_wgrad()) {
      consider_wgrad(shortlist, layout_of(geometry), geometry, device);
    } else {
      shortlist.consider(DirectVariant{}.number(), design(layout_of(geometry), geometry, {}, device));
    }
    shortlist.offer(offers);
  }
}

std::unique_ptr<Plan> plan_direct(const DepthwiseShape& geometry, const kreg_device& device,
                                  const kreg_candidate& candidate) {
  const Row<DirectConfig>* row = direct_row(candidate);
  if (row == nullptr) return nullptr;
  return make_plan(design(layout_of(geometry), geometry, DirectVariant::of(candidate.variant), device), *row->kernel,
                   device);
}

std::string describe_direct(const kreg_candidate& candidate) {
  if (direct_row(candidate) == nullptr) return {};
  const DirectVariant variant = DirectVariant::of(candidate.variant);
  return words_of({{true, "%d warps", variant.warps}, {variant.slices > 1, "%d slices", variant.slices}});
}

}  // namespace kreg::dwconv
