// Encodes TMA descriptors. A plan keeps their shapes, and each run adds the address.
#pragma once

#include <array>

#include "common/tensor_map.hpp"
#include "common/types.hpp"

namespace kreg {

// TMA's rule for every address and stride.
inline constexpr int tma_alignment = 16;
inline constexpr int64_t tma_max_stride_bytes = (int64_t{1} << 40) - tma_alignment;

// What one copy moves: `lines` of `length` contiguous elements. In shared memory, swizzled lines lie the swizzle's
// width apart even if they are shorter.
struct Box {
  int length = 0, lines = 0;
  int swizzle_bytes = 0;
  int planes = 1;  // along the third axis of a tiled map

  [[nodiscard]] constexpr bool empty() const { return length == 0 || lines == 0; }
};

// Axes go innermost first, and the first is contiguous. A b1 tensor is described in bytes.
struct TiledShape {
  kreg_type type;
  std::array<int64_t, 4> sizes;
  std::array<int64_t, 3> stride_bytes;  // of the later axes; ignored where the size is 1
};

// Channels, two or three spatial axes, images.
struct Im2colShape {
  kreg_type type;
  int spatial_axes;
  std::array<int64_t, 5> sizes;
  std::array<int64_t, 4> stride_bytes;
  // Where windows start: from `lower` to the last pixel plus `upper`, `steps` apart.
  std::array<int, 3> lower, upper, steps;
};

TensorMap encode(const TiledShape& shape, const Box& box, const void* data);
TensorMap encode(const Im2colShape& shape, const Box& box, const void* data);

}  // namespace kreg
