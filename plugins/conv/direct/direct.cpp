#include "conv/direct/direct.hpp"

#include <numeric>

#include "common/plan/candidate.hpp"
#include "common/plan/copies.hpp"
#include "common/plan/cost.hpp"
#include "common/plan/portable_tiling.hpp"
#include "conv/lowering/lowering.hpp"
#include "conv/params/rows.hpp"

namespace kreg {
namespace {

using Config = DirectConvConfig;
thread_local const auto& cost = costs.direct_conv;
constexpr int resident_warps = 2 * Config::warps;

// The variants. Neighbouring lanes read neighbouring pixels, so long pixels are worth a copy into planes.
enum class Reading : int64_t { in_place = 100, from_planes = 101 };

bool has_long_pixels(const Stored& tensor) {
  return tensor.channels_last() && tensor.plane > 1 && bytes_of(tensor.type, tensor.channels) > unit_bytes &&
         kreg_type_bits(tensor.type) >= 8 && !is_complex(tensor.type) && tensor.pixels() < max_copy_count / 2 &&
         bytes_of(tensor.type, tensor.images * tensor.channels * (tensor.pixels() + unit_bytes)) < max_copy_count;
}

// That a warp touches, whose lanes take pixels `step` apart.
double cache_lines(const Stored& tensor, int64_t step) {
  constexpr double line_bytes = 128;
  const auto span = static_cast<double>(bytes_of(tensor.type, tensor.block * step * warp_size));
  return std::min(span / line_bytes + 1, 1.0 * warp_size);
}

// An input as the kernel reads it.
struct Source {
  Stored tensor;
  std::optional<Copy> copy;

  Source(const Stored& stored, Reading reading, int align) : tensor(stored) {
    if (reading == Reading::in_place || !has_long_pixels(stored)) return;
    const int64_t plane = round_up(stored.pixels(), unit_bytes / bytes_of(stored.type, 1));
    copy = plan_copy({stored.type, align},
                     {strided_axis(plane, stored.channels, stored.pixels()), strided_axis(stored.channels, 1),
                      strided_axis(stored.images, stored.image_stride())});
    tensor = {stored.type, KREG_LAYOUT_NCHW, stored.images, stored.channels, stored.extents, plane};
  }

  [[nodiscard]] DirectConvInput input() const {
    const kreg_type type = tensor.type == KREG_TYPE_TF32 ? KREG_TYPE_F32 : part_type(tensor.type);
    DirectConvInput input{0, tensor.in_parts().view(), type, 0};
    const int element = kreg_type_bits(type) * input.units_per_byte() / 8;
    for (int64_t& stride : input.view.row_strides) stride *= element;
    input.view.column_stride *= element;
    input.view.block_stride *= element;
    return input;
  }
};

DirectAxis axis_of(const ConvShape& geometry, int axis, bool backwards) {
  const auto of = [axis](const Extents& extents) { return static_cast<int>(extents.at(axis)); };
  const int stride = of(geometry.stride);
  const int dilation = of(geometry.dilation);
  if (!backwards)
    return {of(geometry.size), of(geometry.out), of(geometry.filter), stride, 1, -of(geometry.pad), dilation, 1};
  return {of(geometry.out), of(geometry.size), of(geometry.filter), 1,
          stride,           of(geometry.pad),  -dilation,           stride / std::gcd(stride, dilation)};
}

// One problem on one device.
class DirectLayout {
 public:
  DirectLayout(const ConvProblem& problem, const ConvShape& geometry, Reading reading, const kreg_device& device)
      : problem_(problem),
        device_(device),
        images_(problem.pass == KREG_PASS_DGRAD ? geometry.y(problem.type, problem.layout)
                                                : geometry.x(problem.type, problem.layout),
                reading, problem.align),
        other_(wgrad() ? geometry.y(problem.type, problem.layout) : geometry.w(problem.b_type, problem.layout),
               wgrad() ? reading : Reading::in_place, problem.align) {
    const bool backwards = problem.pass == KREG_PASS_DGRAD;
    const int64_t parts = parts_of(problem.type);
    params_.images = images_.input();
    params_.other = other_.input();
    params_.pass = problem.pass;
    params_.flipped = geometry.flipped;
    params_.part_shift = static_cast<int>(parts - 1);
    params_.taps = static_cast<int>(geometry.taps());
    params_.channels = Divisor((backwards ? geometry.group_k : geometry.group_c) * parts);
    params_.columns = static_cast<int>((problem.pass == KREG_PASS_FPROP ? geometry.group_k : geometry.group_c) * parts);
    params_.filters = static_cast<int>(geometry.group_k);

    int64_t windows = problem.n;
    for (int axis = 0; axis < spatial_axes; ++axis) {
      const DirectAxis& along = params_.axes[axis] = axis_of(geometry, axis, backwards);
      params_.windows.sizes[axis] = Divisor(ceil_div(along.outputs, along.spacing));
      params_.phases.sizes[axis] = Divisor(wgrad() ? along.filter : std::min(along.spacing, along.outputs));
      windows *= params_.windows.sizes[axis].value();
      phases_ *= params_.phases.sizes[axis].value();
    }
    params_.window_count = static_cast<int>(windows);
    deal_tasks();
  }

