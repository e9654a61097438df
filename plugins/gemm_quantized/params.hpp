// The kernels' config and parameters.
//
// A kernel computes the transposed product. The weights are the tensor cores' first operand, which may come from
// registers, and the rows of A, called tokens, are the second, which may be narrow. A tile has two halves of
// columns, and each warp has one strip of each: with gate=halves, a gate and its partner thus meet in one thread. Warps
// stand side by side, `across` the tile, in one or more `ways` that take turns along the depth.
#pragma once

#include <kreg/quantized.h>

#include "common/device/epilogue/params.hpp"
#include "common/device/scheduler/groups.hpp"

namespace kreg {

inline constexpr int strip_columns = KREG_TILED_COLUMNS;
inline constexpr int atom_depth = 16;                 // of one instruction
inline constexpr int panel_depth = KREG_TILED_DEPTH;  // of a swizzled panel of tokens
inline constexpr int step_depth = 2 * panel_depth;    // of a stage
inline constexpr int panel_atoms = panel_depth / atom_depth;
inline constexpr int step_atoms = step_depth / atom_depth;
inline constexpr int token_line_bytes = 2 * panel_depth;
inline constexpr int unit_bytes = 16;        // of one cp.async
inline constexpr int box_line_bytes = 1024;  // the most codes that TMA takes from a strip at once
inline constexpr int factor_bytes = 1024;    // of a warp's converted scales and offsets
inline constexpr int octet_tokens = 8;
inline constexpr int octet_bytes = 2 * strip_columns * octet_tokens * sizeof(float);  // of a warp's sums
inline constexpr int table_bytes = 256 * warp_size * sizeof(uint32_t);

struct QuantizedConfig {
  kreg_type type;  // of the activations
  bool wgmma;
  int tokens;
  int warps;  // that multiply. An mma.sync kernel may be launched with fewer

  static constexpr int warpgroup_warps = 4;
  static constexpr int producers = 2;  // warps of a wgmma kernel
  static constexpr int max_stages = 12;
  static constexpr int async_stages = 4;  // the most of an mma.sync kernel
  // An mma.sync warp copies its share of a panel in at most so many passes, of so many rows.
  static constexpr int token_passes = 4, pass_rows = 4;
  static constexpr int head_bytes = 1024;  // of shared memory, for barriers and the like

  [[nodiscard]] constexpr int octets() const { return tokens / octet_tokens; }
  // The atoms that are decoded before their wgmmas start together. Two such bursts are in registers.
  [[nodiscard]] constexpr int burst() const { return tokens <= 64 ? 4 : 2; }
  // Registers move only between whole warpgroups, so the two producers then come with two idle warps.
  [[nodiscard]] constexpr bool moves_registers() const { return wgmma && tokens >= 64; }
  [[nodiscard]] constexpr int producer_warps() const {
    return moves_registers() ? warpgroup_warps : wgmma ? producers : 0;
  }
};

// Each has a mainloop of its own in every kernel.
enum class Decoding : int32_t {
  u4,            // with a minimum, or a constant zero whose product with a scale is exact
  u4_less_zero,  // with any zero, which is subtracted first
  s8,
  e4m3,
  e2m1,  // only in bf16: f16 lacks the range for its shortcut
  table
};

// The cheapest way to decode often gives 2^-code times a code's value. The scales make up for 2^scale of that, and the
// epilogue for the rest. In f16 that keeps the small scales of 8-bit codes from being subnormal. It is less than the
// largest code, so a scale overflows only if that code's weight does.
struct Exponents {
  int code, scale;
};

constexpr Exponents exponents_of(kreg_type type, Decoding decoding) {
  if (decoding == Decoding::table) return {0, 0};
  if (type == KREG_TYPE_BF16) return {decoding == Decoding::e4m3 ? 120 : decoding == Decoding::e2m1 ? 126 : 133, 96};
  const int exponent = decoding == Decoding::e4m3 ? 8 : decoding == Decoding::s8 ? 6 : 0;
  return {exponent, exponent};
}

// The two usual types of scale for each decoding are converted by straight code, if there are no minimums. Those of
// e4m3 then come in groups of 16, and the others in larger ones.
inline constexpr int shortcuts = 2;

constexpr kreg_type usual_scale_type(kreg_type type, Decoding decoding, int shortcut) {
  const bool first = shortcut == 0;
  if (decoding == Decoding::e4m3) return first ? KREG_TYPE_F32 : type;
  if (decoding == Decoding::e2m1) return first ? KREG_TYPE_E8M0 : KREG_TYPE_E4M3;
  if (decoding == Decoding::table) return first ? KREG_TYPE_F32 : KREG_TYPE_E8M0;
  return first == (type == KREG_TYPE_F16) ? KREG_TYPE_F16 : KREG_TYPE_BF16;
}

struct Format {
  Decoding decoding;
  uint32_t scale_type_bit;  // tests of bits stay branches, where those of a number would become a slow table of jumps
  kreg_group_offset offset;
  int zero;
  Divisor group_atoms;
  int shortcut;          // or `shortcuts`, for none
  bool straddles_steps;  // neither a group's depth nor a step's divides the other
};

// Where the scales or the offsets lie in a stage: [half][group][column].
struct StagedGroups {
  int start, half_bytes, row_bytes, element_bytes;
};

// Shared memory. A stage starts with its tokens, as two swizzled panels.
struct SharedLayout {
  int table, first_stage;
  int stages, stage_bytes;
  int token_rows, panel_bytes;
  int codes, half_bytes, code_boxes;  // [box][half][position][box_line_bytes]
  int group_rows;
  StagedGroups scales, offsets;
  int scratch;              // for the ways' sums
  int inbox, letter_bytes;  // for those that each other block of a cluster sends to each warp
};

struct Turns {
  Groups groups;  // without ends, each batch has all the rows
  Divisor slices, tile_columns, tile_rows;
  int short_slice_steps, long_slices;
  int column_step, second_half;
  // 1 if the partners of a strip's gates lie in two strips. Each tile then comes twice, once with either.
  int straddles;
  Divisor across;
  int ways;
  bool clustered;
  uint32_t way_octets, block_octets;  // masks of every so many: see Join

