#include "gemm_tensorop/grouped/wgmma.hpp"

#include "common/plan/boxes.hpp"
#include "common/plan/clusters.hpp"
#include "common/plan/cost.hpp"
#include "common/plan/relay.hpp"
#include "common/plan/row_window.hpp"
#include "common/plan/wgmma_tiling.hpp"
#include "gemm_tensorop/grouped/product.hpp"

namespace kreg {
namespace {

GroupedProduct product_for_wgmma(const kreg_problem& problem, const kreg_device& device, Steps& steps) {
  return {problem, device, problem.a_rows > 0, steps};
}

// Whether the columns that a kernel gives one scale all have the same.
bool suits_scales(const WgmmaConfig& config, const GroupedProduct& grouped) {
  const int span = config.scale_span();
  if (grouped.problem.scale_type == KREG_TYPE_NONE || span == 1) return true;
  const Gating gating = grouped.product.output.gating;
  return grouped.problem.group_columns > 1 &&
         (!gating.exists() || (config.tile.n / 2 % span == 0 && (gating.step == 2 || gating.partner % span == 0)));
}

// Where groups cut the rows, the tiling knows only a typical routing, and the grid must suit any.
LaunchShape for_any_routing(LaunchShape shape, const WgmmaConfig& config, const GroupedProduct& grouped,
                            const kreg_device& device) {
  if (!grouped.cuts_rows()) return shape;
  const int64_t tile_columns = round_up(ceil_div(grouped.problem.n, config.tile.n), shape.cluster);
  const int resident = device.processors * config.blocks_per_sm() / shape.cluster * shape.cluster;
  shape.blocks = std::min<int64_t>(grouped.most_tile_rows(config.tile) * tile_columns, resident);
  return shape;
}

// How much longer groups of rows take than the even batch of that shape.
double unevenness(const Tile& tile, const OutputShape& shape, const Variant& variant, int64_t blocks) {
  const int64_t columns = ceil_div(shape.columns, tile.n);
  const int64_t tiles = ceil_div(shape.rows, tile.m) * columns * shape.batches();
  const bool pads_column = variant.multicast == Multicast::share_b && columns % 2 != 0;
  return 1 + costs.wgmma.uneven_end * static_cast<double>(blocks) / static_cast<double>(std::max(tiles, blocks)) +
         (pads_column ? 1 / static_cast<double>(columns) : 0);
}

TiledShape shape_of(const StridedMatrix& matrix, bool k_major, int64_t batches) {
  return {.type = matrix.type,
          .sizes = {k_major ? matrix.depth : matrix.rows, k_major ? matrix.rows : matrix.depth, 1, batches},
          .stride_bytes = {k_major ? matrix.row_stride : matrix.depth_stride, 0, matrix.outer_stride}};
}

// The tensor maps of RowsLoader, but for their addresses. Those that no tile needs have empty boxes.
class RowsMaps {
 public:
  RowsMaps(const WgmmaConfig& config, const GroupedProduct& grouped, Multicast multicast) {
    const GroupedInputs inputs = grouped.kernel_inputs();
    const Tile& tile = config.tile;
    a_ = shape_of(inputs.a, true, grouped.inputs.a.matrix.outer_batches);
    b_ = shape_of(inputs.b, config.b_k_major, grouped.inputs.b.matrix.outer_batches);
    const int planes = inputs.gating.exists() ? 2 : 1;
    if (inputs.gating.exists()) {
      b_.sizes[config.b_k_major ? 1 : 0] /= planes;
      b_.sizes[2] = planes;
      b_.stride_bytes[0] *= inputs.gating.step;
      b_.stride_bytes[1] = inputs.gating.partner * inputs.b.row_stride;
    }

    const auto box = [&](bool needed, int lines, int box_planes = 1) {
      return Box{needed && inputs.a.depth > 0 ? config.a().line_elements() : 0, lines, config.line_bytes, box_planes};
    };
    const bool paired = multicast != Multicast::none;
    const bool maps_a = grouped.problem.a_rows == 0;
    const bool fills_tile = maps_a && inputs.a.rows > tile.m - strip_rows;
    a_whole_ = box(fills_tile, tile.m);
    a_half_ = box(fills_tile && paired, tile.m / 2);
    a_strip_ = box(maps_a, std::min(inputs.a.rows, strip_rows));
    b_whole_ = box(config.b_k_major, tile.n / planes, planes);
    b_half_ = config.b_k_major ? box(paired || inputs.b.rows % tile.n != 0, tile.n / 2) : box(true, tile.k);
  }

  [[nodiscard]] RowsLoaderParams at(const GroupedInputs& inputs) const {
    const auto of_a = [&](const Box& box) { return box.empty() ? TensorMap{} : encode(a_, box, inputs.a.data); };
    const auto of_b = [&](const Box& box) { return box.empty() ? TensorMap{} : encode(b_, box, inputs.b.data); };
    return {.a_whole = of_a(a_whole_),
            .a_half = of_a(a_half_),
            .a_strip = of_a(a_strip_),
            .b_whole = of_b(b_whole_),
            .b_half = of_b(b_half_),
            .strip_lines = a_strip_.lines,
            .a_batch_step = a_.sizes[3] > 1 ? 1 : 0,
            .b_batch_step = b_.sizes[3] > 1 ? 1 : 0,
            .has_halves = !b_half_.empty(),
            .inputs = inputs};
  }