  // Whether the kernel can count its warps and rows.
  [[nodiscard]] bool fits() const {
    return warps_ <= INT32_MAX - Config::warps && (!wgrad() || problem_.k * params_.taps <= INT32_MAX);
  }
  [[nodiscard]] bool copies() const { return images_.copy || other_.copy; }

  [[nodiscard]] LaunchShape launch_shape() const {
    return {.blocks = ceil_div(static_cast<int64_t>(warps_), Config::warps), .threads = Config::warps * warp_size};
  }

  [[nodiscard]] Steps steps(Steps steps, const Kernel& kernel) const {
    add_input_copies(steps, device_, {&kreg_operands::b, other_.copy}, {&kreg_operands::a, images_.copy});
    steps.add(estimated_us(), [&] {
      return [problem = problem_, output = output_by_pixels(problem_), planned = params_,
              launch = Launch(kernel, device_, launch_shape())](const Run& run) {
        DirectConvParams params = planned;
        params.epilogue = bind_output(problem, output, {}, StoreMode::general, run.operands, {});
        params.lean = LeanOutput::of(params.epilogue);
        params.images.address = reinterpret_cast<int64_t>(run.operands.a) * params.images.units_per_byte();
        params.other.address = reinterpret_cast<int64_t>(run.operands.b) * params.other.units_per_byte();
        params.images.zero = run.operands.scalars->a_zero;
        params.other.zero = run.operands.scalars->b_zero;
        launch(params, run.stream);
      };
    });
    return steps;
  }

 private:
  [[nodiscard]] bool wgrad() const { return problem_.pass == KREG_PASS_WGRAD; }
  [[nodiscard]] int run_columns() const { return run_bytes * 8 / kreg_type_bits(accumulator_type(problem_.type)); }

  void deal_tasks() {
    const int64_t runs = ceil_div(params_.columns, run_columns());
    const int64_t rows =
        wgrad() ? ceil_div(params_.filters, Config::runs) : ceil_div(params_.window_count, Config::runs * warp_size);
    params_.tasks = {spatial_axes, {Divisor(runs), Divisor(phases_), Divisor(rows)}};
    warps_ = static_cast<double>(runs * problem_.groups) * static_cast<double>(phases_ * rows);
    params_.task_count = static_cast<int>(std::min<double>(warps_, INT32_MAX));
    // Teams grow until there are a few waves of warps.
    constexpr int waves = 2;
    while (wgrad() && 1 << params_.team_shift < Config::warps && warps_ < waves * resident_warps * device_.processors &&
           warp_size << params_.team_shift < params_.window_count) {
      ++params_.team_shift;
      warps_ *= 2;
    }
  }

  struct WarpWork {
    double rounds, most_rounds;  // of loads, in an average phase and in the longest
    double issue, loads;         // the cycles and the cache lines of a round
    int products;                // of a lane, in a round
    double stores;               // cache lines, in all
  };

