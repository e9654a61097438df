#include "conv/grouped/grouped.hpp"

#include <numeric>

#include "common/plan/candidate.hpp"
#include "common/plan/cost.hpp"
#include "common/plan/output_stage.hpp"
#include "common/plan/rates.hpp"
#include "conv/lowering/outputs.hpp"
#include "conv/params/rows.hpp"

namespace kreg {
namespace {

using Config = GroupedConfig;
thread_local const auto& cost = costs.grouped;

bool has_small_groups(const ConvProblem& problem) {
  constexpr int64_t most_step = 64;  // keeps a window that does not exist clear of the image
  if (std::max(problem.c, problem.k) > Config::side * problem.groups || problem.axes > Config::axes) return false;
  const ConvShape geometry(problem);
  // The kernels count bytes in 32 bits.
  const int64_t elements = std::max({problem.n * problem.x_plane * problem.c, problem.n * problem.y_plane * problem.k,
                                     problem.k * geometry.group_c * geometry.taps()});
  return geometry.taps() <= Config::max_taps &&
         (problem.pass != KREG_PASS_DGRAD || volume(geometry.stride) <= Config::max_phases) &&
         std::max({std::ranges::max(geometry.stride), std::ranges::max(geometry.dilation),
                   std::ranges::max(geometry.pad)}) <= most_step &&
         has_unblocked_layouts(problem) && problem.w_format == 0 && bytes_of(problem.type, elements) <= INT32_MAX / 2;
}

bool takes(const Config& config, const ConvProblem& problem) {
  if (config.type != problem.type || config.wgrad != (problem.pass == KREG_PASS_WGRAD)) return false;
  return config.wgrad || LeanOutput::takes_in_own_type(problem);
}

// One problem on one device.
class GroupedLayout {
 public:
  GroupedLayout(const Config& config, const ConvProblem& problem, const kreg_device& device)
      : config_(config), problem_(problem), geometry_(problem), device_(device) {
    const bool backwards = problem.pass == KREG_PASS_DGRAD;
    const int64_t groups = std::min(Config::side / std::max(geometry_.group_c, geometry_.group_k), problem.groups);
    const BundledTensor x = bundled(geometry_.x(problem.type, backwards ? problem.out_layout : problem.layout), groups);
    const BundledTensor y = bundled(
        geometry_.y(problem.type, problem.pass == KREG_PASS_FPROP ? problem.out_layout : problem.layout), groups);
    windows_.images = backwards ? y : x;
    windows_.others = backwards ? x : y;
    const View filter = geometry_.w(problem.type, config.wgrad ? problem.out_layout : problem.layout).view();
    windows_.filter = {.filter_stride = static_cast<int>(filter.row_strides[3]),
                       .channel_stride = static_cast<int>(filter.column_stride),
                       .tap_stride = static_cast<int>(filter.row_strides[0]),
                       .filters = y.channels,
                       .bundle_filters = y.bundle_channels,
                       .taps = static_cast<int>(geometry_.taps()),
                       .group_filters = Divisor(geometry_.group_k),
                       .group_channels = Divisor(geometry_.group_c)};
    windows_.bundles = Divisor(ceil_div(problem.groups, groups));
    windows_.count = static_cast<int>(problem.n);
    Windows walk;
    for (int axis = 0; axis < Config::axes; ++axis) {
      const Sweep sweep = (backwards ? Sweep::backwards : Sweep::forwards)(geometry_, axis);
      walk.axes[axis] = sweep.axis(0, sweep.phases(), axis == 0 ? 1 : geometry_.filter[0]);
      windows_.strides[axis] = walk.axes[axis].stride;
      windows_.rows[axis] = Divisor(sweep.phase(0).rows);
      windows_.count *= windows_.rows[axis].value();
      spacing_.at(axis) = static_cast<int>(sweep.phases());
    }
    list_taps(walk);
  }

  // A wgrad's slices are its variants.
  [[nodiscard]] std::vector<Variant> variants() const {
    if (!config_.wgrad) return {Variant{}};
    const auto sliced = [&](int64_t slices) { return variant_of(evened(all_rounds(), std::max<int64_t>(slices, 1))); };
    std::vector<Variant> variants{sliced(1)};
    for (const int64_t blocks_per_sm : {1, 2, 4, 8}) {
      const Variant variant = sliced(blocks_per_sm * device_.processors / tasks());
      if (variant.slices > variants.back().slices) variants.push_back(variant);
    }
    return variants;
  }

  [[nodiscard]] Variant variant_of(int64_t slices) const {
    const bool is_plain = LeanOutput::takes(problem_) && problem_.beta == 0 && !problem_.col_scale &&
                          problem_.bias == KREG_TYPE_NONE && problem_.activation == KREG_ACTIVATION_NONE;
    return {.slices = static_cast<int>(slices), .apart = config_.wgrad && slices == 1 && !is_plain};
  }

