// What a kernel is told about its output. The host reduces every epilogue of docs/operations.md to
//
//   x   = sum * integer_factor + integer_offset + the integer terms      (integer sums only; wraps)
//   v   = alpha * x, multiplied by or added to each further term in turn, with the activation between two of them
//   out = convert(v * out_scale)
//
// Rows and columns are the kernel's own: a column-major output arrives transposed, and a complex one as twice as many
// real columns.
#pragma once

#include "common/tensor_map.hpp"
#include "common/types.hpp"
#include "common/view.hpp"

namespace kreg {

// A scalar, converted ahead for each kind of arithmetic.
struct Number {
  double f64 = 0;
  float f32 = 0;
  int32_t s32 = 0;

  template <class T>
  [[nodiscard]] KREG_HOST_DEVICE constexpr T as() const {
    if constexpr (std::is_same_v<T, double>) return f64;
    if constexpr (std::is_same_v<T, float>) return f32;
    if constexpr (std::is_integral_v<T>) return static_cast<T>(s32);
  }
};

// Numbers in device memory, of the epilogue's real type, that multiply a scalar. Those that are null come last.
template <int N>
struct DeviceFactors {
  const void* numbers[N] = {};

  [[nodiscard]] KREG_HOST_DEVICE constexpr bool exist() const { return numbers[0] != nullptr; }

  template <class Real>
  [[nodiscard]] KREG_HOST_DEVICE Real times(Real scalar) const {
    for (const void* number : numbers) scalar *= number != nullptr ? *static_cast<const Real*>(number) : Real{1};
    return scalar;
  }
};

// A 0 among those of alpha or beta hides the sums or C, even if they are not finite.
struct DeviceScalars {
  DeviceFactors<3> alpha;
  DeviceFactors<2> beta;
  DeviceFactors<1> out_scale;

  [[nodiscard]] constexpr bool exist() const { return alpha.exist() || beta.exist() || out_scale.exist(); }
};

struct Tensor {
  void* data = nullptr;
  View view;
  kreg_type type = KREG_TYPE_NONE;
};

enum class TermRole : int32_t { multiply, add, mask, derivative };

// A bias, a scale vector, C, the mask or a zero-point correction. An added term counts as factor * (element - zero).
struct Term {
  Tensor tensor;
  TermRole role = TermRole::add;
  float zero = 0;
  Number factor;
};

// Rounds, adds the zero point and saturates. The bounds are those of the type, less the zero point.
struct Quantizer {
  // How the bounds and the zero point compare with a plain conversion to the fast path's byte.
  enum class Fit : int32_t { other, narrower, same };

  int32_t lowest = 0, highest = 0, zero = 0;
  Fit fit = Fit::other;
};

enum class StoreMode : int32_t {
  general,   // the rolled routine; the others are the fast path's ways out of shared memory
  boxes,     // TMA
  elements,  // one element a lane, at any alignment
  planes,    // the same with the lanes along the rows, for an output in which each column is contiguous
  vectors,   // units of 16 bytes
  quads,     // units of bytes whose columns come in blocks of four
  nibbles,   // units of bytes, packed into half their size
};

KREG_HOST_DEVICE constexpr bool moves_in_units(StoreMode mode) { return mode >= StoreMode::vectors; }

// Which terms the fast path finds where.
struct FastTerms {
  static constexpr int absent = -1;
  int row_scale = absent, column_scale = absent, row_add = absent, column_add = absent, residual = absent;
  bool plain = true;         // the sums need only converting
  bool direct = false;       // or at most the columns' passes and relu, and leave by TMA in the kernel's type
  bool by_rows = false;      // a pass for the rows' terms, which takes alpha along
  bool by_columns = false;   // a pass for what is added to the columns, or for alpha alone
  bool activates = false;    // a pass for the activation
  bool rectifies = false;    // the conversion applies relu
  bool scales_last = false;  // out_scale could not be folded into the other factors
  int element_shift = 0;     // from elements of the output to bytes

