#include "dwconv/host/choice.hpp"
#include "dwconv/host/kinds.hpp"
#include "dwconv/host/route.hpp"
#include "dwconv/sliding/params.hpp"

namespace kreg::dwconv {
namespace {

constexpr int max_strips = 4096;
thread_local const auto& cost = costs.sliding;

struct SlidingVariant {
  int lanes, strips;

  // Tuning files keep this number: 3'032 is three strips and 32 lanes.
  [[nodiscard]] int64_t number() const { return int64_t{strips} * 1000 + lanes; }
  static SlidingVariant of(int64_t number) {
    return {static_cast<int>(number % 1000), static_cast<int>(number / 1000)};
  }
};

class Sliding {
 public:
  Sliding(const SlidingConfig& config, const DepthwiseShape& geometry, const kreg_device& device)
      : config_(config),
        geometry_(geometry),
        device_(device),
        layout_(geometry.problem.layout == KREG_LAYOUT_NCHW4 && config.channels == 4 ? KREG_LAYOUT_NCHW4
                                                                                     : KREG_LAYOUT_NHWC),
        vectors_(geometry.x.channels / config.channels) {}

  [[nodiscard]] bool serves() const {
    constexpr int max_dilation = 1 << 10;
    constexpr int max_column_stride = 1 << 24;  // a thread's columns are 32-bit offsets
    const int dilation = std::max(geometry_.axes[0].dilation, geometry_.axes[1].dilation);
    const kreg_problem& problem = geometry_.problem;
    const kreg_pass pass = geometry_.is_dgrad() && config_.stride == 1 ? KREG_PASS_FPROP : problem.pass;
    return pass == config_.pass && problem.type == config_.type && problem.b_type == config_.type &&
           !needs_correction(problem) && problem.multiplier == 1 && geometry_.is_flat(config_.stride) &&
           geometry_.axes[0].filter == config_.filter && geometry_.axes[1].filter == config_.filter &&
           problem.c % config_.channels == 0 && problem.c < max_column_stride / dilation &&
           dilation <= (config_.stride == 1 ? max_dilation : 1) &&
           problem.align >= bytes_of(config_.type, config_.channels) && Route::exists(problem, layout_);
  }

  // In a small problem, a block of few lanes gains more from staging fewer filters than it loses on the bus.
  void offer(const Kernel& kernel, Offers& offers) const {
    const int lanes = best_lanes();
    offer(kernel, lanes, offers);
    const bool is_small = geometry_.bytes() < cost.small_bytes && !geometry_.is_wgrad();
    if (is_small && sector_lanes() < lanes) offer(kernel, sector_lanes(), offers);
  }

  void offer(const Kernel& kernel, int lanes, Offers& offers) const {
    Shortlist shortlist(kernel, device_);
    const int steps = step_count(walk());
    const int columns = walk().column_tiles.value();
    for (int strips = 1; strips <= std::min(steps, max_strips); strips += ceil_div(strips, 6)) {
      const SlidingVariant variant{lanes, strips};
      const bool countable = phased_images() * strips < INT32_MAX / 2 / columns;
      if (countable && evened(steps, strips) == strips) shortlist.consider(variant.number(), design(variant));
    }
    shortlist.offer(offers);
  }

