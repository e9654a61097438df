#include "dwconv/general/design.hpp"
#include "dwconv/host/choice.hpp"
#include "dwconv/host/kinds.hpp"

namespace kreg::dwconv {
namespace {

Design<GeneralWgradParams> routed(const GeneralDesign<GeneralWgradParams>& design, const DepthwiseShape& geometry,
                                  int slices) {
  Design<GeneralWgradParams> whole{{geometry, geometry.problem.layout, slices}, design.params, design.shape, design.us};
  whole.params.tap_strides = whole.route.tap_strides();
  return whole;
}

// One slice, and as many as make whole waves of blocks or fit a small workspace.
void consider_slices(Shortlist& shortlist, const DepthwiseShape& geometry, GeneralVariant variant,
                     const kreg_device& device) {
  const GeneralDesign<GeneralWgradParams> whole = design_general_wgrad(geometry, variant, device);
  shortlist.consider(variant.number(), whole.shape, {}, whole.us);
  const int64_t most = ceil_div(whole.params.items, whole.params.slots.value());
  const int64_t slice_bytes = bytes_of(KREG_TYPE_F32, round_up(int64_t{geometry.taps}, 8) * geometry.y.channels);
  const auto in_waves = [&](int waves) {
    return std::min(most, int64_t{waves} * device.processors / whole.shape.blocks);
  };
  for (const int64_t slices :
       {std::min(in_waves(1), small_workspace / slice_bytes), in_waves(1), in_waves(2), in_waves(4)}) {
    if (slices <= variant.slices) continue;
    // No slice is left empty.
    const auto used = static_cast<int>(ceil_div(whole.params.items, ceil_div(whole.params.items, slices)));
    if (used <= variant.slices) continue;
    variant.slices = used;
    shortlist.consider(variant.number(), routed(design_general_wgrad(geometry, variant, device), geometry, used));
  }
}

void consider_walks(Shortlist& shortlist, const DepthwiseShape& geometry, int halvings, const kreg_device& device) {
  for (int walk = 0; walk < KREG_MAX_AXES; ++walk) {
    const bool innermost = walk == geometry.innermost_axis();
    if (!innermost && geometry.target().size.at(walk) == 1) continue;
    for (const bool spread : {false, true}) {
      if (spread && !innermost) continue;
      const GeneralVariant variant{.walk = walk, .spread = spread, .halvings = halvings};
      if (geometry.is_wgrad()) {
        consider_slices(shortlist, geometry, variant, device);
      } else {
        const GeneralDesign<GeneralDataParams> design = design_general_data(geometry, variant, device);
        shortlist.consider(variant.number(), design.shape, {}, design.us);
      }
    }
  }
}

// A single launch, with no workspace. It runs the general epilogue itself, where other kernels need the finish helper.
template <class Params>
std::unique_ptr<Plan> plan_alone(const GeneralDesign<Params>& design, const DepthwiseShape& geometry,
                                 const Kernel& kernel, const kreg_device& device) {
  const bool general = !fuses(geometry.problem, geometry.problem.out_layout);
  return Steps::for_plan().end_with([general, launch = Launch(kernel, device, design.shape), planned = design.params,
                                     problem = geometry.problem,
                                     output = output_shape(geometry, OutputRows::pixels)](const Run& run) {
    Params params = planned;
    params.bound.a = run.operands.a;
    params.bound.b = run.operands.b;
    if (general) {
      params.epilogue = bind_output(problem, output, {}, StoreMode::general, run.operands, {});
    } else {
      params.bound.out = fused_output(problem, run.operands);
    }
    if constexpr (std::is_same_v<Params, GeneralDataParams>) {
      params.source.zero = run.operands.scalars->a_zero;
      params.filter_zero = run.operands.scalars->b_zero;
    }
    launch(params, run.stream);
  });
}

}  // namespace

void offer_general(const DepthwiseShape& geometry, const kreg_device& device, Offers& offers) {
  constexpr int many_taps = 64;  // the filters of a full set of lanes begin to crowd shared memory
  if (geometry.is_wgrad() && geometry.taps > INT32_MAX / 4) return;
  const kreg_type type = is_integer(geometry.problem.type) ? KREG_TYPE_S8 : geometry.problem.type;
  const bool crowded = !geometry.is_wgrad() && geometry.taps > many_taps;
  const int max_halvings = !has_channels_last(geometry) ? 0 : crowded ? GeneralVariant::max_halvings : 1;
  for (const Row<GeneralConfig>& row : geometry.is_wgrad() ? general_wgrad_rows : general_data_rows) {
    if (row.config.type != type || !row.kernel->serves(device)) continue;
    Shortlist shortlist(*row.kernel, device);
    for (int halvings = 0; halvings <= max_halvings; ++halvings) consider_walks(shortlist, geometry, halvings, device);
    shortlist.offer(offers);
  }
}

std::unique_ptr<Plan> plan_general(const DepthwiseShape& geometry, const kreg_device& device,
                                   const kreg_candidate& candidate) {
  const GeneralVariant variant = GeneralVariant::of(candidate.variant);
  if (const Row<GeneralConfig>* row = find_row(general_data_rows, candidate)) {
    return plan_alone(design_general_data(geometry, variant, device), geometry, *row->kernel, device);
  }
  const Row<GeneralConfig>* row = find_row(general_wgrad_rows, candidate);
  if (row == nullptr) return nullptr;
  const GeneralDesign<GeneralWgradParams> design = design_general_wgrad(geometry, variant, device);
  return variant.slices == 1 ? plan_alone(design, geometry, *row->kernel, device)
                             : make_plan(routed(design, geometry, variant.slices), *row->kernel, device);
}

std::string describe_general(const kreg_candidate& candidate) {
  if (find_row(general_data_rows, candidate) == nullptr && find_row(general_wgrad_rows, candidate) == nullptr)
    return {};
  const GeneralVariant variant = GeneralVariant::of(candidate.variant);
  return words_of({{variant.slices > 1, "%d slices", variant.slices},
                   {true, variant.spread ? "spread along %c" : "along %c", "whd"[variant.walk]},
                   {variant.halvings > 0, "1/%d of the lanes", 1 << variant.halvings}});
}

}  // namespace kreg::dwconv
