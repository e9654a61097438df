#include "gemm_quantized/output.hpp"

namespace kreg {
namespace {

bool is_float(kreg_type type) { return type == KREG_TYPE_F16 || type == KREG_TYPE_BF16 || type == KREG_TYPE_F32; }

StridedMatrices matrices_at(const void* data, bool by_rows, int64_t ld, int64_t batch_stride) {
  return {const_cast<void*>(data), batch_stride, by_rows ? ld : 1, by_rows ? 1 : ld};
}

bool is_paired(const QuantizedOutput& output) {
  const StridedMatrices& out = output.out;
  const bool neighbours = output.gate == KREG_GATE_NONE     ? output.columns % 2 == 0
                          : output.gate == KREG_GATE_HALVES ? output.columns / 2 % strip_columns == 0
                                                            : false;
  return neighbours && out.column_stride == 1 && (out.row_stride | out.batch_stride | output.slice_stride) % 2 == 0 &&
         reinterpret_cast<uintptr_t>(out.data) % bytes_of(output.type, 2) == 0;
}

OutputPath path_of(const QuantizedOutput& output, kreg_type own_type) {
  if (output.type != own_type || output.alpha == 0 || output.beta != 0 || output.out_scale != 1 ||
      output.row_scale != nullptr || output.on_device.exist() || !(output.paired || output.gate == KREG_GATE_PAIRS)) {
    return OutputPath::general;
  }
  if (output.gate != KREG_GATE_NONE)
    return output.activation == KREG_ACTIVATION_GELU ? OutputPath::general : OutputPath::gated;
  return output.activation == KREG_ACTIVATION_NONE ? OutputPath::plain : OutputPath::general;
}

}  // namespace

bool kernel_finishes(const kreg_problem& problem) {
  return is_float(problem.out_type) && (problem.beta == 0 || problem.c_type == problem.out_type) &&
         (problem.bias == KREG_TYPE_NONE || is_float(problem.bias)) && problem.mask == 0 &&
         problem.derivative == KREG_ACTIVATION_NONE && problem.pre_activation == 0 && problem.column_sums == 0;
}

bool helper_can_finish(const kreg_problem& problem) {
  return problem.gate == KREG_GATE_NONE && problem.ragged == KREG_RAGGED_NONE;
}

QuantizedOutput finished_output(const kreg_problem& problem, const kreg_operands& operands) {
  const kreg_scalars& scalars = *operands.scalars;
  const bool by_rows = problem.out_layout == KREG_LAYOUT_ROW;
  QuantizedOutput output{.out = matrices_at(operands.out, by_rows, problem.ldo, problem.out_batch_stride),
                         .c = matrices_at(operands.c, by_rows, problem.ldc, problem.c_batch_stride),
                         .type = problem.out_type,
                         .columns = static_cast<int>(problem.n),
                         .alpha = static_cast<float>(scalars.alpha),
                         .beta = static_cast<float>(scalars.beta),
                         .bias_scale = static_cast<float>(scalars.bias_scale),
                         .out_scale = static_cast<float>(scalars.out_scale),
                         .slope = static_cast<float>(problem.slope),
                         .row_scale = problem.row_scale != 0 ? operands.row_scale : nullptr,
                         .col_scale = problem.col_scale != 0 ? operands.col_scale : nullptr,
                         .bias = problem.bias != KREG_TYPE_NONE ? operands.bias : nullptr,
                         .bias_type = problem.bias,
                         .vector_stride = problem.ragged == KREG_RAGGED_NONE ? 0 : static_cast<int>(problem.n),
                         .activation = problem.activation,
                         .gate = problem.gate,
                         .residual_last = problem.residual_last != 0,
                         .on_device = problem.device_scalars != 0 ? device_scalars(operands) : DeviceScalars{}};
  output.paired = is_paired(output);
  output.path = path_of(output, problem.type);
  return output;
}

QuantizedOutput partial_output(const kreg_problem& problem, const OutputShape& shape, const Partials& partials) {
  QuantizedOutput output;
  output.out = matrices_at(partials.data, !shape.transposed, partials.row_stride, partials.batch_stride);
  output.slice_stride = partials.slice_stride;
  output.columns = static_cast<int>(problem.n);
  output.paired = is_paired(output);
  return output;
}

}  // namespace kreg
