// A narrow kernel laid over one product, whatever the operation.
#pragma once

#include <array>

#include "common/device/stages/narrow_config.hpp"
#include "common/plan/variant.hpp"
#include "common/sdk/launch.hpp"

namespace kreg {

inline constexpr std::array narrow_variants{Variant{}, Variant{.slices = NarrowConfig::warps}};

// Strides count elements.
struct NarrowShape {
  struct Axis {
    int64_t size, stride;
  };
  Axis lines, depth;
  int64_t inner_stride = 0, outer_stride = 0;
};

// With the widest access that the shape allows, at an address that is a multiple of `align`.
NarrowMatrix narrow_matrix(const NarrowConfig& config, const NarrowShape& shape, int align);

class NarrowTiling {
 public:
  NarrowTiling(const NarrowConfig& config, const NarrowMatrix& a, const NarrowMatrix& b, int64_t batches,
               const Variant& variant);

  [[nodiscard]] bool fits(const kreg_device& device) const;
  [[nodiscard]] const NarrowInputs& inputs() const { return inputs_; }
  [[nodiscard]] int64_t blocks() const { return inputs_.sliced ? tiles_ : ceil_div(tiles_, NarrowConfig::warps); }

  // What an operation's own epilogue takes.
  struct Ending {
    double cycles;                     // of an SM, for one tile
    double join_cycles, join_latency;  // of a sliced tile
  };
  // `bytes` cross the bus.
  [[nodiscard]] double estimated_us(const Ending& ending, double bytes, const kreg_device& device) const;

 private:
  [[nodiscard]] int steps() const { return ceil_div(inputs_.a.depth, config_.step_depth()); }
  [[nodiscard]] double load_cycles(const NarrowMatrix& matrix) const;

  NarrowConfig config_;
  int64_t tiles_;
  NarrowInputs inputs_;
};

}  // namespace kreg
