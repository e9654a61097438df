#include "conv/overlap_add/overlap_add.hpp"

#include <cmath>
#include <utility>

#include "common/plan/cost.hpp"
#include "common/plan/relay.hpp"
#include "common/plan/steps.hpp"
#include "common/plan/variant.hpp"
#include "common/sdk/launch.hpp"
#include "conv/lowering/lowering.hpp"
#include "conv/params/rows.hpp"
#include "conv/tiled/tiled.hpp"

namespace kreg {
namespace {

// Added to the product's own variant, whose last digit is at most 2.
constexpr int64_t variant_mark = 5;

// A layer with at most so many output channels leaves most of any tile empty.
constexpr int64_t few_channels = 8;

bool is_marked(const kreg_candidate& candidate) {
  return candidate.variant % 10 >= variant_mark && find_row(patch_rows, candidate) == nullptr;
}

bool is_forward(const ConvProblem& problem) { return problem.pass == KREG_PASS_FPROP; }

bool has_few_channels(const ConvProblem& problem) {
  return !is_complex(problem.type) && (is_forward(problem) ? problem.k : problem.c) <= few_channels &&
         (is_forward(problem) ? problem.c : problem.k) > few_channels;
}

bool may_pay(const ConvProblem& problem) {
  if (problem.pass == KREG_PASS_WGRAD) return false;
  const ConvShape geometry(problem);
  const bool widens = has_few_channels(problem) && geometry.taps() > 1;
  if (!is_forward(problem)) return widens || volume(phase_launches(problem, true)) > 1;
  for (int axis = 0; axis < spatial_axes; ++axis) {
    if (geometry.stride.at(axis) > 1 || geometry.pad.at(axis) > geometry.reach(axis)) return false;
  }
  return widens && problem.layout == KREG_LAYOUT_NHWC;
}

// Neighbouring threads of the helper take neighbouring pixels, which in planes share sectors unless the stride is
// large. But a product is slow to store planes, unless it also reads them. So it does only if pixels are no whole units
// either.
bool keeps_planes(const ConvProblem& problem, const ConvShape& geometry) {
  constexpr int64_t large_stride = 8;
  const int64_t columns = geometry.taps() * (is_forward(problem) ? problem.k : problem.c);
  const bool reads_planes =
      problem.layout == KREG_LAYOUT_NCHW && bytes_of(problem.type, volume(geometry.out)) % unit_bytes == 0;
  return has_few_channels(problem) && geometry.stride[0] < large_stride &&
         (reads_planes || bytes_of(KREG_TYPE_F32, columns) % unit_bytes != 0);
}

// The same input, by a pointwise filter whose outputs are all of the taps' channels. Such a filter lies as the real one
// does.
ConvProblem product_of(const ConvProblem& problem) {
  const ConvShape geometry(problem);
  const bool forward = is_forward(problem);
  const kreg_type sums = is_complex(problem.type) ? KREG_TYPE_CF32 : accumulator_type(problem.type);
  kreg_problem keys{.op = KREG_OP_CONV,
                    .pass = problem.pass,
                    .type = problem.type,
                    .b_type = problem.b_type,
                    .out_type = sums,
                    .c_type = sums,
                    .n = problem.n,
                    .c = problem.c * (forward ? 1 : geometry.taps()),
                    .k = problem.k * (forward ? geometry.taps() : 1),
                    .layout = problem.layout,
                    .out_layout = keeps_planes(problem, geometry) ? KREG_LAYOUT_NCHW : KREG_LAYOUT_NHWC,
                    .axes = problem.axes,
                    .filter = {1, 1, 1},
                    .pad_end = {},
                    .groups = problem.groups,
                    .a_zero = problem.a_zero,
                    .b_zero = problem.b_zero,
                    .align = std::min(problem.align, unit_bytes),
                    .kernel = problem.kernel,
                    .variant = problem.variant == KREG_AUTO ? KREG_AUTO : problem.variant - variant_mark,
                    .w_format = problem.w_format};
  for (int axis = 0; axis < problem.axes; ++axis)
    keys.size[axis] = forward ? problem.size[axis] : kreg_output_size(&problem, axis);
  ConvProblem product(keys);
  (forward ? product.x_plane : product.y_plane) = forward ? problem.x_plane : problem.y_plane;
  const bool taps_outermost = !forward && geometry.w(problem.b_type, problem.layout).channels_last();
  product.filter_order = 2 * geometry.taps() + (taps_outermost ? 1 : 0);
  return product;
}

Stored products_of(const ConvProblem& product) {
  const ConvShape geometry(product);
  const kreg_type type = product.out_type;
  return is_forward(product) ? geometry.y(type, product.out_layout) : geometry.x(type, product.out_layout);
}

// They come first in the workspace, and the product's own slices follow.
size_t products_bytes(const ConvProblem& product) {
  WorkspaceLayout layout;
  layout.take(bytes_of(product.out_type, product.n * products_of(product).image_stride()));
  return layout.bytes();
}

int64_t runs_of(const OutputShape& output) { return ceil_div(bytes_of(KREG_TYPE_F32, output.columns), run_bytes); }

const Kernel& overlap_add_kernel(kreg_type type) {
  const auto row = std::ranges::find(overlap_add_rows, accumulator_type(type),
                                     [](const auto& each) { return each.config.sum_type; });
  return *row->kernel;
}

OverlapAddParams params_of(const ConvProblem& problem, const OutputShape& output) {
  const ConvShape geometry(problem);
  const bool forward = is_forward(problem);
  // The product of an fprop has all the taps of one channel together, as a filter in nchw has.
  const Stored filter =
      forward ? Stored(problem.b_type, KREG_LAYOUT_NCHW, 1, geometry.group_k, geometry.filter, geometry.taps())
              : geometry.w(problem.b_type, problem.layout).in_parts();
  const Stored products = products_of(product_of(problem)).in_parts();
  OverlapAddParams params{};
  params.image_stride = products.image_stride();
  params.pixel_stride = static_cast<int>(products.block);
  params.channel_stride = static_cast<int>(products.view().column_stride);
  params.group_stride = static_cast<int>(filter.image_stride());
  params.filter = filter.view();
  params.group_columns = Divisor(filter.channels);
  params.whole_runs = params.channel_stride == 1 && bytes_of(KREG_TYPE_F32, filter.block) % run_bytes == 0;
  params.pixels.divisors = spatial_axes;
  for (int axis = 0; axis < spatial_axes; ++axis) {
    const int64_t pad = forward ? geometry.reach(axis) - geometry.pad.at(axis) : geometry.pad.at(axis);
    params.pixels.sizes[axis] = Divisor((forward ? geometry.out : geometry.size).at(axis));
    params.axes[axis] = {Divisor(geometry.stride.at(axis)), Divisor(geometry.dilation.at(axis)), static_cast<int>(pad),
                         static_cast<int>(geometry.filter.at(axis)), static_cast<int>(products.extents.at(axis))};
  }
  params.taps = static_cast<int>(geometry.taps());
  params.flipped = geometry.flipped != forward;
  params.runs_first = problem.out_layout == KREG_LAYOUT_NHWC;
  params.runs = Divisor(runs_of(output));
  params.pixel_count = Divisor(output.rows);
  params.items = static_cast<int>(output.rows * runs_of(output));
  return params;
}

double estimated_us(const ConvProblem& problem, const OutputShape& output, double product_bytes,
                    const kreg_device& device) {
  const auto& cost = costs.overlap_add;
  const ConvShape geometry(problem);
  double rounds = 1;
  for (int axis = 0; axis < spatial_axes; ++axis) {
    const int64_t together = axis == 0 ? OverlapAddParams::batch : 1;
    rounds *= static_cast<double>(ceil_div(geometry.reach(axis) + 1, geometry.stride.at(axis) * together));
  }
  const auto warps = static_cast<double>(ceil_div(output.rows * runs_of(output), warp_size * device.processors));
  const auto columns = static_cast<double>(std::min<int64_t>(output.columns, run_bytes / sizeof(float)));
  const double round = cost.round + cost.round_per_column * columns;
  const double cycles = overlapped(warps * (cost.item + rounds * round), rounds * cost.round_latency);
  const auto written = static_cast<double>(bytes_of(part_type(problem.out_type), output.rows * output.columns));
  const double bus_us = cost.slowdown * (product_bytes + written) / memory_bytes_per_us(device);
  return helper_us(device, 0) + overlapped(cycles / device.clock_mhz, bus_us);
}

Step product_step(const std::shared_ptr<const Plan>& product, size_t products_bytes) {
  return [=](const Run& run) {
    const kreg_operands& operands = run.operands;
    const kreg_scalars zero_points{.a_zero = operands.scalars->a_zero, .b_zero = operands.scalars->b_zero};
    product->run({.a = operands.a, .b = operands.b, .out = run.workspace, .scalars = &zero_points},
                 run.workspace + products_bytes, run.stream);
  };
}

Step adding_step(const ConvProblem& problem, const kreg_device& device) {
  const OutputShape output = whole_output(problem);
  const OverlapAddParams planned = params_of(problem, output);
  const Launch launch(overlap_add_kernel(problem.type), device,
                      {.blocks = ceil_div(planned.items, helper_threads), .threads = helper_threads});
  return [=](const Run& run) {
    OverlapAddParams params = planned;
    params.epilogue = bind_output(problem, output, {}, StoreMode::general, run.operands, {});
    params.lean = LeanOutput::of(params.epilogue);
    params.products = run.workspace;
    launch(params, run.stream);
  };
}

}  // namespace

double offer_overlap_add(const ConvProblem& problem, const kreg_device& device, Offers& offers) {
  if (!may_pay(problem)) return INFINITY;
  const ConvProblem product = product_of(problem);
  const OutputShape output = whole_output(problem);
  if (lowering_objection(product) != nullptr || output.rows * runs_of(output) > max_blocks - helper_threads ||
      products_of(product).in_parts().image_stride() > INT32_MAX) {
    return INFINITY;
  }

  const size_t bytes = products_bytes(product);
  const double adding_us = estimated_us(problem, output, static_cast<double>(bytes), device);
  double best_us = INFINITY;
  Relay relay([&](kreg_candidate candidate) {
    candidate.variant += variant_mark;
    candidate.workspace_bytes += bytes;
    candidate.estimated_us += adding_us;
    pass_on(candidate, offers);
    if (candidate.built && fits_workspace(problem, candidate)) best_us = std::min(best_us, candidate.estimated_us);
  });
  offer_tiled(product, device, relay.offers());
  return best_us;
}

std::unique_ptr<Plan> plan_overlap_add(const ConvProblem& problem, const kreg_device& device,
                                       const kreg_candidate& candidate) {
  if (!is_marked(candidate)) return nullptr;
  const ConvProblem product = product_of(problem);
  kreg_candidate unmarked = candidate;
  unmarked.variant -= variant_mark;
  const std::shared_ptr<const Plan> plan = plan_tiled(product, device, unmarked);
  Steps steps = Steps::for_plan();
  steps.plan->weights_step = std::bind_front(&Plan::prepare_weights, plan);
  steps.add(product_step(plan, products_bytes(product)));
  return steps.end_with(adding_step(problem, device));
}

std::string describe_overlap_add(const kreg_candidate& candidate) {
  if (!is_marked(candidate)) return "";
  const std::string product = Variant::of(candidate.variant - variant_mark).words();
  return product + (product.empty() ? "" : ", ") + "overlap-add";
}

}  // namespace kreg
