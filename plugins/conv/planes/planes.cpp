#include "conv/planes/planes.hpp"

#include "common/plan/portable_tiling.hpp"
#include "conv/lowering/outputs.hpp"
#include "conv/params/rows.hpp"

namespace kreg {
namespace {

bool is_padded(const ConvShape& geometry) {
  return std::ranges::any_of(std::array{0, 1, 2},
                             [&](int axis) { return Sweep::forwards(geometry, axis).meets_padding(); });
}

bool reads_planes(const ConvProblem& problem) {
  if (problem.pass != KREG_PASS_WGRAD || problem.layout != KREG_LAYOUT_NCHW || problem.out_layout != KREG_LAYOUT_NCHW)
    return false;
  const ConvShape geometry(problem);
  // The kernel counts elements in 32 bits, those in the padding too.
  const int64_t farthest =
      std::max({geometry.reach(0), geometry.reach(1), geometry.reach(2), std::ranges::max(geometry.pad)});
  const int64_t elements = problem.n * std::max(problem.c * problem.x_plane, problem.k * problem.y_plane);
  return elements + PlanesParams::max_reach * geometry.size[0] * geometry.size[1] <= INT32_MAX / 2 &&
         (farthest <= PlanesParams::max_reach || !is_padded(geometry));
}

Planes planes_of(const Stored& tensor, int64_t groups) {
  return {nullptr, static_cast<int>(tensor.image_stride()), static_cast<int>(tensor.image_stride() / groups),
          Divisor(tensor.plane)};
}

// One kernel on one problem.
class PlanesProduct {
 public:
  PlanesProduct(const PortableConfig& config, const ConvProblem& problem, const kreg_device& device)
      : problem_(problem),
        geometry_(problem),
        output_(packed_output(geometry_.group_k, geometry_.group_c * geometry_.taps(), problem.groups)),
        tiling_(config, problem, output_, device, load(config)) {}

  [[nodiscard]] const PortableTiling& tiling() const { return tiling_; }

  [[nodiscard]] PlanesParams params() const {
    PlanesParams params{};
    params.x = planes_of(geometry_.x(problem_.type, problem_.layout), problem_.groups);
    params.dy = planes_of(geometry_.y(problem_.type, problem_.layout), problem_.groups);
    for (int axis = 0; axis < spatial_axes; ++axis) {
      const auto of = [axis](const Extents& extents) { return static_cast<int>(extents.at(axis)); };
      params.axes[axis] = {of(geometry_.size), of(geometry_.stride), of(geometry_.pad), of(geometry_.dilation)};
      params.windows.sizes[axis] = Divisor(of(geometry_.out));
      params.taps.sizes[axis] = Divisor(of(geometry_.filter));
    }
    params.window_count = static_cast<int>(problem_.n * problem_.y_plane);
    params.rows = static_cast<int>(output_.rows);
    params.columns = static_cast<int>(output_.columns);
    params.flipped = geometry_.flipped;
    params.padded = is_padded(geometry_);
    return params;
  }

 private:
  [[nodiscard]] Tiling::Load load(const PortableConfig& config) const {
    const int64_t elements = problem_.n * (problem_.c * problem_.x_plane + problem_.k * problem_.y_plane);
    return {.steps = ceil_div(problem_.n * problem_.y_plane, config.tile.k),
            .operand_bytes = static_cast<double>(bytes_of(problem_.type, elements))};
  }

  const ConvProblem& problem_;
  ConvShape geometry_;
  OutputShape output_;
  PortableTiling tiling_;
};

}  // namespace

void offer_planes(const ConvProblem& problem, const kreg_device& device, Offers& offers) {
  if (!reads_planes(problem)) return;
  for (const Row<PortableConfig>& row : wgrad_planes_rows) {
    if (row.config.a_type != problem.type || !row.kernel->serves(device)) continue;
    offers.set_weights(0, 0);
    PlanesProduct(row.config, problem, device).tiling().offer(*row.kernel, {}, offers);
  }
}

std::unique_ptr<Plan> plan_planes(const ConvProblem& problem, const kreg_device& device,
                                  const kreg_candidate& candidate) {
  const Row<PortableConfig>* row = find_row(wgrad_planes_rows, candidate);
  if (row == nullptr) return nullptr;
  const PlanesProduct product(row->config, problem, device);
  const PortableTiling& tiling = product.tiling();
  const Variant variant = Variant::of(candidate.variant);
  const auto multiply = [launch = Launch(*row->kernel, device, tiling.launch_shape(variant)),
                         planned = product.params(),
                         schedule = tiling.schedule(variant)](const Run& run, const EpilogueParams& epilogue) {
    PortableParams<PlanesParams> params{planned, epilogue, schedule};
    params.loader.x.data = static_cast<const float*>(run.operands.a);
    params.loader.dy.data = static_cast<const float*>(run.operands.b);
    launch(params, run.stream);
  };
  return Steps::for_plan().end_with(tiling.output_stage(variant, {}).around(multiply));
}

}  // namespace kreg
