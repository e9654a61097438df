// Which offsets a strided array holds. Whether elements coincide and whether operands overlap both come down to this.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace kreg::core {

struct Axis {
  int64_t count = 1;
  int64_t stride = 0;
};

// The question is NP-complete, so the search is bounded. Only many strides that share no structure leave it open.
enum class Answer : uint8_t { no, undecided, yes };

inline constexpr size_t max_search_axes = 10;

// Whether some element lies at `offset`. No count may be 0 and no stride negative, and the extent must be under 2^62.
Answer holds_offset(std::span<const Axis> axes, int64_t offset);

// Whether any element shares its offset with one that is further along the last axis. The extent must be under 2^61.
Answer last_axis_collides(std::span<const Axis> axes);

}  // namespace kreg::core
