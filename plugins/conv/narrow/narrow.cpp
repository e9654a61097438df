#include "conv/narrow/narrow.hpp"

#include "common/plan/candidate.hpp"
#include "common/plan/cost.hpp"
#include "common/plan/narrow_tiling.hpp"
#include "common/plan/steps.hpp"
#include "conv/lowering/lowering.hpp"
#include "conv/params/rows.hpp"

namespace kreg {
namespace {

using Config = NarrowConfig;
thread_local const auto& cost = costs.narrow;

bool is_narrow(const ConvProblem& problem) {
  constexpr int64_t widest = 160;
  const ConvShape geometry(problem);
  const bool wgrad = problem.pass == KREG_PASS_WGRAD;
  const Stored x = geometry.x(problem.type, problem.layout);
  if (wgrad && !(x.channels_last() && geometry.y(problem.type, problem.layout).channels_last())) return false;
  const int64_t depth = wgrad ? problem.n * x.pixels() : problem.pass == KREG_PASS_FPROP ? problem.c : problem.k;
  // The kernel counts the bytes within an image of planes, and within a tile, in 32 bits.
  const int64_t span =
      std::max(problem.c, problem.k) * (Config::side + std::max<int64_t>(problem.x_plane, Config::most_depth));
  return problem.groups == 1 && std::min(problem.c, problem.k) <= widest && depth <= Config::most_depth &&
         geometry.pointwise() && has_unblocked_layouts(problem) && problem.w_format == 0 &&
         bytes_of(problem.type, span) <= INT32_MAX && LeanOutput::takes_in_own_type(problem);
}

// One problem on one device.
class NarrowLayout {
 public:
  NarrowLayout(const Config& config, const ConvProblem& problem) : config_(config), align_(problem.align) {
    problem.pass == KREG_PASS_WGRAD ? lay_out_wgrad(problem) : lay_out_data(problem);
  }

  [[nodiscard]] NarrowTiling tiling(const Variant& variant) const { return {config_, a_, b_, batches_, variant}; }

  // All but the addresses and the epilogue.
  [[nodiscard]] NarrowParams params(const NarrowTiling& tiling) const {
    return {.inputs = tiling.inputs(),
            .residual = out_,
            .out = nullptr,
            .lean = {},
            .by_planes = by_planes_,
            .filter_tiles = Divisor(ceil_div(int64_t{(by_planes_ ? a_ : b_).lines}, Config::side)),
            .pixel_tiles = Divisor(ceil_div(int64_t{(by_planes_ ? b_ : a_).lines}, Config::side))};
  }

  [[nodiscard]] LaunchShape launch_shape(const NarrowTiling& tiling) const {
    const NarrowStaging staging{config_};
    const int shared_bytes = tiling.inputs().sliced   ? staging.letters_offset(Config::warps)
                             : out_.has_units_along() ? 0
                                                      : Config::warps * staging.tile_bytes();
    return {tiling.blocks(), Config::threads, shared_bytes};
  }

  [[nodiscard]] double estimated_us(const NarrowTiling& tiling, const kreg_device& device) const {
    const double storing = config_.element_bytes() * (out_.has_units_along() ? cost.unit_store : cost.element_store);
    return tiling.estimated_us({storing, cost.join, cost.join_latency}, bytes_, device);
  }

