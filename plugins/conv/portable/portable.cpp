#include "conv/portable/portable.hpp"

#include "common/plan/portable_tiling.hpp"
#include "conv/params/rows.hpp"
#include "conv/plan/engine.hpp"
#include "conv/portable/units.hpp"

namespace kreg {
namespace {

PortableGatherParams gather_params(const PortableConfig& config, const Lowering& lowering, const Part& part,
                                   const Variant& variant) {
  WindowSteps steps = window_steps(lowering, config.tile.k, variant);
  steps.k_blocks_per_tap = Divisor(config.gathered() ? steps.k_blocks : 1);
  steps.scheduled = load_of(Form::gather, lowering, part, config.tile.k).even;
  return {unit_images(lowering.images, part), unit_filters(lowering.matrices), part.windows, steps,
          lowering.padded_terms(part)};
}

PortableWgradParams wgrad_params(const PortableConfig& config, const Lowering& lowering, const Part& part) {
  const Matrices& gradients = lowering.matrices;
  Windows windows = part.windows;
  if (windows.pixels.divisors == 0) windows.pixels.sizes[0] = Divisor(INT32_MAX);  // for split_in_four()
  return {unit_images(lowering.images, part),
          {.inner_stride = bytes_of(gradients.type, gradients.group_stride),
           .row_stride = bytes_of(gradients.type, 1),
           .depth_stride = bytes_of(gradients.type, gradients.line_stride),
           .rows = static_cast<int>(gradients.extent),
           .depth = static_cast<int>(gradients.depth),
           .type = gradients.type},
          windows,
          lowering.tap_columns(part, wgrad_panel_channels(config)),
          lowering.padded_terms(part)};
}

const void*& matrices_of(PortableGatherParams& params) { return params.filters.data; }
const void*& matrices_of(PortableWgradParams& params) { return params.gradients.data; }

template <class Loader>
PartProduct portable_product(const Loader& loader, const Schedule& schedule, const Launch& launch) {
  return [=](const LoadedInputs& inputs, const EpilogueParams& epilogue, void* stream) {
    PortableParams<Loader> params{loader, epilogue, schedule};
    params.loader.images.data = inputs.images;
    matrices_of(params.loader) = inputs.matrices;
    inputs.bind(params.loader.terms);
    launch(params, stream);
  };
}

template <Form ProductForm>
struct PortableEngine {
  using Config = PortableConfig;
  static constexpr bool gathers = ProductForm == Form::gather;

  // tf32 only permits less precision, so the f32 kernels serve it where tensor cores cannot.
  static bool takes(const Config& config, const ConvProblem& problem) {
    if (config.half_sums && problem.acc_type != KREG_TYPE_F16) return false;
    return takes_types(config.a_type, config.b_type, problem) ||
           (config.a_type == KREG_TYPE_F32 && problem.type == KREG_TYPE_TF32);
  }

  static Abilities abilities(const Config& config, const ConvProblem& /*problem*/) {
    return {.form = ProductForm,
            .k_major = gathers,
            .panel_channels = gathers ? 1 : wgrad_panel_channels(config),
            .merges_phases = true,
            .cuts_units = config.gathered()};
  }

  static const char* objection(const Config& /*config*/, const Lowering& lowering, const Part& part) {
    return offsets_fit(lowering, part) ? nullptr : "each input, with its padding, must be under 16 GiB";
  }

  static PortableTiling tiling(const Config& config, const OutputProblem& problem, const Lowering& lowering,
                               const Part& part, const kreg_device& device) {
    return {config, problem, part.output, device, load_of(ProductForm, lowering, part, config.tile.k)};
  }

  static PartProduct product(const Row<Config>& row, const Lowering& lowering, const Part& part,
                             const PortableTiling& tiling, const Variant& variant, const kreg_device& device) {
    const Launch launch(*row.kernel, device, tiling.launch_shape(variant));
    if constexpr (gathers) {
      return portable_product(gather_params(row.config, lowering, part, variant), tiling.schedule(variant), launch);
    } else {
      return portable_product(wgrad_params(row.config, lowering, part), tiling.schedule(variant), launch);
    }
  }
};

}  // namespace

void offer_portable(const ConvProblem& problem, const kreg_device& device, Offers& offers) {
  offer_rows<PortableEngine<Form::gather>>(gather_portable_rows, problem, device, offers);
  offer_rows<PortableEngine<Form::wgrad>>(wgrad_portable_rows, problem, device, offers);
}

std::unique_ptr<Plan> plan_portable(const ConvProblem& problem, const kreg_device& device,
                                    const kreg_candidate& candidate) {
  if (auto plan = plan_row<PortableEngine<Form::gather>>(gather_portable_rows, problem, device, candidate)) return plan;
  return plan_row<PortableEngine<Form::wgrad>>(wgrad_portable_rows, problem, device, candidate);
}

}  // namespace kreg