  [[nodiscard]] WarpWork tap_work() const {
    const int batch = std::max(params_.columns, params_.filters) <= Config::few_columns ? Config::batch : 1;
    const auto rounds = static_cast<double>(
        ceil_div(int64_t{params_.window_count} << params_.part_shift, batch * warp_size << params_.team_shift));
    const double lines =
        std::min(params_.columns, run_columns()) * cache_lines(images_.tensor, params_.axes[0].stride) +
        std::min(params_.filters, Config::runs) * cache_lines(other_.tensor, 1);
    return {rounds,
            rounds,
            batch > 1 ? cost.few_tap_round : cost.tap_round,
            batch * lines,
            batch > 1 ? batch * Config::few_columns * Config::few_columns : Config::runs * run_columns(),
            0};
  }

  [[nodiscard]] WarpWork window_work() const {
    const double per_tap = 1.0 * params_.channels.value() / Config::batch;
    double most_taps = 1;
    for (const DirectAxis& axis : params_.axes) most_taps *= ceil_div(axis.filter, axis.period);
    const ConvShape geometry(problem_);
    const Stored out = problem_.pass == KREG_PASS_DGRAD ? geometry.x(problem_.out_type, problem_.out_layout)
                                                        : geometry.y(problem_.out_type, problem_.out_layout);
    const int stores = out.block % run_columns() == 0 && params_.columns % run_columns() == 0
                           ? 1
                           : std::min(params_.columns, run_columns());
    const bool few = params_.columns <= Config::few_columns;
    const double issue = few ? cost.few_window_round : cost.window_round;
    return {std::ceil(per_tap * params_.taps / static_cast<double>(phases_)),
            std::ceil(per_tap * most_taps),
            is_integer(problem_.type) ? cost.integer_round : issue,
            Config::batch * Config::runs * cache_lines(images_.tensor, params_.axes[0].stride),
            Config::batch * Config::runs * (few ? Config::few_columns : run_columns()),
            Config::runs * stores * cache_lines(out, params_.axes[0].spacing)};
  }

  [[nodiscard]] double estimated_us() const {
    const WarpWork work = wgrad() ? tap_work() : window_work();
    const double multiplying = work.products * warp_size / peak_rate(problem_.type, false, device_.arch);
    const double round = overlapped(std::max(work.issue, multiplying), work.loads * cost.cache_line);
    const double per_sm = std::ceil(warps_ / Config::warps / device_.processors) * Config::warps;
    const double busy = per_sm * (work.rounds * round + work.stores * cost.stored_line + cost.task);
    const double alone = work.most_rounds * (cost.round_latency + cost.lone_slowdown * round) + cost.task_latency;
    return cost.launch + overlapped(busy, std::ceil(per_sm / resident_warps) * alone) / device_.clock_mhz;
  }

  const ConvProblem& problem_;
  const kreg_device& device_;
  Source images_, other_;
  DirectConvParams params_{};
  int64_t phases_ = 1;  // or the taps of a wgrad
  double warps_ = 0;
};

}  // namespace

void offer_direct(const ConvProblem& problem, const kreg_device& device, Offers& offers) {
  if (problem.w_format != 0 || (is_integer(problem.type) && problem.pass == KREG_PASS_WGRAD)) return;
  const ConvShape geometry(problem);
  for (const Row<Config>& row : direct_rows) {
    if (row.config.sum_type != accumulator_type(problem.type) || !row.kernel->serves(device)) continue;
    for (const Reading reading : {Reading::in_place, Reading::from_planes}) {
      const DirectLayout layout(problem, geometry, reading, device);
      if (!layout.fits() || (reading == Reading::from_planes && !layout.copies())) return;
      const Steps steps = layout.steps({}, *row.kernel);
      offers.set_weights(0, 0);
      offers.add(make_candidate(*row.kernel, device, static_cast<int64_t>(reading), layout.launch_shape(),
                                steps.workspace, steps.us));
    }
  }
}

std::unique_ptr<Plan> plan_direct(const ConvProblem& problem, const kreg_device& device,
                                  const kreg_candidate& candidate) {
  const Row<Config>* row = find_row(direct_rows, candidate);
  if (row == nullptr) return nullptr;
  const DirectLayout layout(problem, ConvShape(problem), static_cast<Reading>(candidate.variant), device);
  return layout.steps(Steps::for_plan(), *row->kernel).plan;
}

std::string describe_direct(const kreg_candidate& candidate) {
  if (find_row(direct_rows, candidate) == nullptr) return "";
  return static_cast<Reading>(candidate.variant) == Reading::in_place ? "in place" : "from planes";
}

}  // namespace kreg
