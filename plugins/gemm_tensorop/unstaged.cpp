#include "gemm_tensorop/unstaged.hpp"

#include <algorithm>

#include "common/plan/candidate.hpp"
#include "common/plan/cost.hpp"
#include "common/plan/gemm/lean_output.hpp"
#include "common/plan/gemm/portable.hpp"
#include "common/plan/portable_tiling.hpp"

namespace kreg {
namespace {

thread_local const auto& cost = costs.unstaged;
using Config = UnstagedConfig;

bool is_in_units(const kreg_problem& problem, const Matrix& matrix, int64_t depth) {
  const StridedMatrix bytes = strided(matrix, depth);
  const int64_t line_bytes = bytes_of(matrix.type, depth);
  const int64_t all = line_bytes | bytes.row_stride | bytes.inner_stride | bytes.outer_stride | problem.align;
  return matrix.plain() && !matrix.is_strided() && all % Config::unit_bytes == 0 && line_bytes < INT32_MAX / 2;
}

Schedule::Shape tiles_of(const Product& product) {
  return {.tile_rows = ceil_div(product.a.rows, Config::side),
          .tile_columns = ceil_div(product.b.rows, Config::side),
          .outer_batches = product.output.outer_batches,
          .inner_batches = product.output.inner_batches,
          .steps = 1};
}

double tile_count(const Product& product) {
  const Schedule::Shape tiles = tiles_of(product);
  return static_cast<double>(tiles.tile_rows * tiles.tile_columns) * static_cast<double>(product.output.batches());
}

LaunchShape launch_shape(const Product& product) {
  return {.blocks = ceil_div(static_cast<int64_t>(tile_count(product)), Config::warps),
          .threads = Config::warps * warp_size};
}

// A warp waits for each step's loads, and the warps of an SM share its way from the caches and its tensor cores.
double estimated_us(const Config& config, const Product& product, const LeanStage& output, const kreg_device& device) {
  const int64_t line_bytes = bytes_of(config.type, product.depth);
  const auto steps = static_cast<double>(ceil_div(line_bytes, Config::step_bytes));
  const int64_t rows = std::min<int64_t>(product.a.rows, Config::side);
  const int64_t lines = rows + std::min<int64_t>(product.b.rows, Config::side);
  const double products = 1.0 * Config::side * Config::side * static_cast<double>(product.depth);
  const double finishing = static_cast<double>(rows) * (cost.stored_row + Config::side * output.activation_cycles());
  const double tile = cost.tile + finishing + static_cast<double>(lines * line_bytes) * cost.loaded_byte +
                      products / peak_rate(config.type, true, device.arch);
  const int64_t on_sm = ceil_div(launch_shape(product).blocks, device.processors);
  const double cycles = overlapped(static_cast<double>(on_sm * Config::warps) * tile,
                                   static_cast<double>(ceil_div(on_sm, Config::blocks_per_sm)) * steps * cost.latency);
  const double bytes = product.input_bytes() * cost.bus_slowdown + output.bytes() * cost.output_slowdown;
  return cost.launch + overlapped(cycles / device.clock_mhz, bytes / memory_bytes_per_us(device)) + output.us(device);
}

}  // namespace

void offer_unstaged(const kreg_problem& problem, const Product& product, const kreg_device& device, Offers& offers) {
  constexpr int64_t short_side = 4 * Config::side;
  if (std::min(product.a.rows, product.b.rows) > short_side && problem.kernel == nullptr) return;
  if (problem.split_k > 1 || 2 * tile_count(product) > max_blocks) return;
  const kreg_type type = problem.type == KREG_TYPE_BF16 ? KREG_TYPE_F16 : problem.type;
  for (const Row<Config>& row : gemm_unstaged_rows) {
    if (row.config.type != type || !row.kernel->serves(device)) continue;
    if (!is_in_units(problem, product.a, product.depth) || !is_in_units(problem, product.b, product.depth)) return;
    const LeanStage output(problem, product.output, 1);
    offers.add(make_candidate(*row.kernel, device, Variant{}.number(), launch_shape(product), output.workspace(),
                              estimated_us(row.config, product, output, device)));
  }
}

std::unique_ptr<Plan> plan_unstaged(const Row<Config>& row, const kreg_problem& problem, const Product& product,
                                    const kreg_device& device) {
  const Launch launch(*row.kernel, device, launch_shape(product));
  const UnstagedParams planned{.inputs = {strided(product.a, product.depth), strided(product.b, product.depth)},
                               .schedule = Schedule(tiles_of(product)),
                               .epilogue = {}};
  const auto multiply = [=, a = product.a_operand(), b = product.b_operand()](const Run& run,
                                                                              const LeanParams& epilogue) {
    UnstagedParams params = planned;
    params.inputs.a.data = run.operands.*a;
    params.inputs.b.data = run.operands.*b;
    params.epilogue = epilogue;
    launch(params, run.stream);
  };
  return LeanStage(problem, product.output, 1).plan(device, multiply);
}

}  // namespace kreg
