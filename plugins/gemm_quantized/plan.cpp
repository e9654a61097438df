#include "gemm_quantized/plan.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "common/plan/candidate.hpp"
#include "common/plan/clusters.hpp"
#include "common/plan/gemm/product.hpp"
#include "common/plan/output_stage.hpp"
#include "common/sdk/tensor_maps.hpp"
#include "gemm_quantized/output.hpp"
#include "gemm_quantized/tiling.hpp"

namespace kreg {
namespace {

// Every candidate costs planning time, so a kernel that is not pinned offers only its best few. Among them is the best
// that needs neither a cluster nor room for slices.
void offer_row(const Row<QuantizedConfig>& row, const kreg_problem& problem, const QuantizedInputs& inputs,
               const OutputShape& shape, const kreg_device& device, const Steps& steps, Offers& offers) {
  constexpr int best_few = 3;
  const QuantizedTiling tiling(row.config, problem, inputs, device);
  std::vector<kreg_candidate> candidates;
  for (const Arrangement& arrangement : tiling.arrangements()) {
    const std::optional<Geometry> geometry = tiling.geometry(arrangement);
    if (!geometry) continue;
    WorkspaceLayout layout = steps.workspace;
    [[maybe_unused]] const OutputWorkspace partials(problem, shape, arrangement.split, 0, layout);
    const double us =
        steps.us + tiling.estimated_us(*geometry) + output_stage_us(problem, shape, arrangement.split, device);
    candidates.push_back(make_candidate(*row.kernel, device, arrangement.number(), geometry->launch, layout, us));
  }
  std::ranges::stable_sort(candidates, {}, &kreg_candidate::estimated_us);

  int offered = 0;
  bool has_unsplit = false;
  for (const kreg_candidate& candidate : candidates) {
    const bool unsplit = Arrangement::of(candidate.variant).split.slices == 1;
    if (problem.kernel != nullptr || offered++ < best_few || (unsplit && !has_unsplit)) offers.add(candidate);
    has_unsplit = has_unsplit || unsplit;
  }
}

Lines lines(const InputLines& input, const void* data) {
  return {static_cast<const char*>(data), bytes_of(input.type, input.batch_stride), bytes_of(input.type, input.stride)};
}

using Multiply = std::function<void(const Run&, const QuantizedParams&)>;

Multiply wgmma_launcher(const Launch& launch, const QuantizedInputs& inputs, const Geometry& geometry) {
  const SharedLayout& shared = geometry.shared;
  const int across = geometry.arrangement.across;
  const Box tokens{panel_depth, shared.token_rows, token_line_bytes};
  const Box codes{box_line_bytes / 4, across};
  const Box groups{across * strip_columns, shared.group_rows};
  const int weight_bytes = 2 * (shared.code_boxes * shared.half_bytes +
                                shared.group_rows * (shared.scales.row_bytes + shared.offsets.row_bytes));
  return [=](const Run& run, const QuantizedParams& common) {
    const auto map = [](const InputLines& input, const Box& box, const void* data) {
      if (input.lines == 0) return TensorMap{};
      return encode(TiledShape{input.type,
                               {input.length, input.lines, input.batches, 1},
                               {bytes_of(input.type, input.stride), bytes_of(input.type, input.batch_stride)}},
                    box, data);
    };
    launch(QuantizedWgmmaParams{.tokens = map(inputs.tokens, tokens, run.operands.a),
                                .codes = map(inputs.codes, codes, run.operands.b),
                                .scales = map(inputs.scales, groups, run.operands.b_group_scales),
                                .offsets = map(inputs.offsets, groups, run.operands.b_group_offsets),
                                .token_batch_step = inputs.tokens.batches > 1 ? 1 : 0,
                                .weight_bytes = weight_bytes,
                                .common = common},
           run.stream);
  };
}

Multiply mma_launcher(const Launch& launch, const QuantizedInputs& inputs, const Geometry& geometry,
                      const kreg_device& device) {
  const InputLines& codes = inputs.codes;
  const int64_t code_bytes = bytes_of(codes.type, codes.batches * codes.batch_stride);
  const int64_t streamed_bytes =
      geometry.turns.reads_weights_once() ? std::min(code_bytes, max_streamed_bytes(device)) : 0;
  return [=](const Run& run, const QuantizedParams& common) {
    launch(QuantizedMmaParams{.codes = lines(inputs.codes, run.operands.b),
                              .scales = lines(inputs.scales, run.operands.b_group_scales),
                              .offsets = lines(inputs.offsets, run.operands.b_group_offsets),
                              .last_strip = static_cast<int>(inputs.codes.lines - 1),
                              .last_group = static_cast<int>(inputs.scales.lines - 1),
                              .common = common},
           run.stream, {run.operands.b, streamed_bytes});
  };
}

std::unique_ptr<Plan> plan_arrangement(const Row<QuantizedConfig>& row, const kreg_problem& problem,
                                       const kreg_device& device, Arrangement arrangement) {
  arrangement.split.apart = !kernel_finishes(problem);
  Steps steps = Steps::for_plan();
  const QuantizedInputs inputs(problem, device, steps);
  const Geometry geometry = QuantizedTiling(row.config, problem, inputs, device).geometry(arrangement).value();
  const Launch launch(*row.kernel, device, geometry.launch);
  const Multiply launcher =
      row.config.wgmma ? wgmma_launcher(launch, inputs, geometry) : mma_launcher(launch, inputs, geometry, device);

  QuantizedParams planned{};
  planned.turns = geometry.turns;
  planned.format = inputs.format;
  planned.shared = geometry.shared;
  planned.depth = static_cast<int>(inputs.depth);
  planned.last_row = static_cast<int>(inputs.tokens.lines - 1);
  for (int code = 0; code < 16; ++code) planned.table[code] = kreg_table_value(problem.b_type, code);
  const Exponents exponents = exponents_of(problem.type, inputs.format.decoding);
  const float shortfall = std::ldexp(1.0F, exponents.code - exponents.scale);
  const auto multiply = [=, is_ragged = problem.ragged != KREG_RAGGED_NONE,
                         gathers = problem.a_rows > 0 && inputs.depth > 0](const Run& run,
                                                                           const QuantizedOutput& output) {
    QuantizedParams params = planned;
    params.tokens = lines(inputs.tokens, run.operands.a);
    if (is_ragged) params.turns.groups.ends = run.operands.ends;
    if (gathers) params.row_index = run.operands.row_index;
    params.format.zero = run.operands.scalars->b_zero;
    if (params.format.decoding == Decoding::u4 && std::popcount(static_cast<uint32_t>(params.format.zero)) > 1)
      params.format.decoding = Decoding::u4_less_zero;
    params.output = output;
    params.output.alpha *= shortfall;
    if (std::isinf(params.output.alpha) && !std::isinf(output.alpha))
      throw PluginError(KREG_UNSUPPORTED, "alpha: with quantised weights in bf16, it must be under 2^90 in size");
    launcher(run, params);
  };

  const Variant& split = arrangement.split;
  if (!arrangement.finishes_apart())
    return steps.end_with([=](const Run& run) { multiply(run, finished_output(problem, run.operands)); });
  const OutputShape shape = Product(problem).output;
  OutputStage stage(problem, device, shape, {}, split, {problem, shape, split, 0, steps.workspace});
  return steps.end_with(std::move(stage).around([=](const Run& run, const EpilogueParams& epilogue) {
    multiply(run, partial_output(problem, shape, epilogue.split.partials));
  }));
}

}  // namespace

void offer_quantized(const kreg_problem& problem, const kreg_device& device, Offers& offers) {
  Steps steps;
  const QuantizedInputs inputs(problem, device, steps);
  const OutputShape shape = Product(problem).output;
  for (const Rows<QuantizedConfig>& rows : {quantized_wgmma_rows, quantized_mma_rows}) {
    for (const Row<QuantizedConfig>& row : rows) {
      // A tensor map cannot be empty.
      if (row.config.type != problem.type || !row.kernel->serves(device) || (row.config.wgmma && inputs.depth == 0))
        continue;
      offer_row(row, problem, inputs, shape, device, steps, offers);
    }
  }
}

std::unique_ptr<Plan> plan_quantized(const kreg_problem& problem, const kreg_device& device,
                                     const kreg_candidate& candidate) {
  const Row<QuantizedConfig>* row = find_row(quantized_wgmma_rows, candidate);
  if (row == nullptr) row = find_row(quantized_mma_rows, candidate);
  const Arrangement chosen = Arrangement::of(candidate.variant);
  kreg_candidate of_split = candidate;
  of_split.variant = chosen.split.number();
  return plan_within_clusters(problem, device, *row->kernel, of_split, [&](const Variant& split) {
    return plan_arrangement(*row, problem, device, {split, chosen.across, chosen.ways});
  });
}

}  // namespace kreg
