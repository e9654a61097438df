#include "gemm_tensorop/narrow.hpp"

#include <algorithm>

#include "common/plan/candidate.hpp"
#include "common/plan/cost.hpp"
#include "common/plan/gemm/lean_output.hpp"
#include "common/plan/narrow_tiling.hpp"

namespace kreg {
namespace {

using Config = NarrowConfig;
thread_local const auto& cost = costs.narrow;

NarrowShape shape_of(const Matrix& matrix, int64_t depth) {
  const View& view = matrix.view;
  return {{matrix.rows, view.row_strides[0]}, {depth, view.column_stride}, view.inner_stride, view.outer_stride};
}

// The kernel counts the bytes within a tile, and up to a step past it, in 32 bits.
bool is_countable(const Matrix& matrix, int64_t depth) {
  const int64_t longest = INT32_MAX / sizeof(float) / 2;
  return matrix.plain() && matrix.view.row_strides[0] <= longest / Config::side &&
         matrix.view.column_stride <= longest / (depth + Config::side);
}

// Whether a matrix's rows, which one tile spans, may be stored as one run of quads.
bool may_be_flat(const OutputShape& output) {
  const int64_t elements = output.rows * output.columns;
  return output.columns <= Config::side && elements % quad_columns == 0 && elements <= INT32_MAX;
}

bool is_flat(const LeanParams& epilogue, int columns) {
  return may_take_quads(epilogue, [&](const LeanTensor& tensor) {
    return tensor.row_stride == columns && (tensor.inner_stride | tensor.outer_stride) % quad_columns == 0;
  });
}

NarrowTiling tiling_of(const Config& config, const kreg_problem& problem, const Product& product,
                       const Variant& variant) {
  return {config, narrow_matrix(config, shape_of(product.a, product.depth), problem.align),
          narrow_matrix(config, shape_of(product.b, product.depth), problem.align), product.output.batches(), variant};
}

LaunchShape launch_shape(const NarrowTiling& tiling) {
  return {tiling.blocks(), Config::threads, Config::warps * NarrowGemmParams::staged_bytes};
}

double estimated_us(const NarrowTiling& tiling, const Product& product, const LeanStage& output,
                    const kreg_device& device) {
  const auto rows = static_cast<double>(std::min<int64_t>(product.a.rows, Config::side));
  const double per_row = (output.wide() || may_be_flat(product.output) ? cost.wide_row : cost.stored_row) +
                         (output.reads_c() ? cost.residual_row : 0) + Config::side * output.activation_cycles();
  const NarrowTiling::Ending ending{cost.staging + rows * per_row, cost.staged_join, cost.staged_join_latency};
  return tiling.estimated_us(ending, product.input_bytes() + cost.output_traffic * output.bytes(), device) +
         output.us(device);
}

}  // namespace

void offer_narrow(const kreg_problem& problem, const Product& product, const kreg_device& device, Offers& offers) {
  constexpr int64_t short_side = 2 * Config::side;
  const bool is_narrow = std::min({product.a.rows, product.b.rows, product.depth}) <= short_side;
  if ((!is_narrow && problem.kernel == nullptr) || product.depth > Config::most_depth || problem.split_k > 1) return;
  if (!is_countable(product.a, product.depth) || !is_countable(product.b, product.depth)) return;
  const bool may_split = problem.split_k == KREG_AUTO && problem.split_mode == KREG_SPLIT_MODE_PARALLEL;
  for (const Row<Config>& row : gemm_narrow_rows) {
    if (row.config.type != problem.type || !row.kernel->serves(device)) continue;
    const LeanStage output(problem, product.output, 1);
    for (const Variant& variant : narrow_variants) {
      const NarrowTiling tiling = tiling_of(row.config, problem, product, variant);
      if (!tiling.fits(device) || (variant.slices > 1 && !may_split)) continue;
      offers.add(make_candidate(*row.kernel, device, variant.number(), launch_shape(tiling), output.workspace(),
                                estimated_us(tiling, product, output, device)));
    }
  }
}

std::unique_ptr<Plan> plan_narrow(const Row<Config>& row, const kreg_problem& problem, const Product& product,
                                  const kreg_device& device, int64_t variant) {
  const NarrowTiling tiling = tiling_of(row.config, problem, product, Variant::of(variant));
  const Launch launch(*row.kernel, device, launch_shape(tiling));
  const NarrowGemmParams planned{.inputs = tiling.inputs(),
                                 .tile_columns = Divisor(ceil_div(product.b.rows, Config::side)),
                                 .tile_rows = Divisor(ceil_div(product.a.rows, Config::side)),
                                 .inner_batches = Divisor(product.output.inner_batches),
                                 .flat = may_be_flat(product.output),
                                 .epilogue = {}};
  const auto multiply = [=, a = product.a_operand(), b = product.b_operand()](const Run& run,
                                                                              const LeanParams& epilogue) {
    NarrowGemmParams params = planned;
    params.inputs.a.data = run.operands.*a;
    params.inputs.b.data = run.operands.*b;
    params.flat = planned.flat && is_flat(epilogue, params.inputs.b.lines);
    params.epilogue = params.flat ? as_quads(epilogue) : epilogue;
    launch(params, run.stream);
  };
  return LeanStage(problem, product.output, 1).plan(device, multiply);
}

}  // namespace kreg
