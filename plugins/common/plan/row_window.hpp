// The host's side of RowWindow: a tensor map whose boxes can end with any group of rows.
#pragma once

#include "common/device/scheduler/groups.hpp"
#include "common/sdk/tensor_maps.hpp"

namespace kreg {

struct WindowedShape {
  TiledShape shape;

  // The second axis of `matrices` has the rows. The window slides along the third, which must be unused.
  explicit WindowedShape(const TiledShape& matrices) : shape(matrices) {
    if (matrices.sizes[1] == 1) shape.stride_bytes[0] = tma_alignment;
    shape.sizes[1] = RowWindow::rows;
    shape.sizes[2] = matrices.sizes[1] + 1;
    shape.stride_bytes[1] = shape.stride_bytes[0];
  }

  // The map's address, for matrices at `data`.
  [[nodiscard]] const void* start(const void* data) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): it lies outside the matrix, where no pointer arithmetic may go
    return reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(data) - RowWindow::rows * shape.stride_bytes[0]);
  }
};

}  // namespace kreg
