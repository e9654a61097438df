#include "common/plan/gemm/portable.hpp"

#include <optional>

#include "common/plan/gemm/inputs.hpp"
#include "common/plan/portable_tiling.hpp"

namespace kreg {
namespace {

// Whether a kernel made for `own` multiplies an input of type `given`, once that is repacked where it must be.
bool takes(const PortableConfig& config, kreg_type own, kreg_type given) {
  if (is_complex(own)) return own == given;
  const kreg_type real = widened_type(part_type(given));
  if (config.instruction != Instruction::fma || own == real) return own == real;
  // MatrixReader tells the 8-bit types of one kind apart at run time.
  if (kreg_type_bits(own) == 8) return kreg_type_bits(real) == 8 && is_integer(own) == is_integer(real);
  return own == KREG_TYPE_F32 && real == KREG_TYPE_TF32;
}

bool takes_types(const PortableConfig& config, const Product& product) {
  return takes(config, config.a_type, product.a.type) && takes(config, config.b_type, product.b.type) &&
         (!is_complex(config.a().type) || (product.a.plain() && product.b.plain()));
}

InputRules input_rules(const PortableConfig& config) {
  const StagedOperand operand = config.a();
  const bool complex = is_complex(config.a_type);
  if (config.instruction == Instruction::fma) {
    return {.alignment = 0, .complex = complex ? ComplexInputs::as_stored : ComplexInputs::real_product};
  }
  const Contiguous side = operand.bits() == 16 || operand.bits() == 64 ? Contiguous::either : Contiguous::depth;
  return {.alignment = operand.unit_bytes,
          .a = side,
          .b = side,
          .whole_lines = true,
          .complex = complex ? ComplexInputs::pairs : ComplexInputs::real_product};
}

bool takes_layouts(const PortableConfig& config, const InputRoutes& inputs) {
  return config.gathered() || (config.a_k_major == inputs.a.k_major && config.b_k_major == inputs.b.k_major);
}

Tiling::Load load_of(const PortableConfig& config, const InputRoutes& inputs) {
  return {.steps = ceil_div(inputs.depth, config.a().depth), .operand_bytes = inputs.bytes()};
}

}  // namespace

StridedMatrix strided(const Matrix& matrix, int64_t depth) {
  const auto bytes = [&](int64_t stride) { return bytes_of(part_type(matrix.type), stride); };
  const View& view = matrix.view;
  return {.outer_stride = bytes(view.outer_stride),
          .inner_stride = bytes(view.inner_stride),
          .row_stride = bytes(view.row_strides[0]),
          .depth_stride = bytes(view.column_stride),
          .imaginary_offset = bytes(matrix.imaginary_offset),
          .rows = static_cast<int>(matrix.rows),
          .depth = static_cast<int>(depth),
          .type = matrix.type,
          .conjugate = is_complex(matrix.type) && matrix.conjugate};
}

void offer_portable(Rows<PortableConfig> rows, const kreg_problem& problem, const Product& product,
                    const kreg_device& device, Offers& offers) {
  std::optional<InputRules> routed_for;
  std::optional<InputRoutes> inputs;
  Steps steps;
  for (const Row<PortableConfig>& row : rows) {
    if (!takes_types(row.config, product) || !row.kernel->serves(device)) continue;
    if (row.config.half_sums && problem.acc_type != KREG_TYPE_F16) continue;
    if (const InputRules rules = input_rules(row.config); rules != routed_for) {
      routed_for = rules;
      steps = {};
      inputs.emplace(problem, product, rules, device, steps);
    }
    if (inputs->objection != nullptr) {
      offers.decline(inputs->objection);
    } else if (takes_layouts(row.config, *inputs)) {
      PortableTiling(row.config, problem, product.output, device, load_of(row.config, *inputs))
          .offer(*row.kernel, steps, offers);
    }
  }
}

std::unique_ptr<Plan> plan_portable(const Row<PortableConfig>& row, const kreg_problem& problem, const Product& product,
                                    const kreg_device& device, int64_t variant) {
  Steps steps = Steps::for_plan();
  const InputRoutes inputs(problem, product, input_rules(row.config), device, steps);
  const PortableTiling tiling(row.config, problem, product.output, device, load_of(row.config, inputs));
  const Variant chosen = Variant::of(variant);
  const MatrixPair matrices{strided(inputs.a.matrix, inputs.depth), strided(inputs.b.matrix, inputs.depth)};
  const Schedule schedule = tiling.schedule(chosen);
  const Launch launch(*row.kernel, device, tiling.launch_shape(chosen));
  const auto multiply = [=, a = product.a_operand(), b = product.b_operand()](const Run& run,
                                                                              const EpilogueParams& epilogue) {
    PortableParams<MatrixPair> params{matrices, epilogue, schedule};
    params.loader.a.data = run.operands.*a;
    params.loader.b.data = run.operands.*b;
    launch(params, run.stream);
  };
  return steps.end_with(tiling.output_stage(chosen, steps.workspace).around(multiply));
}

}  // namespace kreg
