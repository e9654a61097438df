#include "common/wgmma/tiling.hpp"

#include <algorithm>

#include "common/host/candidate.hpp"
#include "common/host/cost.hpp"

namespace kreg {
namespace {

constexpr int max_cluster = 8;
constexpr int min_steps_per_slice = 2;

}  // namespace

WgmmaTiling::WgmmaTiling(const WgmmaConfig& config, const kreg_problem& problem, const OutputShape& output,
                         const kreg_device& device, const Load& load)
    : config_(config),
      problem_(problem),
      output_(output),
      device_(device),
      load_(load),
      tile_rows_(ceil_div(output.rows, config.tile.m)),
      tile_columns_(ceil_div(output.columns, config.tile.n)),
      tiles_(tile_rows_ * tile_columns_ * output.batches()),
      blocks_per_processor_(config.blocks_per_processor()),
      store_(store_mode(problem, output, fast_path())) {}

void WgmmaTiling::offer(const Kernel& kernel, const WorkspaceLayout& layout, double earlier_us, Offers& offers) const {
  for (const Variant& variant : variants()) {
    WorkspaceLayout whole = layout;
    (void)output_workspace(variant, whole);
    offers.add(make_candidate(kernel, device_, variant.number(), launch_shape(variant), whole,
                              earlier_us + estimated_us(variant)));
  }
}

OutputStage WgmmaTiling::output_stage(const Variant& variant, WorkspaceLayout layout) const {
  return {problem_, device_, output_, fast_path(), variant, output_workspace(variant, layout)};
}

bool WgmmaTiling::fits_cluster(int64_t slices) const {
  return slices <= max_cluster && config_.cluster_inbox_bytes(static_cast<int>(slices)) <= config_.staging_offset();
}

Variants WgmmaTiling::variants() const {
  Variants variants;
  const auto add = [&](const Variant& variant) {
    if (turns(variant) <= max_blocks / config_.consumer_warps()) variants.add(variant);
  };
  const SplitMode asked = problem_.split_mode == KREG_SPLIT_SERIAL ? SplitMode::serial : SplitMode::parallel;
  if (const int64_t slices = std::min(problem_.split_k, load_.steps); slices > 1) {
    add({static_cast<int>(slices), asked});
    return variants;
  }

  add({});
  if (tiles_ * 2 > device_.processors || problem_.kernel != nullptr) {
    if (tile_rows_ > 1) add({.pairing = Pairing::share_b});
    if (tile_columns_ > 1 && load_.may_share_a) add({.pairing = Pairing::share_a});
  }
  if (problem_.split_k != KREG_AUTO) return variants;

  // Splitting pays while it puts more processors to work.
  const int64_t most =
      std::min(int64_t{device_.processors} * blocks_per_processor_ / tiles_, load_.steps / min_steps_per_slice);
  for (const int slices : {2, 3, 4, 6, 8}) {
    if (slices <= most && fits_cluster(slices)) add({slices, SplitMode::cluster});
  }
  if (most > 2) add({static_cast<int>(most), asked});
  if (most > 2 * max_cluster) add({static_cast<int>(most / 2), asked});
  return variants;
}

int64_t WgmmaTiling::turns(const Variant& variant) const {
  const int64_t rows = variant.pairing == Pairing::share_b ? round_up(tile_rows_, 2) : tile_rows_;
  const int64_t columns = variant.pairing == Pairing::share_a ? round_up(tile_columns_, 2) : tile_columns_;
  return rows * columns * output_.batches() * variant.slices;
}

// A cluster stays within one group of 16 or 18 processors, so large ones leave some idle.
int WgmmaTiling::resident_blocks(const Variant& variant) const {
  constexpr int group = 16;
  if (!variant.splits(SplitMode::cluster) || variant.slices == 2) return device_.processors * blocks_per_processor_;
  return std::max(device_.processors / group, 1) * (group * blocks_per_processor_ / variant.slices * variant.slices);
}

LaunchShape WgmmaTiling::launch_shape(const Variant& variant) const {
  const int cluster = variant.splits(SplitMode::cluster) ? variant.slices : variant.pairing != Pairing::none ? 2 : 1;
  int64_t blocks = turns(variant);
  // Slices that wait for each other get a block each. Otherwise blocks stay, as few as need no further wave.
  if (variant.slices == 1 || variant.mode == SplitMode::parallel) {
    blocks = round_up(ceil_div(blocks, ceil_div(blocks, resident_blocks(variant))), cluster);
  }
  return {.blocks = blocks, .threads = config_.threads(), .shared_bytes = config_.shared_bytes(), .cluster = cluster};
}

Schedule WgmmaTiling::schedule(const Variant& variant) const {
  // A wave reads least when its tiles cover a square.
  const double square_rows = std::sqrt(1.0 * resident_blocks(variant) * config_.tile.n / config_.tile.m);
  return Schedule({.tile_rows = tile_rows_,
                   .tile_columns = tile_columns_,
                   .outer_batches = output_.outer_batches,
                   .inner_batches = output_.inner_batches,
                   .steps = load_.steps,
                   .slices = variant.slices,
                   .slices_adjacent = variant.splits(SplitMode::cluster),
                   .pairing = variant.pairing,
                   .band_rows = std::max(static_cast<int>(square_rows), 1)});
}

OutputWorkspace WgmmaTiling::output_workspace(const Variant& variant, WorkspaceLayout& layout) const {
  return {problem_, output_, variant, turns({.pairing = variant.pairing}) * config_.consumer_warps(), layout};
}

double WgmmaTiling::estimated_us(const Variant& variant) const {
  const Tile& tile = config_.tile;
  const double line = static_cast<double>(bytes_of(config_.a_type, tile.k));
  const int64_t all_turns = turns(variant);
  const double waves = static_cast<double>(ceil_div(all_turns, resident_blocks(variant)));
  const double active = static_cast<double>(all_turns) / waves;
  const double sharing = active > device_.processors ? 2 : 1;
  const double a_rows =
      std::min<double>(tile.m, static_cast<double>(output_.rows)) / (variant.pairing == Pairing::share_a ? 2 : 1);
  const double b_rows =
      std::min<double>(tile.n, static_cast<double>(output_.columns)) / (variant.pairing == Pairing::share_b ? 2 : 1);
  const double multiply = sharing * tile.m * std::max(tile.n, 80) * line / 4096;
  const double fetch = (a_rows + b_rows) * line * std::max(active / 3600, sharing / 56);
  const double finish = tile.m * tile.n *
                        (store_ == StoreMode::general    ? 0.3
                         : store_ == StoreMode::elements ? 0.1
                                                         : 0.025);
  const double steps = static_cast<double>(ceil_div(load_.steps, variant.slices));
  const double cycles = waves * (steps * overlapped(multiply, fetch) + finish + 100) + (variant.slices > 1 ? 1000 : 0);
  const double bytes =
      load_.operand_bytes +
      static_cast<double>(bytes_of(part_type(problem_.out_type), output_.rows * output_.columns * output_.batches()));
  return 2 + overlapped(cycles / 1700, bytes / memory_bytes_per_us(device_)) +
         output_stage_us(problem_, output_, variant, device_);
}

}  // namespace kreg
