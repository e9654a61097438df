#include "common/plan/gemm/indirect.hpp"

#include <algorithm>

#include "common/device/pipeline/indirect.hpp"
#include "common/plan/gemm/portable.hpp"
#include "common/plan/portable_tiling.hpp"

namespace kreg {
namespace {

// The other kernels' epilogue reads only real factors.
bool has_wide_factors(const kreg_problem& problem) {
  return problem.device_scalars != 0 && (is_complex(problem.type) || problem.out_type == KREG_TYPE_S32);
}

// As the pipeline sees it. A block turns to narrow stores by itself if its output is not aligned, but only the general
// path reads a C that may not be.
kreg_problem unsplit(kreg_problem problem) {
  problem.split_k = 1;
  if (problem.pointer_arrays != 0) problem.align = problem.beta != 0 || problem.beta_imag != 0 ? 1 : 16;
  return problem;
}

// Nothing is repacked.
bool takes(const PortableConfig& config, const Product& product) {
  const auto loads = [&](const Matrix& matrix) {
    const kreg_type own = config.a_type;
    if (!config.gathered()) return matrix.type == own && matrix.view.column_stride == 1;
    if (kreg_type_bits(own) == 8) return matrix.type == KREG_TYPE_S8 || matrix.type == KREG_TYPE_U8;
    return matrix.type == own || (own == KREG_TYPE_F32 && matrix.type == KREG_TYPE_TF32);
  };
  return product.a.plain() && product.b.plain() && loads(product.a) && loads(product.b);
}

bool has_whole_units(const Matrix& matrix, int64_t depth) {
  return bytes_of(matrix.type, depth | matrix.view.row_strides[0] | matrix.view.inner_stride) % 16 == 0;
}

Tiling::Load load_of(const PortableConfig& config, const Product& product) {
  const int64_t rows = (product.a.rows + product.b.rows) * product.output.batches();
  return {.steps = std::max<int64_t>(ceil_div(product.depth, config.a().depth), 1),
          .operand_bytes = static_cast<double>(rows) * static_cast<double>(bytes_of(product.a.type, product.depth))};
}

// Takes the factors on the device out of the epilogue's hands.
void take_factors(const kreg_operands& operands, IndirectParams& params) {
  EpilogueParams& epilogue = params.product.epilogue;
  params.alpha = operands.device_alpha;
  params.beta = operands.c != nullptr ? operands.device_beta : nullptr;
  epilogue.on_device = {};
  epilogue.split.bare = epilogue.split.joins = false;
}

}  // namespace

bool is_indirect(const kreg_problem& problem) { return problem.pointer_arrays != 0 || has_wide_factors(problem); }

void offer_indirect(const kreg_problem& problem, const kreg_device& device, Offers& offers) {
  if (problem.split_k > 1 || needs_correction(problem)) {
    return offers.decline("arrays of pointers, and complex or s32 scalars on the device, take no split or zero point");
  }
  offers.decline(problem.pointer_arrays != 0 ? "no kernel takes pointer_arrays with these types and layouts"
                                             : "no kernel takes device_scalars with these types and layouts");
  const kreg_problem whole = unsplit(problem);
  const Product product(whole);
  for (const Row<PortableConfig>& row : indirect_rows) {
    if (!takes(row.config, product) || !row.kernel->serves(device)) continue;
    PortableTiling(row.config, whole, product.output, device, load_of(row.config, product))
        .offer(*row.kernel, Steps{}, offers);
  }
}

std::unique_ptr<Plan> plan_indirect(const kreg_problem& problem, const kreg_device& device,
                                    const kreg_candidate& candidate) {
  const Row<PortableConfig>& row = *find_row(indirect_rows, candidate);
  const kreg_problem whole = unsplit(problem);
  const Product product(whole);
  const PortableTiling tiling(row.config, whole, product.output, device, load_of(row.config, product));
  const IndirectParams planned{
      .product = {{strided(product.a, product.depth), strided(product.b, product.depth)}, {}, tiling.schedule({})},
      .pointer_arrays = problem.pointer_arrays != 0,
      .whole_units = has_whole_units(product.a, product.depth) && has_whole_units(product.b, product.depth)};
  const Launch launch(*row.kernel, device, tiling.launch_shape({}));
  const auto multiply = [=, a = product.a_operand(), b = product.b_operand(), wide = has_wide_factors(problem)](
                            const Run& run, const EpilogueParams& epilogue) {
    IndirectParams params = planned;
    params.product.loader.a.data = run.operands.*a;
    params.product.loader.b.data = run.operands.*b;
    params.product.epilogue = epilogue;
    if (wide) take_factors(run.operands, params);
    launch(params, run.stream);
  };
  Steps steps = Steps::for_plan();
  return steps.end_with(tiling.output_stage({}, steps.workspace).around(multiply));
}

}  // namespace kreg
