#include "common/plan/wgmma_tiling.hpp"

#include <algorithm>

#include "common/plan/clusters.hpp"

namespace kreg {

WgmmaTiling::WgmmaTiling(const WgmmaConfig& config, const OutputProblem& problem, const OutputShape& output,
                         const kreg_device& device, const Load& load)
    : Tiling({config.tile.m, config.tile.n, config.tile_warps(), config.blocks_per_sm(),
              FastPath{config.store(), config.tile.n}},
             problem, output, device, load),
      config_(config) {}

bool WgmmaTiling::can_launch(const Variant& variant) const {
  if (config_.ping_pong) return !variant.uses_workspace();
  if (config_.epilogue == EpilogueKind::gating && variant.splits(SplitMode::parallel)) return false;
  return config_.epilogue == EpilogueKind::general || !variant.splits(SplitMode::serial);
}

bool WgmmaTiling::fits_cluster(int64_t slices) const {
  return slices <= max_cluster && config_.cluster_inbox_bytes(static_cast<int>(slices)) <= config_.staging_offset();
}

// Every candidate costs planning time, so only a pinned kernel offers those that are unlikely to win.
void WgmmaTiling::add_variants(Variants& variants) const {
  const bool pinned = problem_.kernel != nullptr;
  constexpr int64_t paired_rows = 512;  // with fewer, memory is the limit and not L2
  const bool loads_l2 = output_.rows * output_.batches() >= paired_rows || load_.a_lines.crowding > 0;
  if (pinned || (tiles_ * 2 > device_.processors && loads_l2)) {
    if (tile_rows_ > 1) variants.add({.multicast = Multicast::share_b});
    if (tile_columns_ > 1) variants.add({.multicast = Multicast::share_a});
  }

  if (config_.may_share_tail() && load_.even && problem_.split_k == KREG_AUTO) add_shared_tails(variants);

  // Splitting pays while it puts more SMs to work, in one wave. Fewer slices than fit can win only if they keep
  // most SMs busy, or if the slices are short.
  constexpr int short_slice_steps = 8;
  const int64_t most = most_slices();
  int last_offered = 0;
  for (const int slices : {8, 6, 4, 3, 2}) {
    const Variant clustered{slices, SplitMode::cluster};
    if (slices > most || !fits_cluster(slices) || tiles_ * slices > resident_blocks(clustered)) continue;
    const bool busy = tiles_ * slices * 4 >= int64_t{device_.processors} * 3;
    if (!pinned && last_offered > 0 && !busy && load_.steps >= int64_t{short_slice_steps} * last_offered) break;
    variants.add(clustered);
    last_offered = slices;
  }
  if (most > (pinned ? 2 : max_cluster)) {
    variants.add({static_cast<int>(most), asked_split_mode()});
    if (const Multicast multicast = even_multicast();
        multicast != Multicast::none && asked_split_mode() == SplitMode::parallel) {
      variants.add({static_cast<int>(most), SplitMode::parallel, multicast});
    }
  }
  if (most > 2 * max_cluster) variants.add({static_cast<int>(most / 2), asked_split_mode()});
  if (const int64_t fitting = slices_within_cap(problem_, output_);
      fitting > max_cluster && fitting < most && fitting != most / 2 && asked_split_mode() == SplitMode::parallel) {
    variants.add({static_cast<int>(fitting), SplitMode::parallel});
  }
}

// The multicast that shares the larger operand and leaves no tile without a partner, if there is one.
Multicast WgmmaTiling::even_multicast() const {
  const bool along_rows = tile_rows_ % 2 == 0;
  const bool along_columns = tile_columns_ % 2 == 0;
  if (along_columns && (!along_rows || config_.tile.m > config_.tile.n)) return Multicast::share_a;
  return along_rows ? Multicast::share_b : Multicast::none;
}

void WgmmaTiling::add_shared_tails(Variants& variants) const {
  if (problem_.kernel != nullptr) {
    for (const Multicast multicast : {Multicast::none, Multicast::share_b, Multicast::share_a}) {
      const Variant variant{.mode = SplitMode::tail, .multicast = multicast};
      const bool pairs =
          multicast == Multicast::none || (multicast == Multicast::share_b ? tile_rows_ : tile_columns_) > 1;
      if (pairs && shared_tail(variant).shape.shares > 0) variants.add(variant);
    }
    return;
  }

  constexpr int many_rows = 32;  // beside which one tile without a partner hardly counts
  Variant variant{.mode = SplitMode::tail, .multicast = even_multicast()};
  if (variant.multicast == Multicast::none && tile_rows_ > many_rows) variant.multicast = Multicast::share_b;
  const SharedTail& tail = shared_tail(variant);
  if (tail.shape.shares > 0 && tail.steps < static_cast<double>(load_.steps)) variants.add(variant);
}

const SharedTail& WgmmaTiling::shared_tail(const Variant& variant) const {
  if (!known_tail_ || known_tail_->first != variant.number()) known_tail_.emplace(variant.number(), best_tail(variant));
  return known_tail_->second;
}

int WgmmaTiling::resident_blocks(const Variant& variant) const {
  const int cluster = variant.splits(SplitMode::cluster) ? variant.slices : 1;
  return std::max(sms_for_clusters(device_, cluster) * blocks_per_sm_, cluster);
}

LaunchShape WgmmaTiling::launch_shape(const Variant& variant) const {
  const int cluster = variant.splits(SplitMode::cluster)     ? variant.slices
                      : variant.multicast != Multicast::none ? 2
                                                             : 1;
  int64_t blocks = turns(variant);
  // Slices that wait for each other get a block each. Otherwise blocks stay, as few as need no further wave.
  if (variant.shares_tail()) {
    blocks = tail(variant).blocks();
  } else if (variant.slices == 1 || variant.mode == SplitMode::parallel) {
    blocks = round_up(evened(blocks, resident_blocks(variant)), cluster);
  }
  return {.blocks = blocks, .threads = config_.threads(), .shared_bytes = config_.shared_bytes(), .cluster = cluster};
}

}  // namespace kreg
