// A wgmma kernel laid over one product.
#pragma once

#include <optional>

#include "common/device/stages/wgmma_config.hpp"
#include "common/plan/cost.hpp"
#include "common/plan/shared_tail.hpp"
#include "common/plan/tiling.hpp"

namespace kreg {

class WgmmaTiling final : public Tiling {
 public:
  // Keeps references to all but `load`.
  WgmmaTiling(const WgmmaConfig& config, const OutputProblem& problem, const OutputShape& output,
              const kreg_device& device, const Load& load);

  [[nodiscard]] LaunchShape launch_shape(const Variant& variant) const override;

 private:
  void add_variants(Variants& variants) const override;
  [[nodiscard]] double estimated_us(const Variant& variant) const override;
  [[nodiscard]] bool can_launch(const Variant& variant) const override;
  [[nodiscard]] int resident_blocks(const Variant& variant) const override;
  [[nodiscard]] Tail::Shape tail(const Variant& variant) const override { return shared_tail(variant).shape; }
  [[nodiscard]] bool fits_cluster(int64_t slices) const;
  [[nodiscard]] Multicast even_multicast() const;
  void add_shared_tails(Variants& variants) const;

  struct Step {
    double cycles, stage_bytes, fetched_bytes;
  };
  // With `running` blocks on the GPU, of which an SM has `per_sm`.
  [[nodiscard]] Step step_of(const Variant& variant, double running, double per_sm) const;

  // Of one tile's epilogue.
  [[nodiscard]] double finish_cycles(const Variant& variant) const;

  [[nodiscard]] double busy_cycles(const Variant& variant, double waves, double all_steps, double step) const;

  // Of the block that takes the most, where an average turn has `steps`.
  [[nodiscard]] double busiest_steps(const Variant& variant, double waves, double steps) const;

  [[nodiscard]] const SharedTail& shared_tail(const Variant& variant) const;
  [[nodiscard]] SharedTail best_tail(const Variant& variant) const;

  const WgmmaConfig& config_;
  mutable std::optional<std::pair<int64_t, SharedTail>> known_tail_;  // of the last variant that was asked about
};

// Blocks that leave room for the next kernel's start early, with time to spare for a prefetch. Past a few microseconds
// of memory traffic, the last lines asked for would hold up the first step's.
constexpr bool worth_prefetching(const WgmmaConfig& config, int64_t input_bytes) {
  return config.blocks_per_sm() > 1 && input_bytes <= 6 << 20;
}

// Of an operand whose contiguous side has `length` elements and repeats after `stride`. A box along it can end on any
// multiple of `grain` elements.
inline Tiling::Lines lines_of(const OperandTile& tile, int64_t length, int64_t stride, int64_t grain) {
  constexpr int64_t cache_line = 128;
  const auto boxes = static_cast<double>(ceil_div(length, tile.line_elements()));
  // Lines start on any multiple of `apart` within a cache line, each as often as the others.
  const int64_t starts = bytes_of(tile.type, stride) | cache_line;
  const int64_t apart = starts & -starts;
  const double bytes = static_cast<double>(bytes_of(tile.type, length)) / boxes;
  return {.straddling_share = std::max(bytes - static_cast<double>(apart), 0.0) / cache_line,
          .cut_share = (length & (grain - 1)) != 0 ? 1 / boxes : 0,
          .crowding = tile.k_major ? 0 : crowding_of(bytes_of(tile.type, stride)),
          .splits_sectors = apart < sector_bytes};
}

}  // namespace kreg
