#include "conv/patch/patch.hpp"

#include "common/plan/candidate.hpp"
#include "common/plan/cost.hpp"
#include "common/plan/rates.hpp"
#include "conv/params/rows.hpp"
#include "conv/patch/layout.hpp"
#include "conv/plan/engine.hpp"

namespace kreg {
namespace {

thread_local const auto& cost = costs.patch;

// A variant is the count of warps.
constexpr std::array warp_counts{4, PatchConfig::max_warps};

// Products that are both wider and deeper do better on the tiled mainloops.
bool is_narrow(const ConvProblem& problem) {
  constexpr int64_t widest = 64;
  constexpr int64_t deepest = 56;
  const bool forwards = problem.pass == KREG_PASS_FPROP;
  return problem.pass != KREG_PASS_WGRAD && ((forwards ? problem.k : problem.c) <= widest * problem.groups ||
                                             (forwards ? problem.c : problem.k) <= deepest * problem.groups);
}

int resident_blocks(const PatchLayout& layout, const kreg_device& device) {
  return blocks_per_sm(device, layout.shared_bytes, layout.resident_warps / layout.warps);
}

// Blocks stay, as few as need no further round, so that each loads its weights once.
int64_t blocks_per_set(const PatchLayout& layout, const kreg_device& device) {
  const int resident = std::max(device.processors * resident_blocks(layout, device) / layout.params.sets.value(), 1);
  return ceil_div(layout.params.tile_count, ceil_div(layout.params.tile_count, resident));
}

LaunchShape launch_shape(const PatchLayout& layout, const kreg_device& device) {
  return {.blocks = blocks_per_set(layout, device) * layout.params.sets.value(),
          .threads = layout.warps * warp_size,
          .shared_bytes = layout.shared_bytes};
}

bool stores_units(const ConvProblem& problem, const Lowering& lowering, const Part& part) {
  return kreg_type_bits(problem.type) == 16 && problem.out_type == problem.type && LeanOutput::takes(problem) &&
         LeanOutput::unrolls(problem.activation) &&
         store_mode(lowering.output_problem(part), part.output, {{problem.type}, PatchConfig::panel_columns}) ==
             StoreMode::vectors;
}

// What the epilogue adds to a warp's tile.
double store_cycles(const ConvProblem& problem, const Lowering& lowering, const Part& part) {
  if (stores_units(problem, lowering, part)) return 0;
  const bool adjacent = part.output.out.column_stride == 1 && part.output.columns % PatchConfig::panel_columns == 0;
  // A phase of planes writes only some elements of each sector.
  const bool spaced = part.output.out.column_stride != 1 && part.output.out.row_strides[0] > 1;
  return (spaced ? cost.spaced_store : 0) +
         (!is_integer(problem.type) && LeanOutput::takes(problem) ? cost.lean_store : cost.general_store) +
         (adjacent ? 0 : cost.scattered_store) + (kreg_type_bits(problem.out_type) > 16 ? cost.wide_store : 0);
}

double estimated_us(const PatchLayout& layout, kreg_type type, const kreg_device& device, double store, double bytes) {
  const PatchParams& params = layout.params;
  // Cycles of an SM for one warp's tile, and those of a block's tile that only other blocks can fill.
  const double staging = cost.staging_per_unit * params.patch_pixels * params.pixel_units.value() / layout.warps;
  // An even stride puts two of any eight windows in the same banks.
  const double conflicts = params.strides[0] % 2 == 0 ? 2 : 1;
  const double shared = cost.shared_per_step * conflicts * params.steps + cost.shared_per_slot * layout.slots + staging;
  const double multiply = mma_cycles(type, device, PatchConfig::warp_strips * layout.slots);
  const double issue = cost.issue_per_step * params.steps + cost.issue + staging;
  const double busy = layout.warps * (overlapped(overlapped(shared, multiply), issue) + store);
  const double latency = cost.latency + cost.latency_per_step * params.steps + cost.staging_latency * staging;
  const auto tiles = static_cast<double>(ceil_div(int64_t{params.tile_count} * params.sets.value(), device.processors));
  const double cycles = overlapped(tiles * busy, std::ceil(tiles / resident_blocks(layout, device)) * (busy + latency));
  const double weights = cost.weight_slot * layout.slots / layout.warps;
  return cost.launch + overlapped((weights + cost.stalls * cycles) / device.clock_mhz,
                                  cost.bus_slowdown * bytes / memory_bytes_per_us(device));
}

std::optional<PatchLayout> layout_of(const Lowering& lowering, const Part& part, int64_t warps,
                                     const kreg_device& device) {
  return PatchLayout::of(lowering, part, static_cast<int>(warps), device.shared_bytes_per_block);
}

void offer_variant(const Kernel& kernel, const ConvProblem& problem, const Lowering& lowering, int warps,
                   const kreg_device& device, Offers& offers) {
  const Steps helpers = lowered_steps(problem, lowering, lowering.part(0), device);
  LaunchShape shape;
  double us = helpers.us;
  for (int64_t number = 0; number < lowering.parts(); ++number) {
    const Part part = lowering.part(number);
    const std::optional<PatchLayout> layout = layout_of(lowering, part, warps, device);
    if (!layout) return;
    const int64_t written = bytes_of(problem.out_type, part.output.rows * part.output.columns * part.output.batches());
    us += estimated_us(*layout, lowering.images.type, device, store_cycles(problem, lowering, part),
                       operand_bytes(lowering, part) + static_cast<double>(written));
    if (number == 0) shape = launch_shape(*layout, device);
  }
  offers.add(make_candidate(kernel, device, warps, shape, helpers.workspace, us));
}

}  // namespace

void offer_patch(const ConvProblem& problem, const kreg_device& device, Offers& offers) {
  if (!is_narrow(problem)) return;
  for (const Row<PatchConfig>& row : patch_rows) {
    if (!row.kernel->serves(device) || !takes_types(row.config.type, row.config.type, problem)) continue;
    const std::optional<Lowering> lowering = Lowering::of(problem, patch_abilities(problem));
    if (!lowering) return;
    announce_weights(problem, *lowering, offers);
    for (const int warps : warp_counts) offer_variant(*row.kernel, problem, *lowering, warps, device, offers);
  }
}

std::unique_ptr<Plan> plan_patch(const ConvProblem& problem, const kreg_device& device,
                                 const kreg_candidate& candidate) {
  const Row<PatchConfig>* row = find_row(patch_rows, candidate);
  if (row == nullptr) return nullptr;
  const Lowering lowering = Lowering::of(problem, patch_abilities(problem)).value();
  const auto plan_part = [&](const Part& part, WorkspaceLayout workspace) {
    PatchLayout layout = layout_of(lowering, part, candidate.variant, device).value();
    layout.params.tile_stride = static_cast<int>(blocks_per_set(layout, device));
    const PaddedTerms terms = lowering.padded_terms(part);
    layout.params.stores_units = stores_units(problem, lowering, part);
    layout.params.padded = terms.padded;
    layout.params.fold = terms.fold;
    const Launch launch(*row->kernel, device, launch_shape(layout, device));
    const auto product = [launch, planned = layout.params](const LoadedInputs& inputs, const EpilogueParams& epilogue,
                                                           void* stream) {
      PatchParams params = planned;
      params.epilogue = epilogue;
      params.lean = LeanOutput::of(epilogue);
      params.images.data = inputs.images;
      params.filters.data = inputs.matrices;
      launch(params, stream);
    };
    const OutputProblem written = lowering.output_problem(part);
    return PlannedPart{{written, device, part.output, {}, {}, {written, part.output, {}, 0, workspace}}, product};
  };
  return lowered_steps(problem, lowering, lowering.part(0), device, std::cref(plan_part)).plan;
}

std::string describe_patch(const kreg_candidate& candidate) {
  return find_row(patch_rows, candidate) == nullptr ? "" : std::to_string(candidate.variant) + " warps";
}

}  // namespace kreg
