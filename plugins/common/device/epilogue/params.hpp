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

// How the fast paths finish a tile. All but the first take no scalars from the device, and leave by TMA.
enum class Path : int32_t {
  fused,
  direct,  // at most a bias and relu, into the kernel's own type; it may also leave in units
  // The unswitched copies of the fused path. Each may add a bias.
  logistic,  // silu or gelu_tanh, into the kernel's own type
  gelu,
  residual,  // and perhaps relu, into the kernel's own type
  wide,      // perhaps a residual, into f32
  scaled,    // row and column scales, into 16 bits
};

// A vector that the fast paths add.
struct Addend {
  kreg_type type = KREG_TYPE_F32;
  Number factor;
};

// Which passes the fast paths take, and where they find their terms.
struct FastTerms {
  static constexpr int absent = -1;
  Path path = Path::fused;
  bool plain = true;           // the accumulators need only converting
  bool fetches = false;        // there are vectors or a residual to load
  bool by_scales = false;      // passes for the scales and the rows' terms, which take alpha along
  bool by_columns = false;     // a pass for what is added to the columns, or for alpha alone
  bool activates = false;      // a pass for the activation
  bool rectifies = false;      // the conversion applies relu
  bool scales_last = false;    // out_scale could not be folded into the other factors
  bool residual_last = false;  // it follows the activation
  int element_shift = 0;       // from elements of the output to bytes
  int row_scale = absent, column_scale = absent, row_add = absent, column_add = absent, residual = absent;

  // Parts of those terms again, where the loops find them without an index.
  Addend column_addend, row_addend;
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
  int slices = 1;
  SplitMode mode = SplitMode::parallel;
  Partials partials;
  bool bare = false;  // whole sums go out as the partials of one slice, which may be the output itself
  // Serial: the blocks that have started, then the slices that are done of each warp tile. Cleared before the launch.
  int* tickets = nullptr;
  int* turns = nullptr;
  Handover handover;
  bool joins = false;  // some sums do not go straight to the output
};

// A gated product makes column j of its output from a gate, column j * step, and its partner `partner` columns on. Each
// warp's tile holds gates in its left half, and their partners in its right.
struct Gating {
  int step = 0;  // 0 without a gate
  int partner = 0;

  [[nodiscard]] KREG_HOST_DEVICE constexpr bool exists() const { return step != 0; }

  // The product's column that stands at `place` among those of all tiles, which are `width` wide.
  [[nodiscard]] KREG_HOST_DEVICE constexpr int column(uint32_t place, uint32_t width) const {
    if (!exists()) return static_cast<int>(place);
    const uint32_t half = place / (width / 2);
    return static_cast<int>((half / 2 * (width / 2) + place % (width / 2)) * step + half % 2 * partner);
  }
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

  Split split;
  StoreMode store = StoreMode::general;
  FastTerms fast;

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

  Gating gating;
};

// A warp finishes its tile in strips of 16 rows, and the general routine a strip in pieces 128 bytes of sums wide,
// of which a lane takes two runs.
inline constexpr int strip_rows = 16;
inline constexpr int piece_bytes = 128;
inline constexpr int run_bytes = 32;
inline constexpr int staging_buffer_bytes = strip_rows * piece_bytes;

// What a kernel's epilogue is compiled for.
struct StoreConfig {
  kreg_type type = KREG_TYPE_NONE;  // the kernel's own output type; without one, it has only the general path
  bool tma = false;
  int buffers = 1;          // of staging, for each warp; TMA needs two
  int spare_registers = 0;  // may keep the end of a tile until the tensor cores are busy with the next one
  bool unrolls_units = false;
  bool general = true;
  bool unswitched = false;
  bool narrow_inputs = false;  // of 8 bits, which come with scales
  bool gates = false;          // it is the GatingEpilogue, which has none of the paths above

  [[nodiscard]] KREG_HOST_DEVICE constexpr int staging_bytes() const { return buffers * staging_buffer_bytes; }
  // Of one of a tile's chunks, on the fused path.
  [[nodiscard]] KREG_HOST_DEVICE constexpr uint32_t buffer_of(uint32_t chunk, uint32_t staging) const {
    return staging + chunk % buffers * staging_buffer_bytes;
  }

  [[nodiscard]] KREG_HOST_DEVICE constexpr bool has(Path path) const {
    if (path <= Path::direct) return path == Path::fused || tma;
    return unswitched && narrow_inputs == (path == Path::scaled);
  }
};

KREG_HOST_DEVICE constexpr int fragment_columns(int warp_columns) { return warp_columns % 64 == 0 ? 64 : 32; }

// TMA stores bytes in blocks of 4 or 32 columns from chunks of this width. Its map then counts words along a block's
// rows, then blocks, then images.
inline constexpr int blocked_box_bytes = 64;

// The bytes of a row in one chunk of the unrolled stores: the widest swizzle that divides the warp's tile, up to the 64
// columns whose values fit in registers beside the accumulators.
KREG_HOST_DEVICE constexpr int fast_chunk_bytes(kreg_type out_type, int warp_columns) {
  const auto row_bytes = static_cast<int>(bytes_of(out_type, warp_columns));
  return row_bytes % 128 == 0 && kreg_type_bits(out_type) > 8 ? 128 : row_bytes % 64 == 0 ? 64 : 32;
}

}  // namespace kreg
