// Loads the tiles of plain matrices for the SIMT and mma.sync mainloops.
#pragma once

#include "common/portable/config.hpp"
#include "common/portable/copies.cuh"
#include "common/portable/matrix.hpp"

namespace kreg {

// Lines must be made of whole units, or padded with zeros up to one.
template <StagedOperand Operand>
class MatrixReader {
 public:
  // `tile` counts the operand's tiles along its rows.
  KREG_DEVICE MatrixReader(const StridedMatrix& matrix, const Work& work, int tile) : matrix_(matrix) {
    constexpr StagedOperand operand = Operand;
    first_unit_ = operand.first_unit(threadIdx.x, matrix.depth_stride < matrix.row_stride);
    const int row = (tile * operand.extent + first_unit_.row) / parts;
    const int depth = work.first_step * operand.depth + first_unit_.depth;
    rows_left_ = matrix.rows - row;
    depth_left_ = min(matrix.depth - work.first_step * operand.depth, work.steps * operand.depth) - first_unit_.depth;
    const bool imaginary = parts == 2 && (first_unit_.row % 2 != 0) != matrix.conjugate;
    const int64_t offset = times(work.batch.outer, matrix.outer_stride) + times(work.batch.inner, matrix.inner_stride) +
                           times(row, matrix.row_stride) + times(depth / packing, matrix.depth_stride) +
                           (imaginary ? matrix.imaginary_offset : 0);
    address_ = static_cast<const char*>(matrix.data) + offset * element_bytes;
  }

  KREG_DEVICE Spot first_unit() const { return first_unit_; }

  KREG_DEVICE Source source(int pass) const {
    const Spot by = StagedOperand(Operand).pass_offset(pass);
    if constexpr (Operand.gathered || Operand.k_major) {
      return {after(by.row / parts, matrix_.row_stride), by.row / parts < (depth_left_ > 0 ? rows_left_ : 0)};
    } else {
      return {after(by.depth, matrix_.depth_stride), by.depth < (rows_left_ > 0 ? depth_left_ : 0)};
    }
  }

  KREG_DEVICE void advance() {
    address_ = after(Operand.depth / packing, matrix_.depth_stride);
    depth_left_ -= Operand.depth;
  }

  // One kernel serves both 8-bit floats, and one both 8-bit integers.
  KREG_DEVICE uint32_t widen(uint32_t bits) const {
    if constexpr (is_fp8(Operand.type)) {
      return matrix_.type == KREG_TYPE_E4M3 ? widened<KREG_TYPE_E4M3>(bits) : widened<KREG_TYPE_E5M2>(bits);
    } else if constexpr (is_integer(Operand.type)) {
      return matrix_.type == KREG_TYPE_S8 ? widened<KREG_TYPE_S8>(bits) : bits;
    } else {
      return widened<Operand.type>(bits);
    }
  }

  KREG_DEVICE bool conjugate() const { return matrix_.conjugate; }

 private:
  static constexpr int parts = is_complex(Operand.type) ? 2 : 1;
  static constexpr int packing = Operand.type == KREG_TYPE_B1 ? 8 : 1;
  static constexpr int element_bytes = bytes_of(part_type(Operand.type), 1);

  // Left to itself, the compiler keeps every pass's product in registers.
  KREG_DEVICE const char* after(int count, uint32_t stride) const {
    const char* address = address_;
    if (count > 0) asm("mad.wide.u32 %0, %1, %2, %0;" : "+l"(address) : "r"(stride), "r"(count * element_bytes));
    return address;
  }

  const StridedMatrix& matrix_;
  Spot first_unit_;
  const char* address_;
  int rows_left_, depth_left_;
};

template <PortableConfig Config>
struct MatrixPairLoader {
  using Params = MatrixPair;

  MatrixReader<Config.a()> a;
  MatrixReader<Config.b()> b;

  KREG_DEVICE MatrixPairLoader(const Params& params, const Work& work)
      : a(params.a, work, work.tile_row), b(params.b, work, work.tile_column) {}

  KREG_DEVICE int conjugates() const { return a.conjugate() + b.conjugate(); }
};

}  // namespace kreg
