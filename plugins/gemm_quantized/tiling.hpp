// A kernel laid over one product: the ways to launch it, and what follows from each.
#pragma once

#include <optional>
#include <vector>

#include "common/plan/variant.hpp"
#include "common/sdk/launch.hpp"
#include "gemm_quantized/inputs.hpp"

namespace kreg {

// The choices that are made at launch.
struct Arrangement {
  Variant split;
  int across, ways;  // of warps: see params.hpp

  // Tuning files keep this number, so its digits keep their meaning: 2200403 is variant 220, 4 across and 3 ways.
  [[nodiscard]] constexpr int64_t number() const { return (split.number() * 100 + across) * 100 + ways; }
  static constexpr Arrangement of(int64_t number) {
    return {Variant::of(number / 10000), static_cast<int>(number / 100 % 100), static_cast<int>(number % 100)};
  }

  [[nodiscard]] constexpr int warps() const { return across * ways; }
  [[nodiscard]] constexpr int columns() const { return 2 * across * strip_columns; }
  [[nodiscard]] constexpr bool finishes_apart() const { return split.apart || split.splits(SplitMode::parallel); }
  [[nodiscard]] constexpr bool clustered() const { return split.splits(SplitMode::cluster); }
};

struct Geometry {
  Arrangement arrangement;
  Turns turns;  // without the ends' address
  SharedLayout shared;
  LaunchShape launch;
  int blocks_per_sm;
  double likely_turns;
};

class QuantizedTiling {
 public:
  // Keeps references to all four.
  QuantizedTiling(const QuantizedConfig& config, const kreg_problem& problem, const QuantizedInputs& inputs,
                  const kreg_device& device);

  // Those worth estimating, of which not all may fit.
  [[nodiscard]] std::vector<Arrangement> arrangements() const;
  // Null if the device lacks the shared memory, or the turns are too many.
  [[nodiscard]] std::optional<Geometry> geometry(const Arrangement& arrangement) const;
  // Of the main launch. It is in cost.cpp.
  [[nodiscard]] double estimated_us(const Geometry& geometry) const;

 private:
  [[nodiscard]] int64_t tile_columns(const Arrangement& arrangement) const;
  void add_splits(Arrangement arrangement, std::vector<Arrangement>& all) const;
  [[nodiscard]] SharedLayout stage_layout(const Arrangement& arrangement) const;
  [[nodiscard]] bool fit_stages(Geometry& geometry, bool single_turn) const;

  const QuantizedConfig& config_;
  const kreg_problem& problem_;
  const QuantizedInputs& inputs_;
  const kreg_device& device_;
  int straddles_;
  // Over all batches. Only the device knows how the rows of a grouped product fall.
  int64_t most_tile_rows_;
  double likely_batches_, likely_tile_rows_;
};

}  // namespace kreg
