#include "gemm_tensorop/grouped/grouped.hpp"

#include "common/plan/portable_tiling.hpp"
#include "common/plan/relay.hpp"
#include "gemm_tensorop/grouped/product.hpp"
#include "gemm_tensorop/grouped/wgmma.hpp"

namespace kreg {
namespace {

// The mma.sync kernels never split a sum.
GroupedProduct product_for_mma(const kreg_problem& problem, const kreg_device& device, Steps& steps) {
  GroupedProduct grouped(problem, device, true, steps);
  grouped.output_problem.split_k = 1;
  return grouped;
}

int64_t blocks_of(const Tile& tile, const GroupedProduct& grouped) {
  const OutputShape& output = grouped.product.output;
  const int64_t tile_rows =
      grouped.cuts_rows() ? grouped.most_tile_rows(tile) : ceil_div(output.rows, tile.m) * output.batches();
  return tile_rows * ceil_div(output.columns, tile.n);
}

void offer_grouped_mma(const kreg_problem& problem, const kreg_device& device, Offers& offers) {
  Steps steps;
  const GroupedProduct grouped = product_for_mma(problem, device, steps);
  if (grouped.inputs.objection != nullptr) return offers.decline(grouped.inputs.objection);
  for (const Row<PortableConfig>& row : grouped_mma_rows) {
    if (!grouped.suits(row.config) || !row.kernel->serves(device)) continue;
    const Tile& tile = row.config.tile;
    const OutputShape shape = grouped.typical_shape(tile);
    Relay relay([&](kreg_candidate candidate) {
      candidate.blocks = blocks_of(tile, grouped);
      candidate.shared_bytes = row.config.shared_bytes(device.arch);
      pass_on(candidate, offers);
    });
    PortableTiling(row.config, grouped.output_problem, shape, device, grouped.typical_load(tile))
        .offer(*row.kernel, steps, relay.offers());
  }
}

std::unique_ptr<Plan> plan_grouped_mma(const Row<PortableConfig>& row, const kreg_problem& problem,
                                       const kreg_device& device) {
  const PortableConfig& config = row.config;
  Steps steps = Steps::for_plan();
  const GroupedProduct grouped = product_for_mma(problem, device, steps);
  const OutputShape& output = grouped.product.output;
  const PortableTiling tiling(config, grouped.output_problem, output, device,
                              {.steps = ceil_div(grouped.inputs.depth, config.tile.k), .operand_bytes = 0});
  const Launch launch(*row.kernel, device,
                      {blocks_of(config.tile, grouped), config.threads(), config.shared_bytes(device.arch)});
  const auto multiply = [launch, bind = grouped.binder(), inputs = grouped.kernel_inputs(),
                         schedule = grouped.schedule(config.tile, tiling.schedule({}))](
                            const Run& run, const EpilogueParams& epilogue) {
    GroupedMmaParams params{inputs, epilogue, schedule};
    bind(run.operands, params.inputs, params.schedule);
    launch(params, run.stream);
  };
  const FastPath gating{{.type = config.out_type, .gates = true}};
  return steps.end_with(OutputStage(grouped.output_problem, device, output, gating, {}, {}).around(multiply));
}

}  // namespace

void offer_grouped(const kreg_problem& problem, const kreg_device& device, Offers& offers) {
  if (const char* objection = grouped_objection(problem)) return offers.decline(objection);
  offer_grouped_wgmma(problem, device, offers);
  if (needs_fallbacks(problem, offers)) offer_grouped_mma(problem, device, offers);
}

std::unique_ptr<Plan> plan_grouped(const kreg_problem& problem, const kreg_device& device,
                                   const kreg_candidate& candidate) {
  for (const Rows<WgmmaConfig> rows : {gated_wgmma_rows, grouped_wgmma_rows}) {
    if (const auto* row = find_row(rows, candidate)) return plan_grouped_wgmma(*row, problem, device, candidate);
  }
  return plan_grouped_mma(*find_row(grouped_mma_rows, candidate), problem, device);
}

}  // namespace kreg
