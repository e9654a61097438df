#include "conv/overlap_add/overlap_add.hpp"

#include <cmath>
#include <utility>

#include "common/plan/cost.hpp"
#include "common/plan/steps.hpp"
#include "common/plan/variant.hpp"
#include "common/sdk/launch.hpp"
#include "conv/lowering/lowering.hpp"
#include "conv/params/rows.hpp"
#include "conv/portable/portable.hpp"
#include "conv/wgmma/wgmma.hpp"

namespace kreg {
namespace {

// Added to the product's own variant, whose last digit is at most 2.
constexpr int64_t variant_mark = 5;

bool is_marked(const kreg_candidate& candidate) {
  return candidate.variant % 10 >= variant_mark && find_row(patch_rows, candidate) == nullptr;
}

// The same dy, by a pointwise filter whose channels are all of the taps' channels. Such a filter lies as the real one
// does.
kreg_problem product_of(const kreg_problem& dgrad) {
  const kreg_type sums = is_complex(dgrad.type) ? KREG_TYPE_CF32 : accumulator_type(dgrad.type);
  kreg_problem product{.op = KREG_OP_CONV,
                       .pass = KREG_PASS_DGRAD,
                       .type = dgrad.type,
                       .b_type = dgrad.b_type,
                       .out_type = sums,
                       .c_type = sums,
                       .n = dgrad.n,
                       .c = dgrad.c * ConvShape(dgrad).taps(),
                       .k = dgrad.k,
                       .layout = dgrad.layout,
                       .out_layout = KREG_LAYOUT_NHWC,
                       .axes = dgrad.axes,
                       .filter = {1, 1, 1},
                       .pad_end = {},
                       .groups = dgrad.groups,
                       .a_zero = dgrad.a_zero,
                       .b_zero = dgrad.b_zero,
                       .align = std::min(dgrad.align, unit_bytes),
                       .kernel = dgrad.kernel,
                       .variant = dgrad.variant == KREG_AUTO ? KREG_AUTO : dgrad.variant - variant_mark,
                       .w_format = dgrad.w_format};
  for (int axis = 0; axis < KREG_MAX_AXES; ++axis) product.size[axis] = kreg_output_size(&dgrad, axis);
  return product;
}

// They come first in the workspace, and the product's own slices follow.
size_t products_bytes(const kreg_problem& product) {
  WorkspaceLayout layout;
  layout.take(bytes_of(product.out_type, product.n * volume(ConvShape(product).size) * product.c));
  return layout.bytes();
}

int64_t runs_of(const OutputShape& output) { return ceil_div(bytes_of(KREG_TYPE_F32, output.columns), run_bytes); }

// What turns an offer for the product into one for the whole dgrad.
struct Relay {
  const kreg_problem& problem;
  Offers& offers;
  size_t products_bytes;
  double adding_us;
  double best_us = INFINITY;

  void operator()(kreg_candidate candidate) {
    candidate.variant += variant_mark;
    candidate.workspace_bytes += products_bytes;
    candidate.estimated_us += adding_us;
    offers.set_weights(candidate.w_format, candidate.prepared_bytes);
    offers.add(candidate);
    const bool fits =
        problem.max_workspace == KREG_AUTO || std::cmp_less_equal(candidate.workspace_bytes, problem.max_workspace);
    if (candidate.built && fits) best_us = std::min(best_us, candidate.estimated_us);
  }
};

const Kernel& overlap_add_kernel(kreg_type type) {
  const auto row = std::ranges::find(overlap_add_rows, accumulator_type(type),
                                     [](const auto& each) { return each.config.sum_type; });
  return *row->kernel;
}

OverlapAddParams params_of(const kreg_problem& problem, const OutputShape& output) {
  const ConvShape geometry(problem);
  const Stored filter = geometry.w(problem.b_type, problem.layout).in_parts();
  OverlapAddParams params{};
  params.group_stride = static_cast<int>(filter.image_stride());
  params.pixel_stride = filter.image_stride() * problem.groups;
  params.filter = filter.view();
  params.group_columns = Divisor(filter.channels);
  params.pixels.divisors = spatial_axes;
  for (int axis = 0; axis < spatial_axes; ++axis) {
    params.pixels.sizes[axis] = Divisor(geometry.size.at(axis));
    params.axes[axis] = {Divisor(geometry.stride.at(axis)), Divisor(geometry.dilation.at(axis)),
                         static_cast<int>(geometry.pad.at(axis)), static_cast<int>(geometry.filter.at(axis)),
                         static_cast<int>(geometry.out.at(axis))};
  }
  params.taps = static_cast<int>(geometry.taps());
  params.flipped = geometry.flipped;
  params.runs_first = problem.out_layout == KREG_LAYOUT_NHWC;
  params.runs = Divisor(runs_of(output));
  params.pixel_count = Divisor(output.rows);
  params.items = static_cast<int>(output.rows * runs_of(output));
  return params;
}

Step product_step(const std::shared_ptr<const Plan>& product, size_t products_bytes) {
  return [=](const Run& run) {
    const kreg_operands& operands = run.operands;
    const kreg_scalars zero_points{.a_zero = operands.scalars->a_zero, .b_zero = operands.scalars->b_zero};
    product->run({.a = operands.a, .b = operands.b, .out = run.workspace, .scalars = &zero_points},
                 run.workspace + products_bytes, run.stream);
  };
}

Step adding_step(const kreg_problem& problem, const kreg_device& device) {
  const OutputShape output = whole_output(problem);
  const OverlapAddParams planned = params_of(problem, output);
  const Launch launch(overlap_add_kernel(problem.type), device,
                      {.blocks = ceil_div(planned.items, helper_threads), .threads = helper_threads});
  return [=](const Run& run) {
    OverlapAddParams params = planned;
    params.epilogue = bind_output(problem, output, {}, StoreMode::general, run.operands, {});
    params.products = run.workspace;
    launch(params, run.stream);
  };
}

}  // namespace

double offer_overlap_add(const kreg_problem& problem, const kreg_device& device, Offers& offers) {
  const kreg_problem product = product_of(problem);
  const OutputShape output = whole_output(problem);
  if (lowering_objection(product) != nullptr || output.rows * runs_of(output) > max_blocks - helper_threads)
    return INFINITY;

  const size_t bytes = products_bytes(product);
  const int64_t written = bytes_of(part_type(problem.out_type), output.rows * output.columns);
  Relay relay{
      problem, offers, bytes,
      helper_us(device, costs.overlap_add.slowdown * (static_cast<double>(bytes) + static_cast<double>(written)))};
  const kreg_offers sink{sizeof(kreg_offers), &relay, [](void* context, const kreg_candidate* candidate) {
                           (*static_cast<Relay*>(context))(*candidate);
                         }};
  Offers products(sink);
  offer_wgmma(product, device, products);
  if (needs_fallbacks(product, products)) offer_portable(product, device, products);
  return relay.best_us;
}

std::unique_ptr<Plan> plan_overlap_add(const kreg_problem& problem, const kreg_device& device,
                                       const kreg_candidate& candidate) {
  if (!is_marked(candidate)) return nullptr;
  const kreg_problem product = product_of(problem);
  kreg_candidate unmarked = candidate;
  unmarked.variant -= variant_mark;
  std::shared_ptr<const Plan> plan = plan_wgmma(product, device, unmarked);
  if (plan == nullptr) plan = plan_portable(product, device, unmarked);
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
