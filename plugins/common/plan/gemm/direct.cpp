#include "common/plan/gemm/direct.hpp"

#include <algorithm>

#include "common/plan/candidate.hpp"
#include "common/plan/cost.hpp"
#include "common/plan/gemm/lean_output.hpp"
#include "common/plan/gemm/portable.hpp"
#include "common/plan/portable_tiling.hpp"

namespace kreg {
namespace {

thread_local const auto& cost = costs.direct;

bool takes(const DirectGemmConfig& config, kreg_type type) {
  return type == config.type || (type == KREG_TYPE_BF16 && config.type == KREG_TYPE_F16) ||
         (type == KREG_TYPE_TF32 && config.type == KREG_TYPE_F32);
}

DirectMatrix input_of(const DirectGemmConfig& config, int extent, const kreg_problem& problem, const Matrix& matrix,
                      int64_t depth) {
  const StridedMatrix bytes = strided(matrix, depth);
  const bool k_major = matrix.view.column_stride == 1;
  const int64_t line_stride = k_major ? bytes.row_stride : bytes.depth_stride;
  return {
      .matrix = bytes,
      .k_major = k_major,
      .aligned = (line_stride | bytes.inner_stride | bytes.outer_stride | problem.align) % DirectTile::unit_bytes == 0,
      .pass_stride = line_stride * config.operand(extent, k_major).lines_per_pass(),
      .step_stride = bytes.depth_stride * config.tile.k};
}

// Where a line ends within a unit, a whole copy would spoil the last step's sums or read past the matrix.
int plain_steps(const DirectGemmConfig& config, const DirectMatrix& input) {
  const int unit_elements = DirectTile::unit_bytes / config.element_bytes();
  const StridedMatrix& matrix = input.matrix;
  const bool whole = input.aligned && (input.k_major ? matrix.depth : matrix.rows) % unit_elements == 0;
  return whole ? INT32_MAX : (matrix.depth - unit_elements) / config.tile.k;
}

// One kernel laid over one product.
class DirectTiling {
 public:
  DirectTiling(const DirectGemmConfig& config, const kreg_problem& problem, const Product& product,
               const kreg_device& device)
      : config_(config),
        product_(product),
        device_(device),
        swapped_(config.may_swap() && product.b.rows < product.a.rows),
        a_(input_of(config, config.tile.m, problem, swapped_ ? product.b : product.a, product.depth)),
        b_(input_of(config, config.tile.n, problem, swapped_ ? product.a : product.b, product.depth)),
        tile_rows_(ceil_div(a_.matrix.rows, config.tile.m)),
        tile_columns_(ceil_div(b_.matrix.rows, config.tile.n)),
        tiles_(static_cast<double>(tile_rows_ * tile_columns_) * static_cast<double>(product.output.batches())),
        steps_(ceil_div(product.depth, config.tile.k)) {}

  [[nodiscard]] bool swapped() const { return swapped_; }
  [[nodiscard]] int64_t steps() const { return steps_; }
  [[nodiscard]] bool launchable(int64_t slices) const {
    return tiles_ * static_cast<double>(slices) <= max_blocks &&
           config_.shared_bytes(config_.stages) <= device_.shared_bytes_per_block;
  }

  // The most slices that leave no SM with more than so many blocks, and each with at least two steps.
  [[nodiscard]] int64_t filling_slices(int per_sm) const {
    return std::min(static_cast<int64_t>(device_.processors * per_sm / tiles_), steps_ / 2);
  }
  [[nodiscard]] int per_sm(int slices) const {
    const auto used_stages = static_cast<int>(std::min<int64_t>(config_.stages, ceil_div(steps_, slices)));
    return blocks_per_sm(device_, config_.shared_bytes(used_stages), config_.max_blocks_per_sm());
  }

  [[nodiscard]] LaunchShape launch_shape(int slices) const {
    const bool is_long = steps_ > int64_t{slices} * config_.stages;
    return {.blocks = blocks(slices),
            .threads = DirectGemmConfig::threads,
            .shared_bytes = std::max(shared_bytes(slices), is_long ? spreading_bytes(device_, blocks(slices)) : 0)};
  }

