#include "common/sdk/tensor_maps.hpp"

#include <algorithm>
#include <bit>

#include "common/sdk/driver.hpp"

namespace kreg {
namespace {

// Only the width matters, except that TMA rounds tf32 where the tensor cores would truncate it.
CUtensorMapDataType data_type(kreg_type type) {
  if (type == KREG_TYPE_TF32) return CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  switch (bytes_of(type, 1)) {
    case 1: return CU_TENSOR_MAP_DATA_TYPE_UINT8;
    case 2: return CU_TENSOR_MAP_DATA_TYPE_UINT16;
    default: return CU_TENSOR_MAP_DATA_TYPE_UINT32;
  }
}

CUtensorMapSwizzle swizzle(const Box& box) {
  switch (box.swizzle_bytes) {
    case 128: return CU_TENSOR_MAP_SWIZZLE_128B;
    case 64: return CU_TENSOR_MAP_SWIZZLE_64B;
    case 32: return CU_TENSOR_MAP_SWIZZLE_32B;
    default: return CU_TENSOR_MAP_SWIZZLE_NONE;
  }
}

template <size_t Rank>
struct Axes {
  std::array<cuuint64_t, Rank> sizes{};
  std::array<cuuint64_t, Rank - 1> strides{};

  Axes(const std::array<int64_t, Rank>& all_sizes, const std::array<int64_t, Rank - 1>& stride_bytes) {
    std::copy(all_sizes.begin(), all_sizes.end(), sizes.begin());
    for (size_t axis = 1; axis < Rank; ++axis)
      strides[axis - 1] = sizes[axis] == 1 ? tma_alignment : stride_bytes[axis - 1];
  }
};

}  // namespace

TensorMap encode(const TiledShape& shape, const Box& box, const void* data) {
  const Axes<4> axes(shape.sizes, shape.stride_bytes);
  const std::array<cuuint32_t, 4> sides{static_cast<cuuint32_t>(box.length), static_cast<cuuint32_t>(box.lines),
                                        static_cast<cuuint32_t>(box.planes), 1};
  constexpr std::array<cuuint32_t, 4> steps{1, 1, 1, 1};
  CUtensorMap map;
  KREG_DRIVER(cuTensorMapEncodeTiled, &map, data_type(shape.type), 4, const_cast<void*>(data), axes.sizes.data(),
              axes.strides.data(), sides.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle(box),
              CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return std::bit_cast<TensorMap>(map);
}

TensorMap encode(const Im2colShape& shape, const Box& box, const void* data) {
  const Axes<5> axes(shape.sizes, shape.stride_bytes);
  std::array<cuuint32_t, 5> steps{1, 1, 1, 1, 1};
  std::copy_n(shape.steps.begin(), shape.spatial_axes, steps.begin() + 1);
  CUtensorMap map;
  KREG_DRIVER(cuTensorMapEncodeIm2col, &map, data_type(shape.type), shape.spatial_axes + 2, const_cast<void*>(data),
              axes.sizes.data(), axes.strides.data(), shape.lower.data(), shape.upper.data(), box.length, box.lines,
              steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle(box), CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
              CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return std::bit_cast<TensorMap>(map);
}

}  // namespace kreg