  // The residual again, where the fast path finds it without an index.
  bool residual_last = false;  // it follows the activation
  float residual_zero = 0;
  Number beta;
  const char* residual_data = nullptr;
  View residual_view;
};

enum class SplitMode : int32_t {
  parallel,  // each slice stores its sums, and a second launch finishes them
  serial,    // slices add to one running sum in turn, and the last finishes it
  cluster,   // slices are the blocks of a cluster, and meet in shared memory
  tail,      // only the last wave's tiles are split: see common/device/scheduler/tail.hpp
};

// Unfinished sums in the workspace, in the accumulator's type. Rows are padded, so that whole runs can be accessed.
struct Partials {
  void* data = nullptr;
  int64_t slice_stride = 0, batch_stride = 0, row_stride = 0;
};

// Each warp tile of a shared tail has room for the sums of its owner and of each share, and a count of those that are
// there. A count stands as `token` plus the number, and any other value means none. Being 56 random bits, the token is
// in no workspace by chance, so the counts need no clearing.
struct Handover {
  static constexpr uint64_t count_bits = 0xff;

  int first_number = 0, warp_tiles = 0;  // the tail's range of WarpPlace::number
  int shares = 0;
  void* sums = nullptr;
  uint64_t* counts = nullptr;
  uint64_t token = 0;
};

struct Split {
  bool joins = false;  // some sums do not go straight to the output
  int slices = 1;
  SplitMode mode = SplitMode::parallel;
  Partials partials;
  bool bare = false;  // an output that is the sums as they are goes out as the partials of one slice
  // Serial: the blocks that have started, then the slices that are done of each warp tile. Cleared before the launch.
  int* tickets = nullptr;
  int* turns = nullptr;
  Handover handover;
};

struct EpilogueParams {
  static constexpr int max_terms = 7;

  TensorMap out_map;  // for StoreMode::boxes
  Divisor box_rows;   // of one image, if the boxes hold blocks
  Tensor out;
  int rows = 0, columns = 0;
  int inner_batches = 1;
  int columns_per_inner_batch = 0;  // a group's channels follow those of the groups before it
  RowRadix row_radix;
  MissingRows missing_rows;

  StoreMode store = StoreMode::general;
  FastTerms fast;
  Split split;

  bool exact = false;  // integer arithmetic throughout: x, after relu and the mask, is the result
  kreg_activation activation = KREG_ACTIVATION_NONE;
  kreg_activation derivative = KREG_ACTIVATION_NONE;  // of the term in that role; relu's is a plain mask
  int32_t integer_factor = 1, integer_offset = 0;
  Number alpha, alpha_imag, beta_imag, out_scale, slope;
  DeviceScalars on_device;
  void* pre_activation = nullptr;  // stored as `out` is
  Quantizer quantizer;

  // Column sums, one "slice" for each piece that a warp finishes. A transposed problem sums along its rows instead.
  Partials sums;
  bool sums_along_rows = false;

  int integer_terms = 0;  // these come first
  int early_terms = 0;    // all that precede the activation
  int term_count = 0;
  Term terms[max_terms];
};

// A warp finishes its tile in strips of 16 rows, and the general routine a strip in pieces 128 bytes of sums wide,
// of which a lane takes two runs.
inline constexpr int strip_rows = 16;
inline constexpr int piece_bytes = 128;
inline constexpr int run_bytes = 32;
inline constexpr int staging_buffer_bytes = strip_rows * piece_bytes;

// What a kernel's fast path is compiled for.
struct StoreConfig {
  kreg_type type;    // the kernel's own output type; KREG_TYPE_NONE leaves the path out
  bool tma = false;  // takes two staging buffers instead of one
  // May keep the end of a tile until the tensor cores are busy with the next one.
  int spare_registers = 0;
  bool unrolls_units = true;
  // For f32. Given a second way for such accumulators to leave, ptxas ignores their banks in a loop of FFMAs.
  bool shares_general_loop = false;
  bool reads_ahead = false;  // has registers for the start of a residual while the products run

  [[nodiscard]] KREG_HOST_DEVICE constexpr int staging_bytes() const { return (tma ? 2 : 1) * staging_buffer_bytes; }
};

// TMA stores bytes in blocks of 4 or 32 columns from chunks of this width. Its map then counts words along a block's
// rows, then blocks, then images.
inline constexpr int blocked_box_bytes = 64;

// The bytes of a row in one chunk of the unrolled stores: the widest swizzle that divides the warp's tile, up to the 64
// columns whose values fit in registers beside the sums.
KREG_HOST_DEVICE constexpr int fast_chunk_bytes(kreg_type out_type, int warp_columns) {
  const auto row_bytes = static_cast<int>(bytes_of(out_type, warp_columns));
  return row_bytes % 128 == 0 && kreg_type_bits(out_type) > 8 ? 128 : row_bytes % 64 == 0 ? 64 : 32;
}

}  // namespace kreg