  // All but the addresses and the epilogue.
  [[nodiscard]] DirectGemmParams params(int slices) const {
    return {.inputs = {a_, b_, std::min(plain_steps(config_, a_), plain_steps(config_, b_)), stages(slices)},
            .schedule = Schedule({.tile_rows = tile_rows_,
                                  .tile_columns = tile_columns_,
                                  .outer_batches = product_.output.outer_batches,
                                  .inner_batches = product_.output.inner_batches,
                                  .steps = steps_,
                                  .slices = slices}),
            .swapped = swapped_,
            .epilogue = {}};
  }

  // A block is bound by the SM that it shares, or else by its own warps' instructions and by the latency of its loads.
  [[nodiscard]] double estimated_us(int slices, const LeanStage& output) const {
    const auto steps = static_cast<double>(ceil_div(steps_, slices));
    const double ending = ending_cycles(output);
    const double busy = steps * overlapped(product_cycles() + cost.step, moving_cycles()) + cost.block + ending;
    const double lone_step = product_cycles() * cost.lone_slowdown + moving_cycles() * cost.lone_moving;
    const double alone = cost.start + (a_.aligned && b_.aligned ? 0 : cost.shifting_start) + ending * cost.lone_ending +
                         steps * overlapped(lone_step, cost.load_latency / (stages(slices) - 1));
    const int64_t on_sm = ceil_div(blocks(slices), device_.processors);
    const double cycles =
        overlapped(static_cast<double>(on_sm) * busy, static_cast<double>(ceil_div(on_sm, per_sm(slices))) * alone);
    const double bytes =
        product_.input_bytes() * (a_.aligned && b_.aligned ? cost.bus_slowdown : cost.misaligned_slowdown) +
        output.bytes() * cost.output_slowdown;
    return cost.launch + output.us(device_) +
           overlapped(overlapped(cycles, queueing_cycles(slices)) / device_.clock_mhz,
                      bytes / memory_bytes_per_us(device_));
  }

 private:
  [[nodiscard]] int64_t blocks(int slices) const { return static_cast<int64_t>(tiles_) * slices; }
  // The fewer blocks there are, the more loads each must keep in flight.
  [[nodiscard]] int stages(int slices) const {
    const int64_t useful = std::min<int64_t>(spreading_bytes(device_, blocks(slices)) / config_.stage_bytes(),
                                             ceil_div(steps_, slices) + 1);
    return static_cast<int>(std::clamp<int64_t>(useful, config_.stages, DirectGemmConfig::most_stages));
  }
  [[nodiscard]] int shared_bytes(int slices) const {
    return config_.shared_bytes(static_cast<int>(std::min<int64_t>(stages(slices), ceil_div(steps_, slices))));
  }

  // Of one step. In the f32 tile with a short side, a warp skips the half of it that is empty.
  [[nodiscard]] double product_cycles() const {
    const Tile& tile = config_.tile;
    const bool simt = config_.type == KREG_TYPE_F32;
    const bool half_empty = simt && config_.may_swap() && 2 * a_.matrix.rows <= tile.m;
    const double slowdown = simt                             ? cost.simt_slowdown
                            : config_.type == KREG_TYPE_F16  ? cost.half_slowdown
                            : config_.type == KREG_TYPE_TF32 ? cost.tf32_slowdown
                                                             : cost.f64_slowdown;
    // On Hopper the copies hide the products, so the fit says little of a card whose products are slower.
    constexpr int fitted_arch = 90;
    return (half_empty ? 0.5 : 1) * tile.m * tile.n * tile.k / peak_rate(config_.type, !simt, device_.arch) *
           (device_.arch == fitted_arch ? slowdown : std::max(slowdown, cost.untimed_slowdown));
  }

  // Of one step. Rows that do not exist are filled with zeros, and fetch nothing.
  [[nodiscard]] double moving_cycles() const {
    const auto per_byte = [](const DirectMatrix& input, int extent) {
      const double rows = 1.0 * input.matrix.rows / ceil_div(input.matrix.rows, extent);
      return extent * (cost.staged_byte + (input.aligned ? 0 : cost.shifted_byte)) + rows * cost.fetched_byte;
    };
    return config_.tile.k * config_.element_bytes() * (per_byte(a_, config_.tile.m) + per_byte(b_, config_.tile.n));
  }