  [[nodiscard]] KREG_HOST_DEVICE bool reads_weights_once() const { return tile_rows.value() == 1; }
};

// Strides count elements.
struct StridedMatrices {
  void* data = nullptr;
  int64_t batch_stride = 0, row_stride = 0, column_stride = 1;
};

// The two fast ones write rows of the kernel's own type, after no more than alpha, col_scale and a bias.
enum class OutputPath : int32_t {
  general,
  plain,
  gated,  // by silu or gelu_tanh
};

// The epilogue that the kernels have. For any other, and for the slices of a split, `out` is the workspace.
struct QuantizedOutput {
  StridedMatrices out, c;
  int64_t slice_stride = 0;
  kreg_type type = KREG_TYPE_F32;  // of both
  int columns = 0;                 // of the product
  bool paired = false;             // two neighbouring columns move as one aligned access
  OutputPath path = OutputPath::general;

  float alpha = 1, beta = 0, bias_scale = 1, out_scale = 1, slope = 0;
  const float *row_scale = nullptr, *col_scale = nullptr;
  const void* bias = nullptr;
  kreg_type bias_type = KREG_TYPE_NONE;
  int vector_stride = 0;  // between the batches of col_scale and the bias
  kreg_activation activation = KREG_ACTIVATION_NONE;
  kreg_gate gate = KREG_GATE_NONE;
  bool residual_last = false;
  DeviceScalars on_device;
};

// Strides count bytes.
struct Lines {
  const char* data;
  int64_t batch_stride, stride;

  [[nodiscard]] KREG_HOST_DEVICE const char* at(int batch, int line) const {
    return data + times(batch, batch_stride) + times(line, stride);
  }
};

// What both kinds of kernel are told.
struct QuantizedParams {
  Turns turns;
  Format format;
  SharedLayout shared;
  Lines tokens;
  const int32_t* row_index;
  int depth, last_row;  // of A
  QuantizedOutput output;
  float table[16];
};

struct QuantizedWgmmaParams {
  TensorMap tokens, codes, scales, offsets;  // each [batch][line][element]
  int token_batch_step;
  int weight_bytes;  // that a stage receives
  QuantizedParams common;
};

struct QuantizedMmaParams {
  Lines codes, scales, offsets;
  int last_strip, last_group;
  QuantizedParams common;
};

}  // namespace kreg