  [[nodiscard]] LaunchShape launch_shape(const Variant& variant) const {
    return {.blocks = tasks() * (config_.wgrad ? variant.slices : ceil_div(all_rounds(), rounds(variant))),
            .threads = Config::warps * warp_size,
            .shared_bytes = config_.wgrad ? 0 : windows_.filter.taps * config_.tap_bytes()};
  }

  [[nodiscard]] Steps steps(Steps steps, const Kernel& kernel, const Variant& variant) const {
    GroupedWindows windows = windows_;
    windows.rounds = static_cast<int>(rounds(variant));
    const auto launch = [&] { return Launch(kernel, device_, launch_shape(variant)); };
    if (!config_.wgrad) {
      steps.add(estimated_us(variant), [&] { return gather_step(windows, launch()); });
      return steps;
    }
    const OutputShape shape = flat_filter();
    const OutputWorkspace partials(problem_, shape, variant, 0, steps.workspace);
    steps.add(estimated_us(variant) + output_stage_us(problem_, shape, variant, device_), [&] {
      return wgrad_step(windows, launch(), OutputStage(problem_, device_, shape, {}, variant, partials));
    });
    return steps;
  }

 private:
  [[nodiscard]] BundledTensor bundled(const Stored& tensor, int64_t groups) const {
    constexpr int quad = 4;
    const View view = tensor.view();
    const auto bytes = [&](int64_t elements) { return static_cast<int>(elements * config_.element_bytes()); };
    const int64_t channels = tensor.channels / problem_.groups * groups;
    return {.data = nullptr,
            .pixel_strides = {bytes(view.row_strides[0]), bytes(view.row_strides[1])},
            .image_stride = bytes(view.row_strides[3]),
            .channel_stride = bytes(view.column_stride),
            .sizes = {static_cast<int>(tensor.extents[0]), static_cast<int>(tensor.extents[1])},
            .channels = static_cast<int>(tensor.channels),
            .bundle_channels = static_cast<int>(channels),
            .in_quads =
                tensor.channels_last() && (tensor.channels | channels) % quad == 0 && problem_.align >= bytes(quad)};
  }

  void list_taps(Windows walk) {
    walk.inner_is_phase = true;
    int end = 0;
    for (int phase = 0; phase < spacing_[0] * spacing_[1]; ++phase) {
      const BatchIndex place{phase / spacing_[0], phase % spacing_[0]};
      const PhaseTaps taps(walk, place);
      for (int i = 0; i < taps.count(); ++i) {
        const WindowTap tap = taps.step(i).tap;
        taps_.at(end + i) = {Pixel::in(windows_.images, tap.offset.w, tap.offset.h), tap.number};
      }
      end += round_up(taps.count(), Config::batch);
      phases_.push_back({Pixel::in(windows_.others, place.inner, place.outer), end});
    }
  }

  [[nodiscard]] int batches() const { return phases_.back().end / Config::batch; }
  // That need a block each, for any windows.
  [[nodiscard]] int64_t tasks() const { return int64_t{windows_.bundles.value()} * (config_.wgrad ? batches() : 1); }
  [[nodiscard]] int64_t all_rounds() const { return ceil_div(windows_.count, config_.block_windows()); }
  // A gather has as few waves of blocks as it can, since each stages the filter anew.
  [[nodiscard]] int64_t rounds(const Variant& variant) const {
    constexpr int64_t most = 16;
    if (config_.wgrad) return ceil_div(all_rounds(), variant.slices);
    const int64_t resident = int64_t{config_.blocks_per_sm()} * device_.processors;
    const int64_t waves = ceil_div(tasks() * ceil_div(all_rounds(), most), resident);
    return ceil_div(all_rounds(), waves * resident / tasks());
  }

  // In rows that suit the finish helper, and leave no gaps in the partial sums.
  [[nodiscard]] OutputShape flat_filter() const {
    const int64_t elements = problem_.k * windows_.filter.filter_stride;
    const int64_t whole_runs = std::gcd(elements, piece_bytes / sizeof(float));
    const int64_t columns = bytes_of(KREG_TYPE_F32, whole_runs) % run_bytes == 0 ? whole_runs : elements;
    return packed_output(elements / columns, columns);
  }

  [[nodiscard]] Step gather_step(const GroupedWindows& windows, const Launch& launch) const {
    GroupedParams planned{};
    static_cast<GroupedWindows&>(planned) = windows;
    planned.backwards = problem_.pass == KREG_PASS_DGRAD;
    std::ranges::copy(spacing_, planned.spacing);
    planned.phase_count = static_cast<int>(phases_.size());
    std::ranges::copy(phases_, planned.phases);
    planned.taps = taps_;
    return [planned, launch, problem = problem_, output = output_by_pixels(problem_)](const Run& run) {
      GroupedParams params = planned;
      params.lean = LeanOutput::of(bind_output(problem, output, {}, StoreMode::general, run.operands, {}));
      params.images.data = run.operands.a;
      params.others.data = params.lean.residual;
      params.weights = run.operands.b;
      params.out = run.operands.out;
      launch(params, run.stream);
    };
  }