  // Of the blocks that read the same short lines. The later steps of an operand lie in other cache lines.
  [[nodiscard]] double queueing_cycles(int slices) const {
    const auto of = [](const DirectMatrix& input, int64_t readers) {
      return input.k_major ? 0 : crowding_of(input.matrix.depth_stride) * static_cast<double>(readers);
    };
    const auto steps = static_cast<double>(ceil_div(steps_, slices));
    return (cost.crowded_line + steps * cost.crowded_step) * std::max(of(a_, tile_columns_), of(b_, tile_rows_));
  }

  [[nodiscard]] double ending_cycles(const LeanStage& output) const {
    const Tile& tile = config_.tile;
    const double finished =
        swapped_ ? tile.m * std::min(tile.n, b_.matrix.rows) : std::min(tile.m, a_.matrix.rows) * tile.n;
    const double per_sum = (output.wide() ? cost.wide_sum : cost.stored_sum) +
                           (output.reads_c() ? cost.residual_sum : 0) + output.activation_cycles();
    return cost.staged_sum * tile.m * tile.n * config_.warp_slices() + per_sum * finished;
  }

  const DirectGemmConfig& config_;
  const Product& product_;
  const kreg_device& device_;
  bool swapped_;
  DirectMatrix a_, b_;
  int64_t tile_rows_, tile_columns_;
  double tiles_;
  int64_t steps_;
};

}  // namespace

void offer_direct(const kreg_problem& problem, const Product& product, const kreg_device& device, Offers& offers) {
  const bool may_split = problem.split_mode == KREG_SPLIT_MODE_PARALLEL;
  if (!product.a.plain() || !product.b.plain() || (problem.split_k > 1 && !may_split)) return;
  const int64_t fitting = slices_within_cap(problem, product.output);
  for (const Row<DirectGemmConfig>& row : gemm_direct_rows) {
    if (!takes(row.config, problem.type) || !row.kernel->serves(device)) continue;
    const DirectTiling tiling(row.config, problem, product, device);
    int offered = 0;
    const auto offer = [&](int64_t slices) {
      if (slices <= offered || !tiling.launchable(slices)) return;
      offered = static_cast<int>(slices);
      const LeanStage output(problem, product.output, offered);
      offers.add(make_candidate(*row.kernel, device, Variant{offered}.number(), tiling.launch_shape(offered),
                                output.workspace(), tiling.estimated_us(offered, output)));
    };
    offer(std::clamp<int64_t>(problem.split_k, 1, tiling.steps()));
    if (problem.split_k != KREG_AUTO || !may_split) continue;
    for (int per_sm = 1; per_sm <= tiling.per_sm(1); ++per_sm) {
      const int64_t filling = tiling.filling_slices(per_sm);
      offer(std::min(filling, fitting));
      offer(filling);
    }
  }
}

std::unique_ptr<Plan> plan_direct(const Row<DirectGemmConfig>& row, const kreg_problem& problem, const Product& product,
                                  const kreg_device& device, int64_t variant) {
  const DirectTiling tiling(row.config, problem, product, device);
  const int slices = Variant::of(variant).slices;
  const Launch launch(*row.kernel, device, tiling.launch_shape(slices));
  const InputOperand a = tiling.swapped() ? product.b_operand() : product.a_operand();
  const InputOperand b = tiling.swapped() ? product.a_operand() : product.b_operand();
  const auto multiply = [=, planned = tiling.params(slices)](const Run& run, const LeanParams& epilogue) {
    DirectGemmParams params = planned;
    params.inputs.a.matrix.data = run.operands.*a;
    params.inputs.b.matrix.data = run.operands.*b;
    params.epilogue = epilogue;
    launch(params, run.stream);
  };
  return LeanStage(problem, product.output, slices).plan(device, multiply);
}

}  // namespace kreg
