#include "common/wgmma/tiling.hpp"

#include <algorithm>

#include "common/host/cost.hpp"

namespace kreg {
namespace {

constexpr int max_cluster = 8;

}  // namespace

WgmmaTiling::WgmmaTiling(const WgmmaConfig& config, const kreg_problem& problem, const OutputShape& output,
                         const kreg_device& device, const Load& load)
    : Tiling({config.tile.m, config.tile.n, config.consumer_warps(), config.blocks_per_processor(),
              FastPath{config.out_type, true, config.tile.n}},
             problem, output, device, load),
      config_(config) {}

bool WgmmaTiling::fits_cluster(int64_t slices) const {
  return slices <= max_cluster && config_.cluster_inbox_bytes(static_cast<int>(slices)) <= config_.staging_offset();
}

void WgmmaTiling::add_variants(Variants& variants) const {
  if (tiles_ * 2 > device_.processors || problem_.kernel != nullptr) {
    if (tile_rows_ > 1) variants.add({.pairing = Pairing::share_b});
    if (tile_columns_ > 1 && load_.may_share_a) variants.add({.pairing = Pairing::share_a});
  }

  // Splitting pays while it puts more processors to work.
  const int64_t most = most_slices();
  for (const int slices : {2, 3, 4, 6, 8}) {
    if (slices <= most && fits_cluster(slices)) variants.add({slices, SplitMode::cluster});
  }
  if (most > 2) variants.add({static_cast<int>(most), asked_split_mode()});
  if (most > 2 * max_cluster) variants.add({static_cast<int>(most / 2), asked_split_mode()});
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
