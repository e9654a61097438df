// A wgmma kernel laid over one product.
#pragma once

#include <optional>

#include "common/host/tiling.hpp"
#include "common/wgmma/config.hpp"

namespace kreg {

class WgmmaTiling final : public Tiling {
 public:
  // Keeps references to all but `load`.
  WgmmaTiling(const WgmmaConfig& config, const kreg_problem& problem, const OutputShape& output,
              const kreg_device& device, const Load& load);

  [[nodiscard]] LaunchShape launch_shape(const Variant& variant) const override;

 private:
  void add_variants(Variants& variants) const override;
  [[nodiscard]] double estimated_us(const Variant& variant) const override;
  [[nodiscard]] int resident_blocks(const Variant& variant) const override;
  [[nodiscard]] Tail::Shape tail(const Variant& variant) const override { return shared_tail(variant).shape; }
  [[nodiscard]] bool fits_cluster(int64_t slices) const;
  [[nodiscard]] Pairing even_pairing() const;
  void add_shared_tails(Variants& variants) const;

  struct Step {
    double cycles, stage_bytes, fetched_bytes;
  };
  // With `running` blocks on the GPU, of which a processor has `per_processor`.
  [[nodiscard]] Step step_of(const Variant& variant, double running, double per_processor) const;

  // The quickest way to share the last wave, and how long that wave then is. Without shares if there is none.
  struct SharedTail {
    Tail::Shape shape;
    double steps = 0;
  };
  [[nodiscard]] const SharedTail& shared_tail(const Variant& variant) const;
  [[nodiscard]] SharedTail best_tail(const Variant& variant) const;

  const WgmmaConfig& config_;
  mutable std::optional<std::pair<int64_t, SharedTail>> known_tail_;  // of the last variant that was asked about
};

// Blocks that leave room for the next kernel's start early, with time to spare for a prefetch. Past a few microseconds
// of memory traffic, the last lines asked for would hold up the first step's.
constexpr bool worth_prefetching(const WgmmaConfig& config, int64_t input_bytes) {
  return config.blocks_per_processor() > 1 && input_bytes <= 6 << 20;
}

// Of an operand whose contiguous side has `length` elements, and repeats after `stride`.
inline Tiling::Lines lines_of(const OperandTile& tile, int64_t length, int64_t stride) {
  const auto is_ragged = [&](int64_t elements) { return (bytes_of(tile.type, elements) & (tile.line_bytes - 1)) != 0; };
  return {.straddle = is_ragged(stride),
          .cut_share = is_ragged(length) ? 1.0 / static_cast<double>(ceil_div(length, tile.line_elements())) : 0};
}

// The TMA box of one panel. Of a shared tile, each block of the pair fetches half.
constexpr std::array<int, 2> panel_box(const OperandTile& tile, bool shared) {
  return {tile.line_bytes / static_cast<int>(bytes_of(tile.type, 1)), tile.lines() / (shared ? 2 : 1)};
}

}  // namespace kreg