  [[nodiscard]] Design<SlidingParams> design(const SlidingVariant& variant) const {
    SlidingParams params = walk();
    params.strips = Divisor(variant.strips);
    params.strip_steps = ceil_div(step_count(params), variant.strips);
    params.items = static_cast<int>(phased_images()) * variant.strips * params.column_tiles.value();
    params.lanes = Divisor(variant.lanes);
    params.channel_blocks = Divisor(ceil_div(vectors_, variant.lanes));
    const int thread_bytes = config_.channels * config_.taps() * 4;
    const int threads = std::min(config_.max_threads, device_.shared_bytes_per_block / thread_bytes);
    params.slots = threads / variant.lanes;

    LaunchShape shape{.threads = variant.lanes * params.slots};
    shape.shared_bytes = (geometry_.is_wgrad() ? shape.threads : variant.lanes) * thread_bytes;
    if (!geometry_.is_wgrad()) {
      params.terms_offset = round_up(shape.shared_bytes, unit_bytes);
      shape.shared_bytes = params.terms_offset + variant.lanes * config_.channels * 8;
    }
    int item_blocks = ceil_div(params.items, params.slots);
    if (geometry_.is_wgrad()) {
      const int room = std::max(1, device_.processors * resident(shape) / params.channel_blocks.value());
      item_blocks = params.slices = evened(item_blocks, room);
    }
    shape.blocks = int64_t{item_blocks} * params.channel_blocks.value();

    const Route route(geometry_, layout_, params.slices);
    params.tap_strides = route.tap_strides();
    if (!geometry_.is_wgrad()) static_cast<Images&>(params.out) = route.output_images();
    for (SlidingImages* images : {&params.in, &params.out}) {
      images->row_spacing = Divisor(geometry_.axes[1].dilation);
      images->column_spacing = Divisor(geometry_.axes[0].dilation);
      images->walk_row_stride = images->row_stride * images->row_spacing.value();
      images->walk_column_stride = images->column_stride * images->column_spacing.value();
    }
    return {route, params, shape, kernel_us(params, shape, ceil_div(params.items, item_blocks))};
  }

 private:
  static int step_count(const SlidingParams& params) { return params.end_step - params.first_step; }

  [[nodiscard]] int64_t phased_images() const { return int64_t{geometry_.images} * geometry_.axes[1].dilation; }

  [[nodiscard]] int resident(const LaunchShape& shape) const {
    return resident_blocks(device_, shape, config_.max_threads * config_.min_blocks);
  }

  // The steps and columns, and where they lie in the images.
  [[nodiscard]] SlidingParams walk() const {
    SlidingParams params;
    const Filter filter = params.filter = geometry_.filter(!config_.spreads());
    const int stride = config_.stride;
    const int lag = config_.reach() - 1;
    params.channels = geometry_.x.channels;
    params.in = {images_of(geometry_.source(), layout_), -filter.pad_top, -filter.pad_left};
    params.out = {images_of(geometry_.target(), layout_)};
    const int row_spacing = geometry_.axes[1].dilation;
    const int column_spacing = geometry_.axes[0].dilation;
    const int step_rows = config_.rows_in() * row_spacing;
    params.end_step = ceil_div(params.out.height, row_spacing);

    if (geometry_.is_wgrad()) {
      params.end_step = std::min(params.end_step + lag, ceil_div(params.in.height + filter.pad_top, step_rows));
      params.first_step = filter.pad_top / step_rows;
    } else if (config_.spreads()) {
      params.in.first_row = 0;
      params.in.first_column = -lag;
      params.out.first_row = -filter.pad_top;
      params.out.first_column = -filter.pad_left;
      params.end_step = ceil_div(params.out.height + filter.pad_top, stride);
    } else {
      params.in.first_row += lag * step_rows;
      params.first_reading_step = -ceil_div(std::max(params.in.first_row, 0), step_rows);
    }
    params.end_reading_step = ceil_div(params.in.height - params.in.first_row, step_rows);
    const int phase_columns = ceil_div(params.out.width - params.out.first_column, column_spacing);
    params.column_tiles = Divisor(int64_t{ceil_div(phase_columns, config_.columns)} * column_spacing);
    return params;
  }

  [[nodiscard]] int sector_lanes() const {
    return std::max(1, sector_bytes / (config_.channels * element_bytes(config_.type)));
  }

  // The lanes that leave the fewest threads idle, while a block still reads whole sectors; of equals, the most.
  [[nodiscard]] int best_lanes() const {
    if (layout_ == KREG_LAYOUT_NCHW4) return 1;
    const int grain = sector_lanes();
    int best = 1;
    double best_score = 0;
    for (int lanes = 1; lanes <= std::min(vectors_, 2 * warp_size); ++lanes) {
      if (lanes % grain != 0 && lanes != vectors_) continue;
      const int busy = config_.max_threads / lanes * lanes;
      const double span = static_cast<double>(lanes) / grain;
      const double score = static_cast<double>(busy) * vectors_ / round_up(vectors_, lanes) *
                           (lanes == vectors_ ? 1 : span / (span + 0.5));
      if (score >= best_score) best = lanes, best_score = score;
    }
    return best;
  }