  [[nodiscard]] Step wgrad_step(const GroupedWindows& windows, const Launch& launch, OutputStage output) const {
    const GroupedWgradParams planned{windows, Divisor(batches()), nullptr, KREG_TYPE_F32, 1, 0, taps_};
    return std::move(output).around([planned, launch](const Run& run, const EpilogueParams& epilogue) {
      GroupedWgradParams params = planned;
      params.images.data = run.operands.a;
      params.others.data = run.operands.b;
      if (epilogue.split.joins) {
        params.out = epilogue.split.partials.data;
        params.slice_stride = epilogue.split.partials.slice_stride;
      } else {
        params.out = epilogue.out.data;
        params.out_type = epilogue.out.type;
        params.alpha = epilogue.alpha.f32;
      }
      launch(params, run.stream);
    });
  }

  // Of L1, to load or store one pixel of each of 16 windows, which lie `step` pixels apart.
  [[nodiscard]] double access_cycles(const BundledTensor& tensor, int64_t step) const {
    if (tensor.in_quads) return step > 1 ? cost.strided_quads : cost.quads;
    const auto span = static_cast<double>(std::min<int64_t>(tensor.pixel_strides[0] * step, 16));
    return cost.elements + cost.elements_per_byte * span;
  }

  [[nodiscard]] double estimated_us(const Variant& variant) const {
    const auto phases = static_cast<double>(phases_.size());
    const auto taps = static_cast<double>(config_.wgrad ? Config::batch : phases_.back().end);
    const double images = access_cycles(windows_.images, windows_.strides[0]);
    const double others = access_cycles(windows_.others, spacing_[0]);
    const double moving =
        config_.wgrad ? (taps + 1) * cost.transposition * config_.element_bytes() + taps * images + others
                      : taps * images + phases * (cost.finish + others * (cost.store + (problem_.beta == 0 ? 0 : 1)));
    const double strips = 1.0 * config_.warp_windows() / strip_rows;
    const double work = strips * overlapped(moving, mma_cycles(config_.type, device_, taps * config_.element_bytes()));
    const auto own_rounds = static_cast<double>(rounds(variant));
    const double warps = std::min(Config::warps, ceil_div(windows_.count, config_.warp_windows()));
    const auto blocks = static_cast<double>(ceil_div(launch_shape(variant).blocks, device_.processors));
    const double busy =
        blocks * ((config_.wgrad ? cost.reduction : cost.staging_per_tap * taps) + own_rounds * warps * work);
    const double alone = (config_.wgrad ? cost.wgrad_latency : cost.latency) +
                         own_rounds * (taps / Config::batch * cost.batch_latency + work * cost.lone_slowdown);
    const double cycles = overlapped(busy, std::ceil(blocks / config_.blocks_per_sm()) * alone);
    const auto bytes =
        static_cast<double>(problem_.n * (int64_t{windows_.images.image_stride} +
                                          windows_.others.image_stride * (problem_.beta == 0 ? 1L : 2L)));
    return cost.launch +
           overlapped(cycles / device_.clock_mhz, cost.bus_slowdown * bytes / memory_bytes_per_us(device_));
  }

  const Config& config_;
  const ConvProblem& problem_;
  ConvShape geometry_;
  const kreg_device& device_;
  GroupedWindows windows_{};
  std::array<int, Config::axes> spacing_{};
  std::vector<GroupedPhase> phases_;
  GroupedTaps taps_;
};

}  // namespace

void offer_grouped(const ConvProblem& problem, const kreg_device& device, Offers& offers) {
  if (!has_small_groups(problem)) return;
  for (const Row<Config>& row : grouped_rows) {
    if (!takes(row.config, problem) || !row.kernel->serves(device)) continue;
    const GroupedLayout layout(row.config, problem, device);
    for (const Variant& variant : layout.variants()) {
      const Steps steps = layout.steps({}, *row.kernel, variant);
      offers.set_weights(0, 0);
      offers.add(make_candidate(*row.kernel, device, variant.number(), layout.launch_shape(variant), steps.workspace,
                                steps.us));
    }
  }
}

std::unique_ptr<Plan> plan_grouped(const ConvProblem& problem, const kreg_device& device,
                                   const kreg_candidate& candidate) {
  const Row<Config>* row = find_row(grouped_rows, candidate);
  if (row == nullptr) return nullptr;
  const GroupedLayout layout(row->config, problem, device);
  return layout.steps(Steps::for_plan(), *row->kernel, layout.variant_of(Variant::of(candidate.variant).slices)).plan;
}

}  // namespace kreg