 private:
  TiledShape a_{}, b_{};
  Box a_whole_, a_half_, a_strip_, b_whole_, b_half_;
};

// The same for DepthsLoader.
class DepthsMaps {
 public:
  DepthsMaps(const WgmmaConfig& config, const GroupedProduct& grouped, Multicast multicast)
      : a_(config.a(), grouped.inputs.a.matrix.rows, config.tile.k, multicast == Multicast::share_a),
        b_(config.b(), grouped.inputs.b.matrix.rows, config.tile.k, multicast == Multicast::share_b),
        step_depth_(config.tile.k) {}

  [[nodiscard]] DepthsLoaderParams at(const GroupedInputs& inputs) const {
    if (inputs.a.depth == 0) return {};
    return {operand(a_, inputs.a), operand(b_, inputs.b)};
  }

 private:
  [[nodiscard]] TiledOperand operand(const TileBoxes& boxes, const StridedMatrix& matrix) const {
    const TiledShape shape = with_row_window(shape_of(matrix, false, 1), step_depth_);
    return {.maps = boxes.maps(shape, matrix.data), .extent = boxes.extent(), .batch_step = {}};
  }

  TileBoxes a_, b_;
  int step_depth_;
};

template <class Maps>
std::unique_ptr<Plan> plan_variant(const Row<WgmmaConfig>& row, const kreg_problem& problem, const kreg_device& device,
                                   const Variant& variant) {
  const WgmmaConfig& config = row.config;
  Steps steps = Steps::for_plan();
  const GroupedProduct grouped = product_for_wgmma(problem, device, steps);
  const WgmmaTiling tiling(config, grouped.output_problem, grouped.product.output, device,
                           {.steps = ceil_div(grouped.inputs.depth, config.tile.k), .operand_bytes = 0});
  const Launch launch(*row.kernel, device, for_any_routing(tiling.launch_shape(variant), config, grouped, device));
  const auto multiply = [launch, maps = Maps(config, grouped, variant.multicast), bind = grouped.binder(),
                         planned_inputs = grouped.kernel_inputs(),
                         planned_schedule = grouped.schedule(config.tile, tiling.schedule(variant))](
                            const Run& run, const EpilogueParams& epilogue) {
    GroupedInputs inputs = planned_inputs;
    GroupSchedule schedule = planned_schedule;
    bind(run.operands, inputs, schedule);
    launch(WgmmaParams<decltype(maps.at(inputs)), GroupSchedule>{maps.at(inputs), epilogue, schedule}, run.stream);
  };
  return steps.end_with(tiling.output_stage(variant, steps.workspace).around(multiply));
}

void offer_row(const Row<WgmmaConfig>& row, const GroupedProduct& grouped, const Steps& steps,
               const kreg_device& device, Offers& offers) {
  const WgmmaConfig& config = row.config;
  if (!grouped.suits(config) || !suits_scales(config, grouped) || !row.kernel->serves(device)) return;
  if (config.scales == StepScales::columns && !needs_fallbacks(grouped.problem, offers)) return;

  // A gate's arithmetic takes about as long as the stores that it saves.
  OutputProblem estimated = grouped.output_problem;
  if (grouped.problem.gate != KREG_GATE_NONE) estimated.activation = KREG_ACTIVATION_NONE;
  const OutputShape shape = grouped.typical_shape(config.tile);
  const WgmmaTiling tiling(config, estimated, shape, device, grouped.typical_load(config.tile));
  if (!grouped.cuts_rows()) return tiling.offer(*row.kernel, steps, offers);

  Relay relay([&](kreg_candidate candidate) {
    const Variant variant = Variant::of(candidate.variant);
    // Groups pair their tiles in only one way, which is mostly along m if they have several rows of them.
    if (variant.multicast == Multicast::share_a && shape.rows > config.tile.m) return;
    candidate.blocks = for_any_routing(tiling.launch_shape(variant), config, grouped, device).blocks;
    candidate.estimated_us *= unevenness(config.tile, shape, variant, candidate.blocks);
    pass_on(candidate, offers);
  });
  tiling.offer(*row.kernel, steps, relay.offers());
}

}  // namespace

void offer_grouped_wgmma(const kreg_problem& problem, const kreg_device& device, Offers& offers) {
  Steps steps;
  const GroupedProduct grouped = product_for_wgmma(problem, device, steps);
  if (grouped.inputs.objection != nullptr) return offers.decline(grouped.inputs.objection);
  if (problem.gate != KREG_GATE_NONE && problem.ragged == KREG_RAGGED_NONE && grouped.inputs.depth > 0) {
    for (const Row<WgmmaConfig>& row : gated_wgmma_rows) offer_row(row, grouped, steps, device, offers);
  }
  for (const Row<WgmmaConfig>& row : grouped_wgmma_rows) offer_row(row, grouped, steps, device, offers);
}

std::unique_ptr<Plan> plan_grouped_wgmma(const Row<WgmmaConfig>& row, const kreg_problem& problem,
                                         const kreg_device& device, const kreg_candidate& candidate) {
  return plan_within_clusters(problem, device, *row.kernel, candidate, [&](const Variant& variant) {
    return row.config.a_k_major ? plan_variant<RowsMaps>(row, problem, device, variant)
                                : plan_variant<DepthsMaps>(row, problem, device, variant);
  });
}

}  // namespace kreg
