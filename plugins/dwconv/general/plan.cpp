#include "common/plan/output_stage.hpp"
#include "dwconv/general/params.hpp"
#include "dwconv/host/choice.hpp"
#include "dwconv/host/kinds.hpp"

namespace kreg::dwconv {
namespace {

constexpr int warps_per_block = general_threads / warp_size;
constexpr const auto& cost = costs.dwconv;

GeneralInput input_of(const DepthwiseShape& geometry, const Side& side, bool channels_follow_run) {
  const kreg_problem& problem = geometry.problem;
  const View view = pixel_view(side, problem.layout);
  const bool packed = channels_follow_run && side.channels % run_channels == 0 && view.vectorizable(run_channels) &&
                      problem.align >= std::min<int64_t>(bytes_of(problem.type, run_channels), 16);
  return {.view = view, .packed = packed, .is_signed = is_signed_integer(problem.type)};
}

GeneralParams common_params(const DepthwiseShape& geometry) {
  const kreg_problem& problem = geometry.problem;
  GeneralParams params{};
  params.a = input_of(geometry, geometry.source(), problem.multiplier == 1);
  params.b = geometry.is_wgrad() ? input_of(geometry, geometry.y, true)
                                 : GeneralInput{.view = {.row_strides = {1}, .column_stride = geometry.taps},
                                                .is_signed = is_signed_integer(problem.b_type)};
  params.pixels.divisors = KREG_MAX_AXES;
  for (int i = 0; i < KREG_MAX_AXES; ++i) {
    const DepthwiseShape::Axis& axis = geometry.axes.at(i);
    params.axes[i] = {geometry.x.size.at(i), geometry.y.size.at(i), axis.filter, axis.pad,
                      axis.dilation,         Divisor(axis.stride)};
    params.pixels.sizes[i] = Divisor(geometry.target().size.at(i));
  }
  params.multiplier = Divisor(problem.multiplier);
  params.taps = geometry.taps;
  params.flipped = problem.mode == KREG_MODE_CONVOLUTION;
  return params;
}

template <class Params>
struct GeneralDesign {
  Params params{};
  LaunchShape shape{.threads = general_threads};
  Variant variant;
  OutputShape output;
  WorkspaceLayout workspace;
  OutputWorkspace sums;

  GeneralDesign(const DepthwiseShape& geometry, int slices)
      : variant{.slices = slices},
        output(output_shape(geometry, OutputRows::pixels)),
        sums(geometry.problem, output, variant, 0, workspace) {
    static_cast<GeneralParams&>(params) = common_params(geometry);
  }

  // Each product takes a load or two, and these bound the speed.
  [[nodiscard]] double us(const DepthwiseShape& geometry, const kreg_device& device) const {
    const double products = static_cast<double>(geometry.elements(geometry.y)) * geometry.taps;
    const double busy =
        std::min(static_cast<double>(shape.blocks) / cost.blocks_to_fill, static_cast<double>(device.processors));
    return cost.launch + output_stage_us(geometry.problem, output, variant, device) +
           overlapped(products / (cost.products_per_cycle * busy * device.clock_mhz),
                      cost.bus_slowdown * geometry.bytes() / memory_bytes_per_us(device));
  }
};

GeneralDesign<GeneralDataParams> design_data(const DepthwiseShape& geometry) {
  GeneralDesign<GeneralDataParams> design(geometry, 1);
  GeneralDataParams& params = design.params;
  params.backward = geometry.is_dgrad();
  const int channels = geometry.target().channels;
  const int runs_side_by_side = channel_block(geometry.problem.layout, channels) / run_channels;
  params.runs_shift = runs_side_by_side >= 3 ? 2 : runs_side_by_side / 2;
  params.run_blocks = Divisor(ceil_div(channels, run_channels << params.runs_shift));
  design.shape.blocks = ceil_div(design.output.rows, general_threads >> params.runs_shift) * params.run_blocks.value();
  return design;
}

int64_t warps_per_slice(const DepthwiseShape& geometry) {
  return int64_t{geometry.taps} * ceil_div(geometry.y.channels, run_channels);
}

GeneralDesign<GeneralWgradParams> design_wgrad(const DepthwiseShape& geometry, int slices) {
  GeneralDesign<GeneralWgradParams> design(geometry, slices);
  GeneralWgradParams& params = design.params;
  params.tap_radix = {2, {Divisor(geometry.axes[0].filter), Divisor(geometry.axes[1].filter)}};
  params.tap_count = Divisor(geometry.taps);
  params.runs = Divisor(ceil_div(geometry.y.channels, run_channels));
  params.warps = static_cast<int>(warps_per_slice(geometry) * slices);
  params.all_pixels = geometry.images * geometry.y.pixels();
  params.slice_pixels = ceil_div(params.all_pixels, slices);
  design.shape.blocks = ceil_div(params.warps, warps_per_block);
  return design;
}

// Enough to fill the device twice over, if each lane still has several pixels.
int filling_slices(const DepthwiseShape& geometry, const kreg_device& device) {
  const int64_t wanted = ceil_div(int64_t{device.processors} * 8 * warps_per_block, warps_per_slice(geometry));
  return static_cast<int>(std::clamp<int64_t>(geometry.images * geometry.y.pixels() / (8 * warp_size), 1, wanted));
}

template <class Params>
std::unique_ptr<Plan> plan_of(const GeneralDesign<Params>& design, const kreg_problem& problem, const Kernel& kernel,
                              const kreg_device& device) {
  const Launch launch(kernel, device, design.shape);
  OutputStage output(problem, device, design.output, {}, design.variant, design.sums);
  const auto multiply = [launch, planned = design.params](const Run& run, const EpilogueParams& epilogue) {
    Params params = planned;
    params.epilogue = epilogue;
    params.a.data = run.operands.a;
    params.b.data = run.operands.b;
    params.a.zero = run.operands.scalars->a_zero;
    params.b.zero = run.operands.scalars->b_zero;
    launch(params, run.stream);
  };
  return Steps::for_plan().end_with(std::move(output).around(multiply));
}

}  // namespace

void offer_general(const DepthwiseShape& geometry, const kreg_device& device, Offers& offers) {
  const kreg_type type = is_integer(geometry.problem.type) ? KREG_TYPE_S8 : geometry.problem.type;
  for (const Row<GeneralConfig>& row : geometry.is_wgrad() ? general_wgrad_rows : general_data_rows) {
    if (row.config.type != type || !row.kernel->serves(device)) continue;
    Shortlist shortlist(*row.kernel, device);
    const auto consider = [&](const auto& design) {
      shortlist.consider(design.variant.number(), design.shape, design.workspace, design.us(geometry, device));
    };
    if (!geometry.is_wgrad()) {
      consider(design_data(geometry));
    } else if (warps_per_slice(geometry) < INT32_MAX / 2) {
      consider(design_wgrad(geometry, 1));
      if (const int slices = filling_slices(geometry, device); slices > 1) consider(design_wgrad(geometry, slices));
    }
    shortlist.offer(offers);
  }
}

std::unique_ptr<Plan> plan_general(const DepthwiseShape& geometry, const kreg_device& device,
                                   const kreg_candidate& candidate) {
  if (const Row<GeneralConfig>* row = find_row(general_data_rows, candidate)) {
    return plan_of(design_data(geometry), geometry.problem, *row->kernel, device);
  }
  if (const Row<GeneralConfig>* row = find_row(general_wgrad_rows, candidate)) {
    return plan_of(design_wgrad(geometry, Variant::of(candidate.variant).slices), geometry.problem, *row->kernel,
                   device);
  }
  return nullptr;
}

}  // namespace kreg::dwconv