  [[nodiscard]] double kernel_us(const SlidingParams& params, const LaunchShape& shape, int block_items) const {
    const double lag = config_.reach() - 1;
    const double halo_steps = geometry_.is_wgrad() ? cost.wgrad_halo : lag * (1 - 1.0 / params.strips.value());
    const double steps = ceil_div(block_items, params.slots) * (params.strip_steps + halo_steps);

    const double products = 1.0 * config_.taps() * config_.columns * config_.channels / config_.rows_out();
    const double accesses = config_.rows_in() * config_.columns_in() + config_.rows_out() * config_.columns;
    const double weights = config_.taps() * config_.channels;
    const double staged = geometry_.is_wgrad() ? 0 : weights / params.slots;
    const double fixed = cost.setup + cost.setup_per_weight * weights + cost.staged_weight * staged;
    const double instructions = fixed + steps * (products + accesses * (cost.access + config_.channels) + cost.step);
    const auto blocks = static_cast<double>(ceil_div(shape.blocks, device_.processors));
    const double warps = blocks * ceil_div(shape.threads, warp_size);
    const double issue_us = std::max(std::ceil(warps / schedulers_per_sm), cost.fewest_warps) * instructions /
                            (cost.issue_rate * device_.clock_mhz);

    // SMs do not get equal shares of the bus, which only further waves of blocks even out.
    const double waves = std::ceil(blocks / resident(shape));
    const double reread = cost.reread * lag * (params.strips.value() - 1) / step_count(params);
    const bool scatters =
        layout_ == KREG_LAYOUT_NHWC && params.lanes.value() == sector_lanes() && params.channel_blocks.value() > 1;
    const double memory_us = (1 + reread + cost.uneven_bus / waves + (scatters ? cost.few_lanes : 0)) *
                             geometry_.bytes() / memory_bytes_per_us(device_);
    const double latency_us = waves * (cost.wave_latency + cost.staging_latency * staged + cost.step_latency * steps);
    return cost.launch + overlapped(overlapped(issue_us, memory_us), latency_us);
  }

  const SlidingConfig& config_;
  const DepthwiseShape& geometry_;
  const kreg_device& device_;
  kreg_layout layout_;
  int vectors_;
};

const Row<SlidingConfig>* sliding_row(const kreg_candidate& candidate) {
  const Row<SlidingConfig>* row = find_row(sliding_data_rows, candidate);
  return row != nullptr ? row : find_row(sliding_wgrad_rows, candidate);
}

}  // namespace

void offer_sliding(const DepthwiseShape& geometry, const kreg_device& device, Offers& offers) {
  for (const Row<SlidingConfig>& row : geometry.is_wgrad() ? sliding_wgrad_rows : sliding_data_rows) {
    const Sliding sliding(row.config, geometry, device);
    if (row.kernel->serves(device) && sliding.serves()) sliding.offer(*row.kernel, offers);
  }
}

std::unique_ptr<Plan> plan_sliding(const DepthwiseShape& geometry, const kreg_device& device,
                                   const kreg_candidate& candidate) {
  const Row<SlidingConfig>* row = sliding_row(candidate);
  if (row == nullptr) return nullptr;
  return make_plan(Sliding(row->config, geometry, device).design(SlidingVariant::of(candidate.variant)), *row->kernel,
                   device);
}

std::string describe_sliding(const kreg_candidate& candidate) {
  if (sliding_row(candidate) == nullptr) return {};
  const SlidingVariant variant = SlidingVariant::of(candidate.variant);
  return words_of({{true, "%d strips", variant.strips}, {true, "%d lanes", variant.lanes}});
}

}  // namespace kreg::dwconv
