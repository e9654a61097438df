#include "gemm_tensorop/grouped/wgmma.hpp"

#include "common/plan/boxes.hpp"
#include "common/plan/clusters.hpp"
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
  if (config.scales != StepScales::halves || grouped.problem.scale_type == KREG_TYPE_NONE) return true;
  const Gating gating = grouped.product.output.gating;
  const int span = config.tile.n / 2 * std::max(gating.step, 1);
  return grouped.problem.group_columns % span == 0 && (gating.step != 1 || gating.partner % span == 0);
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

TiledShape shape_of(const StridedMatrix& matrix, bool k_major, int64_t batches) {
  return {.type = matrix.type,
          .sizes = {k_major ? matrix.depth : matrix.rows, k_major ? matrix.rows : matrix.depth, 1, batches},
          .stride_bytes = {k_major ? matrix.row_stride : matrix.depth_stride, 0, matrix.outer_stride}};
}

// The tensor maps of HalvesLoader, but for their addresses.
class HalvesMaps {
 public:
  HalvesMaps(const WgmmaConfig& config, const GroupedProduct& grouped, Multicast /*multicast*/) {
    const GroupedInputs inputs = grouped.kernel_inputs();
    const int line = config.a().line_elements();
    a_ = shape_of(inputs.a, true, grouped.inputs.a.matrix.outer_batches);
    b_ = shape_of(inputs.b, config.b_k_major, grouped.inputs.b.matrix.outer_batches);
    a_half_ = {line, config.tile.m / 2, config.line_bytes};
    a_strip_ = {line, std::min(inputs.a.rows, strip_rows), config.line_bytes};
    b_half_ = {line, config.b_k_major ? config.tile.n / 2 : config.tile.k, config.line_bytes};
    if (!inputs.gating.exists()) return;
    b_.sizes[config.b_k_major ? 1 : 0] /= 2;
    b_.sizes[2] = 2;
    b_.stride_bytes[0] *= inputs.gating.step;
    b_.stride_bytes[1] = inputs.gating.partner * inputs.b.row_stride;
  }

  [[nodiscard]] HalvesLoaderParams at(const GroupedInputs& inputs) const {
    HalvesLoaderParams params{{}, {}, {}, a_strip_.lines, inputs};
    if (inputs.a.depth == 0) return params;
    params.b_half = encode(b_, b_half_, inputs.b.data);
    if (inputs.row_index != nullptr) return params;
    params.a_strip = encode(a_, a_strip_, inputs.a.data);
    if (inputs.a.rows > a_half_.lines - strip_rows) params.a_half = encode(a_, a_half_, inputs.a.data);
    return params;
  }

 private:
  TiledShape a_{}, b_{};
  Box a_half_, a_strip_, b_half_;
};

// The same for DepthsLoader.
class DepthsMaps {
 public:
  DepthsMaps(const WgmmaConfig& config, const GroupedProduct& grouped, Multicast multicast)
      : a_(config.a(), grouped.inputs.a.matrix.rows, config.tile.k, multicast == Multicast::share_a),
        b_(config.b(), grouped.inputs.b.matrix.rows, config.tile.k, multicast == Multicast::share_b) {}

  [[nodiscard]] DepthsLoaderParams at(const GroupedInputs& inputs) const {
    if (inputs.a.depth == 0) return {};
    return {operand(a_, inputs.a), operand(b_, inputs.b)};
  }

 private:
  static TiledOperand operand(const TileBoxes& boxes, const StridedMatrix& matrix) {
    const WindowedShape window(shape_of(matrix, false, 1));
    return {.maps = boxes.maps(window.shape, window.start(matrix.data)), .extent = boxes.extent(), .batch_step = {}};
  }

  TileBoxes a_, b_;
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

}  // namespace

void offer_grouped_wgmma(const kreg_problem& problem, const kreg_device& device, Offers& offers) {
  Steps steps;
  const GroupedProduct grouped = product_for_wgmma(problem, device, steps);
  if (grouped.inputs.objection != nullptr) return offers.decline(grouped.inputs.objection);
  for (const Row<WgmmaConfig>& row : grouped_wgmma_rows) {
    const WgmmaConfig& config = row.config;
    if (!grouped.suits(config) || !suits_scales(config, grouped) || !row.kernel->serves(device)) continue;
    const OutputShape shape = grouped.typical_shape(config.tile);
    const WgmmaTiling tiling(config, grouped.output_problem, shape, device, grouped.typical_load(config.tile));
    Relay relay([&](kreg_candidate candidate) {
      const Variant variant = Variant::of(candidate.variant);
      // Groups of rows pair their tiles in one way, which is mostly along m if they have several rows of them.
      if (grouped.cuts_rows() && variant.multicast == Multicast::share_a && shape.rows > config.tile.m) return;
      candidate.blocks = for_any_routing(tiling.launch_shape(variant), config, grouped, device).blocks;
      // An odd column of tiles is padded with another.
      const int64_t tile_columns = ceil_div(problem.n, config.tile.n);
      if (grouped.cuts_rows() && variant.multicast == Multicast::share_b && tile_columns % 2 != 0)
        candidate.estimated_us += candidate.estimated_us / static_cast<double>(tile_columns);
      pass_on(candidate, offers);
    });
    tiling.offer(*row.kernel, steps, relay.offers());
  }
}

std::unique_ptr<Plan> plan_grouped_wgmma(const Row<WgmmaConfig>& row, const kreg_problem& problem,
                                         const kreg_device& device, const kreg_candidate& candidate) {
  return plan_within_clusters(problem, device, *row.kernel, candidate, [&](const Variant& variant) {
    return row.config.a_k_major ? plan_variant<HalvesMaps>(row, problem, device, variant)
                                : plan_variant<DepthsMaps>(row, problem, device, variant);
  });
}

}  // namespace kreg
