// Loads the tiles of plain matrices for the SIMT and mma.sync mainloops.
#pragma once

#include "common/device/stages/copies.cuh"
#include "common/device/stages/matrix.hpp"
#include "common/device/stages/portable_config.hpp"

namespace kreg {

// Lines must be made of whole units, or padded with zeros up to one.
//
// A copy reads its address only once the loads from shared memory ahead of it are through, and a warp that overwrites
// that register sooner stalls. With `AddressPerPass`, each is left alone for a whole step. Otherwise each address
// follows from the one before, which takes far fewer registers.
template <StagedOperand Operand, bool AddressPerPass = false>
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
    const char* first = matrix.address(work.batch, row, depth / packing) + (imaginary ? matrix.imaginary_offset : 0);
#pragma unroll
    for (int pass = 0; pass < addresses; ++pass)
      addresses_[pass] = first + line(pass) * line_stride() - (AddressPerPass ? step_stride() : 0);
  }

  KREG_DEVICE Spot first_unit() const { return first_unit_; }

  KREG_DEVICE Source source(int pass) {
    if (pass == 0) {
      lines_left_ = passes_along_rows ? (depth_left_ > 0 ? rows_left_ : 0) : (rows_left_ > 0 ? depth_left_ : 0);
      asm volatile("" : "+r"(lines_left_));
    }
    const char*& address = addresses_[pass % addresses];
    if constexpr (AddressPerPass) {
      move(address, step_stride());
    } else if (pass > 0) {
      move(address, (line(pass) - line(pass - 1)) * line_stride());
    }
    return {address, line(pass) < lines_left_};
  }

  KREG_DEVICE void advance() {
    if constexpr (!AddressPerPass) move(addresses_[0], step_stride() - line(passes - 1) * line_stride());
    depth_left_ -= Operand.depth;
  }

  // One kernel serves both 8-bit floats, and one both 8-bit integers.
  KREG_DEVICE uint32_t widen(uint32_t bits) const {
    if constexpr (is_fp8(Operand.type)) {
      return matrix_.type == KREG_TYPE_E4M3 ? widened<KREG_TYPE_E4M3>(bits) : widened<KREG_TYPE_E5M2>(bits);
    } else if constexpr (is_integer(Operand.type)) {
      return matrix_.type == KREG_TYPE_S8 ? widened<KREG_TYPE_S8>(bits) : bits;
    } else {
      return widened<part_type(Operand.type)>(bits);
    }
  }

  KREG_DEVICE bool conjugate() const { return matrix_.conjugate; }

 private:
  static constexpr int parts = is_complex(Operand.type) ? 2 : 1;
  static constexpr int packing = Operand.type == KREG_TYPE_B1 ? 8 : 1;
  static constexpr int passes = Operand.passes();
  static constexpr int addresses = AddressPerPass ? passes : 1;
  static constexpr bool passes_along_rows = Operand.gathered || Operand.k_major;

  static KREG_DEVICE int line(int pass) {
    const Spot by = StagedOperand(Operand).pass_offset(pass);
    return by.row / parts + by.depth;
  }
  KREG_DEVICE int64_t line_stride() const { return passes_along_rows ? matrix_.row_stride : matrix_.depth_stride; }
  KREG_DEVICE int64_t step_stride() const { return Operand.depth / packing * matrix_.depth_stride; }
  static KREG_DEVICE void move(const char*& address, int64_t bytes) {
    asm("add.s64 %0, %0, %1;" : "+l"(address) : "l"(bytes));
  }

  const StridedMatrix& matrix_;
  Spot first_unit_;
  const char* addresses_[addresses];
  int rows_left_, depth_left_, lines_left_;
};

template <PortableConfig Config>
struct MatrixPairLoader {
  using Params = MatrixPair;
  static constexpr int most_addresses = 12;  // that fit beside a tile's sums, in every layout
  static constexpr bool address_per_pass =
      Config.has_address_per_pass(compiled_arch) && Config.a().passes() + Config.b().passes() <= most_addresses;

  MatrixReader<Config.a(), address_per_pass> a;
  MatrixReader<Config.b(), address_per_pass> b;

  KREG_DEVICE MatrixPairLoader(const Params& params, const Work& work)
      : a(params.a, work, work.tile_row), b(params.b, work, work.tile_column) {}

  KREG_DEVICE int conjugates() const { return a.conjugate() + b.conjugate(); }
};

}  // namespace kreg
