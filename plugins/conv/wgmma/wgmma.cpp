#include "conv/wgmma/wgmma.hpp"

#include "common/plan/cost.hpp"
#include "common/plan/wgmma_tiling.hpp"
#include "conv/params/rows.hpp"
#include "conv/plan/engine.hpp"
#include "conv/wgmma/product.hpp"

namespace kreg {
namespace {

thread_local const auto& cost = costs.wgmma;

template <Form ProductForm>
struct WgmmaEngine {
  using Config = WgmmaConfig;
  static constexpr bool gathers = ProductForm == Form::gather;

  static bool takes(const Config& config, const ConvProblem& problem) {
    return takes_types(config.a_type, config.b_type, problem);
  }

  // Tiles of its own pad a tap's channels further than panels do, but spare a round trip of the sums through memory.
  static bool suits_tap_batches(const Config& config, const ConvProblem& problem) {
    const int64_t channels = problem.c / problem.groups;
    const int64_t in_panels = round_up(channels, config.b().line_elements());
    return in_panels != channels && round_up(channels, config.tile.n) * 4 <= in_panels * 5;
  }

  static Abilities abilities(const Config& config, const ConvProblem& problem) {
    return {.form = ProductForm,
            .k_major = config.b_k_major,
            .panel_channels = gathers ? 1 : config.b().line_elements(),
            .merges_phases = true,
            .taps_as_batches = !gathers && suits_tap_batches(config, problem),
            .cuts_units = true,
            .limits_stride = true,
            .sums_images = config.a_type == KREG_TYPE_TF32};
  }

  static const char* objection(const Config& config, const Lowering& lowering, const Part& part) {
    if (lowering.plain_rows) return nullptr;
    // The instruction would read on into the next group, and zero weights do not cancel an Inf there.
    if (gathers && lowering.groups > 1 && lowering.images.channels % config.atom_depth() != 0 &&
        !is_integer(config.a_type)) {
      return "a group's channels must be a multiple of 32 bytes";
    }
    if (lowering.groups * lowering.images.group_stride > INT32_MAX && lowering.groups > 1)
      return "the groups lie too far apart";
    return im2col_objection(part);
  }

  // A folded row of taps straddles cache lines.
  static Tiling::Lines window_lines(const OperandTile& tile, const Lowering& lowering, int grain) {
    const Images& images = lowering.images;
    if (images.folded && !lowering.plain_rows) return {.extra_cycles = cost.folded_line};
    Tiling::Lines lines = lines_of(tile, images.channels, images.strides[0], grain);
    if (!lowering.plain_rows) lines.extra_cycles = gathers ? cost.gather_line : cost.wgrad_line;
    return lines;
  }

  static Tiling::Lines matrix_lines(const OperandTile& tile, const Matrices& matrices, int depth_grain) {
    return matrices.k_major ? lines_of(tile, matrices.depth, matrices.line_stride, depth_grain)
                            : lines_of(tile, matrices.extent, matrices.line_stride, tile.unit_elements());
  }

  static void add_planes_costs(const Config& config, const OutputProblem& problem, const OutputShape& output,
                               Tiling::Load& load) {
    if (output.out.column_stride == 1) return;
    if (problem.beta != 0) {
      const bool apart = config.epilogue != EpilogueKind::general;
      load.tile_cycles +=
          (apart ? costs.ragged.planes_apart : costs.ragged.planes_residual) * config.tile.m * config.tile.n;
    }
    if (bytes_of(problem.out_type, output.out.column_stride) % sector_bytes != 0)
      load.operand_bytes += costs.ragged.planes_waste * output_bytes(problem, output);
  }

  static double output_bytes(const OutputProblem& problem, const OutputShape& output) {
    return static_cast<double>(bytes_of(problem.out_type, output.rows * output.columns * output.batches()));
  }

  static void add_ragged_costs(const Config& config, const OutputProblem& problem, const OutputShape& output,
                               Tiling::Load& load) {
    constexpr int64_t cache_line_bytes = 128;
    if (output.transposed || output.out.column_stride != 1 ||
        bytes_of(problem.out_type, output.out.row_strides[0]) % cache_line_bytes == 0) {
      return;
    }
    const double slowdown = !config.ping_pong  ? 1
                            : config.b_k_major ? costs.ragged.ping_pong
                                               : costs.ragged.ping_pong_dgrad;
    load.tile_cycles += costs.ragged.row * config.tile.m * slowdown;
    load.b_cycles = config.b_k_major ? 0 : costs.ragged.filter * slowdown;
    load.operand_bytes += costs.ragged.bus_waste * output_bytes(problem, output);
  }

  static WgmmaTiling tiling(const Config& config, const OutputProblem& problem, const Lowering& lowering,
                            const Part& part, const kreg_device& device) {
    Tiling::Load load = load_of(ProductForm, lowering, part, config.tile.k);
    if constexpr (gathers) {
      const int grain = depth_grain(config, lowering);
      const int64_t channels = lowering.images.channels;
      load.depth_share =
          static_cast<double>(round_up(channels, grain)) / static_cast<double>(round_up(channels, config.tile.k));
      load.a_lines = window_lines(config.a(), lowering, grain);
      load.b_lines = matrix_lines(config.b(), lowering.matrices, grain);
      load.tile_cycles = cost.gather_tile;
      add_planes_costs(config, problem, part.output, load);
      add_ragged_costs(config, problem, part.output, load);
    } else {
      load.step_cycles = cost.wgrad_step + cost.wgrad_step_per_panel * config.b().panels();
      load.tile_cycles = cost.wgrad_tile;
      load.a_lines = matrix_lines(config.a(), lowering.matrices, config.tile.k);
      load.b_lines = window_lines(config.b(), lowering, config.b().unit_elements());
      if (part.taps == 1) load.b_lines.extra_cycles = cost.pointwise_wgrad_line;
      if (part.output.columns >= 2 * lowering.images.channels) load.b_lines.l2_share = cost.l2_share_of_taps;
    }
    return {config, problem, part.output, device, load};
  }

  static PartProduct product(const Row<Config>& row, const Lowering& lowering, const Part& part,
                             const WgmmaTiling& tiling, const Variant& variant, const kreg_device& device) {
    const WgmmaLaunch launch{
        row.config, variant, tiling.schedule(variant), {*row.kernel, device, tiling.launch_shape(variant)}};
    return gathers ? gather_product(launch, lowering, part) : wgrad_product(launch, lowering, part);
  }
};

}  // namespace

void offer_wgmma(const ConvProblem& problem, const kreg_device& device, Offers& offers) {
  offer_rows<WgmmaEngine<Form::gather>>(gather_wgmma_rows, problem, device, offers);
  offer_rows<WgmmaEngine<Form::wgrad>>(wgrad_wgmma_rows, problem, device, offers);
}

std::unique_ptr<Plan> plan_wgmma(const ConvProblem& problem, const kreg_device& device,
                                 const kreg_candidate& candidate) {
  if (auto plan = plan_row<WgmmaEngine<Form::gather>>(gather_wgmma_rows, problem, device, candidate)) return plan;
  return plan_row<WgmmaEngine<Form::wgrad>>(wgrad_wgmma_rows, problem, device, candidate);
}

}  // namespace kreg