 private:
  void lay_out_data(const ConvProblem& problem) {
    const ConvShape geometry(problem);
    const bool forwards = problem.pass == KREG_PASS_FPROP;
    const Stored in = forwards ? geometry.x(problem.type, problem.layout) : geometry.y(problem.type, problem.layout);
    const Stored out =
        forwards ? geometry.y(problem.type, problem.out_layout) : geometry.x(problem.type, problem.out_layout);
    by_planes_ = !out.channels_last();
    batches_ = in.channels_last() && out.channels_last() ? 1 : problem.n;
    const int64_t pixels = problem.n / batches_ * in.pixels();

    const auto by_pixels = [&](const Stored& tensor) {
      return matrix({{pixels, tensor.block},
                     {tensor.channels, tensor.view().column_stride},
                     batches_ > 1 ? tensor.image_stride() : 0});
    };
    const NarrowMatrix filter =
        matrix({{out.channels, forwards ? problem.c : 1}, {in.channels, forwards ? 1 : problem.c}});
    a_ = by_planes_ ? filter : by_pixels(in);
    b_ = by_planes_ ? by_pixels(in) : filter;
    out_ = by_planes_ ? matrix({{out.channels, pixels}, {pixels, 1}, out.image_stride()}) : by_pixels(out);
    const auto filter_tiles = static_cast<double>(ceil_div(out.channels, Config::side));
    bytes_ = static_cast<double>(problem.n * in.pixels()) * config_.element_bytes() *
             (static_cast<double>(in.channels) * (1 + cost.reread * (filter_tiles - 1)) +
              static_cast<double>(out.channels * (problem.beta == 0 ? 1 : 2)));
  }

  // dy takes the place of the images, and x that of the filter.
  void lay_out_wgrad(const ConvProblem& problem) {
    const int64_t pixels = problem.n * volume(ConvShape(problem).out);
    a_ = matrix({{problem.k, 1}, {pixels, problem.k}});
    b_ = matrix({{problem.c, 1}, {pixels, problem.c}});
    out_ = matrix({{problem.k, problem.c}, {problem.c, 1}});
    const int64_t elements = pixels * (problem.c + problem.k) + problem.c * problem.k * (problem.beta == 0 ? 1 : 2);
    bytes_ = static_cast<double>(elements * config_.element_bytes());
  }

  [[nodiscard]] NarrowMatrix matrix(const NarrowShape& shape) const { return narrow_matrix(config_, shape, align_); }

  const Config& config_;
  int align_;
  NarrowMatrix a_{}, b_{}, out_{};
  bool by_planes_ = false;
  int64_t batches_ = 1;
  double bytes_ = 0;
};

}  // namespace

void offer_narrow(const ConvProblem& problem, const kreg_device& device, Offers& offers) {
  if (!is_narrow(problem)) return;
  for (const Row<Config>& row : narrow_rows) {
    if (row.config.type != problem.type || !row.kernel->serves(device)) continue;
    const NarrowLayout layout(row.config, problem);
    for (const Variant& variant : narrow_variants) {
      const NarrowTiling tiling = layout.tiling(variant);
      if (!tiling.fits(device)) continue;
      offers.set_weights(0, 0);
      offers.add(make_candidate(*row.kernel, device, variant.number(), layout.launch_shape(tiling), {},
                                layout.estimated_us(tiling, device)));
    }
  }
}

std::unique_ptr<Plan> plan_narrow(const ConvProblem& problem, const kreg_device& device,
                                  const kreg_candidate& candidate) {
  const Row<Config>* row = find_row(narrow_rows, candidate);
  if (row == nullptr) return nullptr;
  const NarrowLayout layout(row->config, problem);
  const NarrowTiling tiling = layout.tiling(Variant::of(candidate.variant));
  return Steps::for_plan().end_with(
      [problem, output = output_by_pixels(problem), planned = layout.params(tiling),
       launch = Launch(*row->kernel, device, layout.launch_shape(tiling))](const Run& run) {
        NarrowParams params = planned;
        params.lean = LeanOutput::of(bind_output(problem, output, {}, StoreMode::general, run.operands, {}));
        const bool swapped = params.by_planes || problem.pass == KREG_PASS_WGRAD;
        (swapped ? params.inputs.b : params.inputs.a).data = run.operands.a;
        (swapped ? params.inputs.a : params.inputs.b).data = run.operands.b;
        params.residual.data = params.lean.residual;
        params.out = run.operands.out;
        launch(params, run.stream);
      });
}

}  // namespace kreg
