// The host's side of RowWindow: a tensor map whose boxes can start or end with any group of rows.
#pragma once

#include "common/sdk/tensor_maps.hpp"

namespace kreg {

// The second axis of `matrices` has the rows. The window slides along the third, which must be unused.
constexpr TiledShape with_row_window(TiledShape matrices, int64_t height) {
  if (matrices.sizes[1] == 1) matrices.stride_bytes[0] = tma_alignment;
  matrices.sizes[2] = matrices.sizes[1];
  matrices.sizes[1] = height;
  matrices.stride_bytes[1] = matrices.stride_bytes[0];
  return matrices;
}

}  // namespace kreg
