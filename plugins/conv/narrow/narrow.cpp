#include "conv/narrow/narrow.hpp"

#include "common/plan/candidate.hpp"
#include "common/plan/cost.hpp"
#include "common/plan/steps.hpp"
#include "common/plan/variant.hpp"
#include "conv/lowering/lowering.hpp"
#include "conv/params/rows.hpp"
#include "conv/plan/rates.hpp"

namespace kreg {
namespace {

using Config = NarrowConfig;
thread_local const auto& cost = costs.narrow;

bool is_narrow(const ConvProblem& problem) {
  constexpr int64_t widest = 160;
  constexpr int64_t deepest = 512;
  const ConvShape geometry(problem);
  const bool wgrad = problem.pass == KREG_PASS_WGRAD;
  const Stored x = geometry.x(problem.type, problem.layout);
  if (wgrad && !(x.channels_last() && geometry.y(problem.type, problem.layout).channels_last())) return false;
  const int64_t depth = wgrad ? problem.n * x.pixels() : problem.pass == KREG_PASS_FPROP ? problem.c : problem.k;
  // The kernel counts the bytes within an image of planes, and within a tile, in 32 bits.
  const int64_t span = std::max(problem.c, problem.k) * (Config::side + std::max(problem.x_plane, deepest));
  return problem.groups == 1 && std::min(problem.c, problem.k) <= widest && depth <= deepest && geometry.pointwise() &&
         has_unblocked_layouts(problem) && problem.w_format == 0 && bytes_of(problem.type, span) <= INT32_MAX &&
         LeanOutput::takes_in_own_type(problem);
}

// One problem on one device.
class NarrowLayout {
 public:
  NarrowLayout(const Config& config, const ConvProblem& problem, const Variant& variant)
      : config_(config), align_(problem.align) {
    params_.sliced = variant.slices > 1;
    problem.pass == KREG_PASS_WGRAD ? lay_out_wgrad(problem) : lay_out_data(problem);
    params_.prefetches = !params_.sliced && steps() > 1;
    params_.tiles = static_cast<int>(tiles_);
  }

  [[nodiscard]] bool fits(const kreg_device& device) const {
    return params_.sliced ? steps() > 1 && tiles_ <= 2 * Config::blocks_per_sm * device.processors
                          : tiles_ <= INT32_MAX - Config::warps;
  }
  [[nodiscard]] const NarrowParams& params() const { return params_; }

  [[nodiscard]] LaunchShape launch_shape() const {
    constexpr int threads = Config::warps * warp_size;
    if (params_.sliced) return {tiles_, threads, config_.letters_offset(Config::warps)};
    return {ceil_div(tiles_, Config::warps), threads, stores_units() ? 0 : Config::warps * config_.staging_bytes()};
  }

  [[nodiscard]] double estimated_us(const kreg_device& device) const {
    constexpr int products = Config::side / 16 * (Config::side / 8) * (Config::step_bytes / 32);
    const double step = overlapped(cost.step + load_cycles(params_.a) + load_cycles(params_.b),
                                   mma_cycles(config_.type, device, products) * mma_slowdown(2.0 / Config::side, 1));
    const double finish = config_.element_bytes() * (stores_units() ? cost.unit_store : cost.element_store);
    const double work = cost.tile + steps() * step + finish;
    const double own_steps = params_.sliced ? ceil_div(steps(), Config::warps) : steps();
    const double alone = cost.latency + (params_.sliced ? cost.join_latency : 0) + own_steps * cost.latency_per_step +
                         (own_steps * step + finish) * cost.lone_slowdown;
    const double blocks = std::ceil(static_cast<double>(launch_shape().blocks) / device.processors);
    const double busy = blocks * (params_.sliced ? work + cost.join : Config::warps * work);
    const double cycles = overlapped(busy, std::max(blocks / Config::blocks_per_sm, 1.0) * alone);
    return cost.launch + overlapped(cycles / device.clock_mhz, (cost.bus_slowdown + cost.bus_per_step * steps()) *
                                                                   bytes_ / memory_bytes_per_us(device));
  }

 private:
  // In elements.
  struct Axis {
    int64_t size, stride;
  };

  void lay_out_data(const ConvProblem& problem) {
    const ConvShape geometry(problem);
    const bool forwards = problem.pass == KREG_PASS_FPROP;
    const Stored in = forwards ? geometry.x(problem.type, problem.layout) : geometry.y(problem.type, problem.layout);
    const Stored out =
        forwards ? geometry.y(problem.type, problem.out_layout) : geometry.x(problem.type, problem.out_layout);
    const bool by_planes = params_.by_planes = !out.channels_last();
    const int64_t batches = in.channels_last() && out.channels_last() ? 1 : problem.n;
    const int64_t pixels = problem.n / batches * in.pixels();

    const auto by_pixels = [&](const Stored& tensor) {
      return matrix({pixels, tensor.block}, {tensor.channels, tensor.view().column_stride},
                    batches > 1 ? tensor.image_stride() : 0);
    };
    const NarrowMatrix filter =
        matrix({out.channels, forwards ? problem.c : 1}, {in.channels, forwards ? 1 : problem.c}, 0);
    params_.a = by_planes ? filter : by_pixels(in);
    params_.b = by_planes ? by_pixels(in) : filter;
    params_.residual = by_planes ? matrix({out.channels, pixels}, {pixels, 1}, out.image_stride()) : by_pixels(out);
    params_.filter_tiles = Divisor(ceil_div(out.channels, Config::side));
    params_.pixel_tiles = Divisor(ceil_div(pixels, Config::side));
    tiles_ = batches * params_.pixel_tiles.value() * params_.filter_tiles.value();
    bytes_ = static_cast<double>(problem.n * in.pixels()) * config_.element_bytes() *
             (static_cast<double>(in.channels) * (1 + cost.reread * (params_.filter_tiles.value() - 1)) +
              static_cast<double>(out.channels * (problem.beta == 0 ? 1 : 2)));
  }

