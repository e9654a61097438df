// The kernels around a product, from configs/plugins/helpers. They take storage types at run time.
#pragma once

#include "common/device/epilogue/params.hpp"
#include "common/sdk/table.hpp"

namespace kreg {

inline constexpr int helper_threads = 256;

// ---- finish: adds up the slices in epilogue.split, of which there may be none, and runs the general epilogue ----

struct FinishConfig {
  kreg_type sum_type;
};

struct FinishParams {
  EpilogueParams epilogue;
  int pieces;
  Divisor pieces_per_strip, strips, inner_batches;
  int warps_per_piece;  // a power of two
  bool plain;           // f32 sums go out as they are, in whole aligned runs of f16, bf16 or f32
};

extern const Rows<FinishConfig> finish_rows;

// ---- repack: copies matrices into packed rows of whole 16-byte units, padded with zeros ----

struct NoConfig {};

// A complex product is a real one, of A as `pairs` and B as `blocks`, whose result is the complex one, interleaved.
enum class ComplexForm : int32_t {
  none,
  pairs,   // each number becomes (re, im)
  blocks,  // each number becomes (re, -im) in one row and (im, re) in the next
};

struct RepackParams {
  Tensor from;  // in parts, if complex. 4-bit elements are widened to bytes
  RowRadix row_radix;
  ComplexForm complex = ComplexForm::none;
  bool conjugate = false;
  int64_t imaginary_offset = 0;

  void* to = nullptr;
  int columns = 0;            // that exist, of a packed row
  int units = 0;              // of all matrices together
  bool down_columns = false;  // neighbouring threads take neighbouring rows, which lie side by side in the source
  Divisor unit_pairs_per_row, rows, inner_batches;
};

extern const Rows<NoConfig> repack_rows;

// ---- sum_rows: the sum of each row of A and of B, for zero points and the Hamming distance ----

struct SummedRows {
  Tensor from;  // s8, u8, s32 or b1, in contiguous rows aligned to 16 bytes
  int32_t* sums = nullptr;
  int count = 0;
  Divisor rows, inner_batches;
};

struct SumRowsParams {
  SummedRows operands[2];
  int row_bytes;
};

extern const Rows<NoConfig> sum_rows_rows;

}  // namespace kreg
