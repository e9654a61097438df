#include "conv/pointwise/pointwise.hpp"

#include "common/plan/candidate.hpp"
#include "common/plan/cost.hpp"
#include "common/sdk/tensor_maps.hpp"
#include "conv/params/rows.hpp"
#include "conv/plan/plan.hpp"

namespace kreg {
namespace {

using Config = PointwiseConfig;
thread_local const auto& cost = costs.pointwise;

// Its epilogue has alpha, a bias, a residual and relu, all in f32.
bool has_served_epilogue(const ConvProblem& problem) {
  return LeanOutput::takes(problem) && !problem.col_scale && problem.out_type == KREG_TYPE_F32 &&
         (problem.bias == KREG_TYPE_NONE || problem.bias == KREG_TYPE_F32) &&
         problem.activation <= KREG_ACTIVATION_RELU;
}

// The filter stands as the images, and the planes as the matrices.
std::optional<Lowering> lowering_of(const ConvProblem& problem) {
  if (problem.type != KREG_TYPE_TF32 || problem.pass == KREG_PASS_WGRAD || !has_served_epilogue(problem) ||
      !suits_planes(problem)) {
    return {};
  }
  return Lowering::of(problem, {.k_major = false});
}

// One problem on one device.
struct PointwiseLayout {
  PointwiseParams params{};
  LaunchShape launch;
  TiledShape planes, weights;
  int weight_lines;

  PointwiseLayout(const Lowering& lowering, const kreg_device& device) {
    const auto bytes = [](int64_t count) { return bytes_of(KREG_TYPE_TF32, count); };
    const int64_t plane = lowering.matrices.extent;
    const int64_t depth = lowering.matrices.depth;
    const int64_t columns = lowering.images.sizes[0];
    planes = {KREG_TYPE_TF32, {plane, depth, lowering.groups, 1}, {bytes(plane), bytes(plane * depth), 0}};
    weights = {KREG_TYPE_TF32, {depth, columns, 1, 1}, {bytes(lowering.images.strides[0]), 0, 0}};
    weight_lines = static_cast<int>(std::min<int64_t>(columns, Config::columns));

    params.weight_bytes = weight_lines * Config::line_bytes;
    params.steps = static_cast<int>(ceil_div(depth, Config::depth));
    params.boxes_per_image = Divisor(ceil_div(plane, Config::box_pixels));
    params.column_tiles = Divisor(ceil_div(columns, Config::columns));
    params.boxes = static_cast<int>(lowering.groups * params.boxes_per_image.value());
    params.tiles = ceil_div(params.boxes, Config::boxes) * params.column_tiles.value();
    params.plane = static_cast<int>(plane);
    params.columns = static_cast<int>(columns);

    const int blocks_per_sm = params.tiles > device.processors ? 2 : 1;
    params.stages = Config::stages_per_sm / blocks_per_sm;
    launch = {.blocks = std::min(params.tiles, device.processors * blocks_per_sm),
              .threads = Config::warps * warp_size,
              .shared_bytes = params.stages * (Config::stage_bytes + Config::barrier_bytes)};
  }

  [[nodiscard]] double estimated_us(const ConvProblem& problem, const kreg_device& device) const {
    const int residuals = problem.beta == 0 ? 0 : 1;
    const double cycles =
        ceil_div(params.tiles, device.processors) * (params.steps * cost.step + cost.tile + residuals * cost.residual);
    const auto [plane, depth, images, one] = planes.sizes;
    const int64_t bytes =
        bytes_of(KREG_TYPE_F32, images * plane * (depth + params.columns * (1 + residuals)) + depth * params.columns);
    return cost.launch +
           overlapped(cycles / device.clock_mhz, static_cast<double>(bytes) / memory_bytes_per_us(device));
  }

  // The epilogue's rows are the channels.
  [[nodiscard]] PointwiseParams bound(const LoadedInputs& inputs, const EpilogueParams& epilogue) const {
    const auto term = [&](int index) { return index == FastTerms::absent ? Term{} : epilogue.terms[index]; };
    const Term bias = term(epilogue.fast.row_add);
    const Term residual = term(epilogue.fast.residual);
    PointwiseParams run = params;
    run.planes = encode(planes, {Config::box_pixels, Config::depth, Config::line_bytes}, inputs.matrices);
    run.weights = encode(weights, {Config::depth, weight_lines, Config::line_bytes}, inputs.images);
    run.out = static_cast<float*>(epilogue.out.data);
    run.bias = static_cast<const float*>(bias.tensor.data);
    run.residual = static_cast<const float*>(residual.tensor.data);
    run.alpha = epilogue.alpha.f32;
    run.bias_scale = bias.factor.f32;
    run.beta = residual.factor.f32;
    run.rectifies = epilogue.activation == KREG_ACTIVATION_RELU;
    return run;
  }
};

}  // namespace

void offer_pointwise(const ConvProblem& problem, const kreg_device& device, Offers& offers) {
  const Kernel& kernel = *pointwise_rows.front().kernel;
  const std::optional<Lowering> lowering = kernel.serves(device) ? lowering_of(problem) : std::nullopt;
  if (!lowering) return;
  const PointwiseLayout layout(*lowering, device);
  const Steps helpers = lowered_steps(problem, *lowering, lowering->part(0), device);
  announce_weights(problem, *lowering, offers);
  offers.add(make_candidate(kernel, device, Variant{}.number(), layout.launch, helpers.workspace,
                            helpers.us + layout.estimated_us(problem, device)));
}

std::unique_ptr<Plan> plan_pointwise(const ConvProblem& problem, const kreg_device& device,
                                     const kreg_candidate& candidate) {
  const Row<Config>* row = find_row(pointwise_rows, candidate);
  if (row == nullptr) return nullptr;
  const Lowering lowering = lowering_of(problem).value();
  const PointwiseLayout layout(lowering, device);
  const Launch launch(*row->kernel, device, layout.launch);
  const auto plan_part = [&](const Part& part, WorkspaceLayout /*workspace*/) {
    return PlannedPart{{problem, device, part.output, {}, {}, {}},
                       [=](const LoadedInputs& inputs, const EpilogueParams& epilogue, void* stream) {
                         launch(layout.bound(inputs, epilogue), stream);
                       }};
  };
  return lowered_steps(problem, lowering, lowering.part(0), device, std::cref(plan_part)).plan;
}

}  // namespace kreg