  // dy takes the place of the images, and x that of the filter.
  void lay_out_wgrad(const ConvProblem& problem) {
    const int64_t pixels = problem.n * volume(ConvShape(problem).out);
    params_.a = matrix({problem.k, 1}, {pixels, problem.k}, 0);
    params_.b = matrix({problem.c, 1}, {pixels, problem.c}, 0);
    params_.residual = matrix({problem.k, problem.c}, {problem.c, 1}, 0);
    params_.filter_tiles = Divisor(ceil_div(problem.c, Config::side));
    params_.pixel_tiles = Divisor(ceil_div(problem.k, Config::side));
    tiles_ = int64_t{params_.pixel_tiles.value()} * params_.filter_tiles.value();
    const int64_t elements = pixels * (problem.c + problem.k) + problem.c * problem.k * (problem.beta == 0 ? 1 : 2);
    bytes_ = static_cast<double>(elements * config_.element_bytes());
  }

  [[nodiscard]] NarrowMatrix matrix(Axis lines, Axis depth, int64_t batch_stride) const {
    const int bytes = config_.element_bytes();
    const auto has_runs = [&](Axis along, Axis across, int span) {
      return along.stride == 1 && ((along.size | across.stride | batch_stride) * bytes | align_) % span == 0;
    };
    const auto access_by = [&](int along_bytes, int across_bytes) {
      return has_runs(depth, lines, along_bytes)    ? NarrowAccess::along
             : has_runs(lines, depth, across_bytes) ? NarrowAccess::across
                                                    : NarrowAccess::elements;
    };
    constexpr int word_bytes = 4;
    const NarrowAccess widest = access_by(unit_bytes, bytes == 2 ? unit_bytes : 2 * bytes);
    const bool by_words = bytes == 2 && widest == NarrowAccess::elements;
    return {.data = nullptr,
            .batch_bytes = batch_stride * bytes,
            .line_bytes = static_cast<uint32_t>(lines.stride * bytes),
            .depth_bytes = static_cast<uint32_t>(depth.stride * bytes),
            .lines = static_cast<int>(lines.size),
            .depth = static_cast<int>(depth.size),
            .access = by_words ? access_by(word_bytes, word_bytes) : widest,
            .by_words = by_words};
  }

  [[nodiscard]] int steps() const { return ceil_div(params_.a.depth, config_.step_depth()); }
  [[nodiscard]] bool stores_units() const { return params_.residual.has_units_along(); }

  [[nodiscard]] double load_cycles(const NarrowMatrix& matrix) const {
    const int loads = matrix.access == NarrowAccess::elements ? config_.step_depth()
                      : matrix.by_words                       ? config_.step_depth() / 2
                                                              : 0;
    const bool straddles = std::max(matrix.line_bytes, matrix.depth_bytes) % Config::step_bytes != 0;
    const double across = config_.element_bytes() == 2 ? cost.transposition : cost.pair_loads;
    return cost.element_load * loads + (matrix.access == NarrowAccess::across ? across : 0) +
           (straddles ? cost.straddle : 0);
  }

  const Config& config_;
  int align_;
  NarrowParams params_{};
  int64_t tiles_ = 0;
  double bytes_ = 0;
};

}  // namespace

void offer_narrow(const ConvProblem& problem, const kreg_device& device, Offers& offers) {
  if (!is_narrow(problem)) return;
  for (const Row<Config>& row : narrow_rows) {
    if (row.config.type != problem.type || !row.kernel->serves(device)) continue;
    for (const Variant variant : {Variant{}, Variant{.slices = Config::warps}}) {
      const NarrowLayout layout(row.config, problem, variant);
      if (!layout.fits(device)) return;
      offers.set_weights(0, 0);
      offers.add(make_candidate(*row.kernel, device, variant.number(), layout.launch_shape(), {},
                                layout.estimated_us(device)));
    }
  }
}

std::unique_ptr<Plan> plan_narrow(const ConvProblem& problem, const kreg_device& device,
                                  const kreg_candidate& candidate) {
  const Row<Config>* row = find_row(narrow_rows, candidate);
  if (row == nullptr) return nullptr;
  const NarrowLayout layout(row->config, problem, Variant::of(candidate.variant));
  return Steps::for_plan().end_with([problem, output = output_by_pixels(problem), planned = layout.params(),
                                     launch = Launch(*row->kernel, device, layout.launch_shape())](const Run& run) {
    NarrowParams params = planned;
    params.lean = LeanOutput::of(bind_output(problem, output, {}, StoreMode::general, run.operands, {}));
    const bool swapped = params.by_planes || problem.pass == KREG_PASS_WGRAD;
    (swapped ? params.b : params.a).data = run.operands.a;
    (swapped ? params.a : params.b).data = run.operands.b;
    params.residual.data = params.lean.residual;
    params.out = run.operands.out;
    launch(params, run.stream);
  });
}

}  // namespace kreg
