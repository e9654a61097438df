#include "common/plan/gemm/lean_output.hpp"

#include <algorithm>
#include <bit>

#include "common/device/helpers/lean_finish.hpp"
#include "common/plan/cost.hpp"
#include "common/plan/gemm/product.hpp"

namespace kreg {
namespace {

bool is_lean(const kreg_problem& p) {
  const kreg_type sums = accumulator_type(p.type);
  const kreg_type out = part_type(p.out_type);
  const bool one_type = (out == sums || out == KREG_TYPE_F16 || out == KREG_TYPE_BF16) &&
                        (p.beta == 0 || p.c_type == p.out_type) && (p.bias == KREG_TYPE_NONE || p.bias == out);
  const bool has_rare_parts = p.row_scale || p.col_scale || p.mask || p.derivative != KREG_ACTIVATION_NONE ||
                              p.pre_activation || p.residual_last || p.column_sums || p.device_scalars ||
                              p.out_scale != 1 || p.alpha_imag != 0 || p.beta_imag != 0;
  return one_type && !has_rare_parts && (sums == KREG_TYPE_F32 || p.activation <= KREG_ACTIVATION_RELU);
}

bool is_interleaved(const View& view) { return view.block_shift != View::unblocked; }

LeanTensor tensor_of(const View& view, bool wide) {
  return {nullptr, view.outer_stride, view.inner_stride, view.row_strides[0], view.column_stride, wide};
}

const Kernel& lean_finish_kernel(kreg_type sum_type) {
  for (const Row<LeanFinishConfig>& row : lean_finish_rows) {
    if (row.config.sum_type == sum_type) return *row.kernel;
  }
  throw PluginError(KREG_INTERNAL, "no helper adds slices of this type");
}

LeanParams bound(LeanParams params, const kreg_operands& operands) {
  params.out.data = operands.out;
  params.c.data = const_cast<void*>(operands.c);
  params.bias.data = const_cast<void*>(operands.bias);
  if (operands.bias == nullptr) params.bias = {};
  params.alpha = number(operands.scalars->alpha);
  params.beta = number(operands.scalars->beta);
  params.bias_scale = number(operands.scalars->bias_scale);
  return params;
}

}  // namespace

LeanParams as_quads(LeanParams params) {
  params.out.row_stride = params.c.row_stride = quad_columns;
  params.out.wide = params.c.wide = true;
  params.plain = params.c.data == nullptr && params.activation == KREG_ACTIVATION_NONE;
  return params;
}

LeanStage::LeanStage(const kreg_problem& problem, const OutputShape& shape, int slices)
    : problem_(problem),
      shape_(shape),
      variant_{
          .slices = slices,
          .apart = !is_lean(problem) || is_interleaved(shape.out) || (problem.beta != 0 && is_interleaved(shape.c))},
      slices_(problem, shape, variant_, 0, layout_) {}

bool LeanStage::adds_slices() const {
  return variant_.slices > 1 && !variant_.apart && quads() <= max_blocks - LeanFinishConfig::threads;
}

int64_t LeanStage::quads() const { return ceil_div(shape_.columns, quad_columns) * shape_.rows * shape_.batches(); }

double LeanStage::us(const kreg_device& device) const {
  if (!adds_slices()) return output_stage_us(problem_, shape_, variant_, device);
  return costs.direct.slices_launch +
         costs.direct.slices_slowdown * bytes() / memory_bytes_per_us(device) * (variant_.slices + 1);
}

bool LeanStage::reads_c() const { return !finishes_apart() && problem_.beta != 0; }

double LeanStage::activation_cycles() const {
  return finishes_apart() || problem_.activation <= KREG_ACTIVATION_RELU ? 0 : costs.direct.curved_sum;
}

double LeanStage::bytes() const {
  const kreg_type type = finishes_apart() ? accumulator_type(problem_.type) : part_type(problem_.out_type);
  return static_cast<double>(bytes_of(type, shape_.rows * shape_.columns * shape_.batches())) * (reads_c() ? 2 : 1);
}

bool LeanStage::wide() const { return finishes_apart() || is_wide(shape_.out); }

bool LeanStage::is_wide(const View& view) const {
  constexpr int widest_access = 16;
  const int64_t access_bytes = std::min<int64_t>(bytes_of(part_type(problem_.out_type), quad_columns), widest_access);
  return view.vectorizable(quad_columns) && shape_.columns % quad_columns == 0 && problem_.align >= access_bytes;
}

LeanParams LeanStage::into_output() const {
  LeanParams params;
  params.out = tensor_of(shape_.out, is_wide(shape_.out));
  params.c = tensor_of(shape_.c, params.out.wide && is_wide(shape_.c));
  if (problem_.bias != KREG_TYPE_NONE)
    params.bias = tensor_of(shape_.transposed ? shape_.row_vector : shape_.column_vector, false);
  params.type = part_type(problem_.out_type);
  params.activation = problem_.activation;
  params.slope = number(problem_.slope);
  params.plain = params.out.wide && problem_.beta == 0 && params.bias.row_stride == 0 &&
                 problem_.activation == KREG_ACTIVATION_NONE;
  return params;
}

// The rows of partial sums are padded to whole quads.
LeanParams LeanStage::into_workspace() const {
  LeanParams params;
  params.out = tensor_of(view_of(slices_.partials, shape_), true);
  params.slice_stride = slices_.partials.slice_stride;
  params.type = accumulator_type(problem_.type);
  params.alpha = number(1);
  params.plain = true;
  return params;
}

Step LeanStage::adding_step(const kreg_device& device) const {
  // As many members as fetch the slices in one round, if that does not overfill the device.
  const int64_t filling = int64_t{device.processors} * device.threads_per_processor / quads();
  const int64_t useful = ceil_div(variant_.slices, LeanFinishConfig::loads_in_flight);
  const uint64_t teams =
      LeanFinishConfig::threads /
      std::bit_ceil<uint64_t>(std::min<int64_t>({useful, filling / 2, LeanFinishConfig::most_members}));
  const LeanFinishParams planned{.partials = slices_.partials,
                                 .slices = variant_.slices,
                                 .quads = static_cast<int>(quads()),
                                 .columns = static_cast<int>(shape_.columns),
                                 .quads_per_row = Divisor(ceil_div(shape_.columns, quad_columns)),
                                 .rows = Divisor(shape_.rows),
                                 .inner_batches = Divisor(shape_.inner_batches),
                                 .teams_shift = std::countr_zero(teams),
                                 .epilogue = into_output()};
  const Launch launch(lean_finish_kernel(accumulator_type(problem_.type)), device,
                      {.blocks = ceil_div(quads(), static_cast<int64_t>(teams)), .threads = LeanFinishConfig::threads});
  return [=, offset = slices_.partials_offset](const Run& run) {
    LeanFinishParams params = planned;
    params.partials.data = run.workspace + offset;
    params.epilogue = bound(planned.epilogue, run.operands);
    launch(params, run.stream);
  };
}

std::unique_ptr<Plan> LeanStage::plan(const kreg_device& device, const Multiply& multiply) const {
  Steps steps = Steps::for_plan();
  if (!finishes_apart())
    return steps.end_with(
        [=, planned = into_output()](const Run& run) { multiply(run, bound(planned, run.operands)); });

  const auto store_sums = [=, planned = into_workspace(), offset = slices_.partials_offset](const Run& run) {
    LeanParams params = planned;
    params.out.data = run.workspace + offset;
    multiply(run, params);
  };
  if (adds_slices()) {
    steps.add(store_sums);
    return steps.end_with(adding_step(device));
  }
  return steps.end_with(
      OutputStage(problem_, device, shape_, {}, variant_, slices_).around([=](const Run& run, const EpilogueParams&) {
        store_sums(run);
      }));
}

}  // namespace kreg
