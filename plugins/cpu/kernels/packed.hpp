// A gemm or a convolution, blocked for the caches. For each step of the depth, the right factor is packed into panels
// that stay in the second cache; then one panel of the left at a time is packed into the first, and meets them all.
//
// Integers take the same way as floats. A product of two bytes is below 2^16, so 256 of them add up exactly in a float,
// and only then join the wrapping sums.
#pragma once

#include "cpu/kernels/block.hpp"
#include "cpu/kernels/gather.hpp"
#include "cpu/kernels/microkernel.hpp"
#include "cpu/kernels/padding_repair.hpp"

namespace kreg::cpu {
inline namespace KREG_HOST_LEVEL {

// Fills the scratch. It depends on no more than it must, so that f32 and s32 rows share it.
template <class Number, Tile tile, int left_pitch>
struct Packer {
  static constexpr int width = lanes<Number>;

  // Rows, each `left_pitch` long.
  static void left(const Gatherer<Number>& factor, Number* to, Range rows, Range depth, Number* staging) {
    for (int64_t l = 0; l < depth.count; l += width) {
      factor.by_side(staging, left_pitch, rows, depth.within(l, width));
      for (int64_t i = 0; i < rows.count; i += width) {
        transpose(to + i * left_pitch + l, left_pitch, staging + i, left_pitch);
      }
    }
  }

  // Panels of `panel_size`, each of rows as wide as the tile. Columns past the last are zeros.
  static void right_along_depth(const Gatherer<Number>& factor, Number* to, int64_t panel_size, Range columns,
                                Range depth, Number* staging) {
    for (int64_t j = 0; j < round_up(columns.count, tile.n); j += width) {
      const int64_t present = std::clamp<int64_t>(columns.count - j, 0, width);
      if (present > 0) factor.by_depth(staging, left_pitch, {columns.begin + j, present}, depth);
      clear(staging + present * left_pitch, (width - present) * left_pitch);
      Number* panel = to + j / tile.n * panel_size + j % tile.n;
      for (int64_t l = 0; l < depth.count; l += width) transpose(panel + l * tile.n, tile.n, staging + l, left_pitch);
    }
  }

  static void right_along_side(const Gatherer<Number>& factor, Number* to, int64_t panel_size, Range columns,
                               Range depth, Number* staging, int64_t pitch) {
    const int64_t padded = round_up(columns.count, tile.n);
    for (int64_t l = 0; l < depth.count; l += staged_lines) {
      const Range lines = depth.within(l, staged_lines);
      factor.by_side(staging, pitch, columns, lines);
      for (int64_t line = 0; line < lines.count; ++line) {
        clear(staging + line * pitch + columns.count, padded - columns.count);
      }
      for (int64_t j = 0; j < padded; j += tile.n) {
        Number* panel = to + j / tile.n * panel_size + l * tile.n;
        for (int64_t line = 0; line < lines.count; ++line) {
          std::memcpy(panel + line * tile.n, staging + line * pitch + j, tile.n * sizeof(Number));
        }
      }
    }
  }
};

template <ProductConfig config>
class PackedProduct {
 public:
  static void run(const Task<ProductJob>& task) { PackedProduct(task).compute(); }

 private:
  using Sum = SumOf<config.sum>;
  using Number = std::conditional_t<is_integer(config.sum), float, Sum>;
  static constexpr Tile tile = config.tile;
  static constexpr int left_pitch = config.pitch(tile.k + 1);
  using Pack = Packer<Number, tile, left_pitch>;

  static_assert(config.vector_bytes == vector_bytes && tile.n % lanes<Number> == 0 && tile.k % lanes<Number> == 0);
  static_assert(tile.m % 2 == 0 && tile.m <= Gatherer<Number>::most_lines && config.group_rows() < tile.k);
  static_assert(!is_integer(config.sum) || tile.k <= 256);

  static constexpr auto narrow_microkernel = &multiply_tile<Number, tile.m, lanes<Number>, tile.n, left_pitch>;

  explicit PackedProduct(const Task<ProductJob>& task)
      : job_(task.job),
        block_(task, tile),
        left_(job_.product.left, task, block_.batch),
        right_(job_.product.right, task, block_.batch),
        repair_(left_, right_, block_.rows, block_.columns, block_.depth),
        bare_(block_.bare_destination()),
        pitch_(config.pitch(round_up(block_.columns.count, tile.n) + 1)),
        left_panels_(scratch_at<Number>(task.scratch, job_.scratch.left)),
        right_panels_(scratch_at<Number>(task.scratch, job_.scratch.right)),
        staging_(scratch_at<Number>(task.scratch, job_.scratch.staging)),
        strip_(scratch_at<Sum>(task.scratch, job_.scratch.strip)),
        partial_(scratch_at<Sum>(task.scratch, job_.scratch.partial)),
        upcoming_(scratch_at<uintptr_t>(task.scratch, job_.scratch.upcoming)) {}

  void compute() {
    if (job_.joins) return block_.join(strip_);
    const int64_t steps = std::max<int64_t>(ceil_div(block_.depth.count, tile.k), 1);
    for (int64_t step = 0; step < steps; ++step) {
      depth_ = Range::share(block_.depth.count, lanes<Number>, steps, step);
      depth_.begin += block_.depth.begin;
      is_first_ = step == 0;
      is_last_ = step == steps - 1;
      if (depth_.count > 0) pack_right();
      sweep_rows();
    }
  }

  [[nodiscard]] int64_t panel_size() const { return round_up(depth_.count, lanes<Number>) * tile.n; }

  void pack_right() {
    if (job_.product.right.along_depth) {
      Pack::right_along_depth(right_, right_panels_, panel_size(), block_.columns, depth_, staging_);
    } else {
      Pack::right_along_side(right_, right_panels_, panel_size(), block_.columns, depth_, staging_, pitch_);
    }
  }

  void sweep_rows() {
    const bool along_depth = job_.product.left.along_depth;
    const int64_t group_rows = along_depth ? tile.m : config.group_rows();
    for (int64_t i = 0; i < block_.rows.count; i += group_rows) {
      const Range group = block_.rows.within(i, group_rows);
      if (!along_depth) {
        Pack::left(left_, left_panels_, group, depth_, staging_);
      } else if (depth_.count > 0) {
        left_.by_depth(left_panels_, left_pitch, group, depth_);
      }
      // The microkernels take rows in pairs, and stale numbers could be slow ones.
      if (group.count % 2 != 0) clear(left_panels_ + group.count * left_pitch, depth_.count);

      for (int64_t row = 0; row < group.count; row += tile.m) {
        const Range rows = group.within(row, tile.m);
        upcoming_.restart();
        if (is_last_ && bare_.data == nullptr) block_.announce(rows, upcoming_);
        if (rows.end() < block_.rows.end() && depth_.count > 0) {
          left_.announce(block_.rows.within(i + row + tile.m, tile.m), depth_, upcoming_);
        }
        sweep_columns(left_panels_ + row * left_pitch, rows);
      }
    }
  }

  // Between steps, sums wait in `partial_`, tile after tile in the order of their use. After the last, a whole tile
  // goes straight to a bare destination, and any other to the strip, for the epilogue.
  void sweep_columns(const Number* left_panel, Range rows) {
    const Range columns = block_.columns;
    const int64_t panels = ceil_div(columns.count, tile.n);
    const int64_t bare_columns = bare_.data != nullptr && rows.count % 2 == 0 ? columns.count / tile.n * tile.n : 0;
    const int64_t lines_per_tile = round_up(upcoming_.share(panels), 2);
    for (int64_t panel = 0; panel < panels; ++panel) {
      const int64_t j = panel * tile.n;
      Sum* partial = is_first_ && is_last_
                         ? nullptr
                         : partial_ + ((rows.begin - block_.rows.begin) * panels + panel * tile.m) * tile.n;
      typename Block<Sum>::Matrix to{partial, tile.n};
      if (is_last_) {
        to = j < bare_columns ? decltype(to){bare_.data + rows.begin * bare_.pitch + columns.begin + j, bare_.pitch}
                              : decltype(to){strip_ + j, pitch_};
      }
      multiply(rows.count, columns.count - j, left_panel, right_panels_ + panel * panel_size(),
               is_first_ ? nullptr : partial, to, upcoming_.take(lines_per_tile));
    }
    if (!is_last_) return;
    if constexpr (std::is_same_v<Sum, Number>) {
      if (repair_.concerns(rows)) repair(rows, bare_columns);
    }
    if (bare_columns < columns.count) {
      block_.deliver(strip_ + bare_columns, pitch_, rows, columns.within(bare_columns, columns.count));
    }
  }

  [[gnu::noinline]] void repair(Range rows, int64_t bare_columns) {
    const Range bare = block_.columns.within(0, bare_columns);
    const Range rest = block_.columns.within(bare_columns, block_.columns.count);
    if (bare.count > 0) repair_.apply(bare_.data + rows.begin * bare_.pitch + bare.begin, bare_.pitch, rows, bare);
    if (rest.count > 0) repair_.apply(strip_ + bare_columns, pitch_, rows, rest);
  }

  void multiply(int64_t rows, int64_t columns, const Number* left, const Number* right, const Sum* earlier,
                typename Block<Sum>::Matrix to, Lines upcoming) const {
    const bool is_narrow = rows == tile.m && columns <= lanes<Number>;
    const auto microkernel = is_narrow ? narrow_microkernel : microkernels<Number, tile, left_pitch>[(rows - 1) / 2];
    if constexpr (std::is_same_v<Sum, Number>) {
      microkernel({left, right, depth_.count, earlier, to.data, to.pitch, upcoming});
    } else {
      alignas(line_bytes) Number exact[tile.m * tile.n];
      microkernel({left, right, depth_.count, nullptr, exact, tile.n, upcoming});
      for (int64_t i = 0; i < rows; ++i) {
        for (int j = 0; j < (is_narrow ? lanes<Sum> : tile.n); j += lanes<Sum>) {
          const auto sum = Words(__builtin_convertvector(load(exact + i * tile.n + j), Ints));
          store(to.data + i * to.pitch + j, earlier == nullptr ? sum : sum + load(earlier + i * tile.n + j));
        }
      }
    }
  }

  const ProductJob& job_;
  const Block<Sum> block_;
  const Gatherer<Number> left_;
  const Gatherer<Number> right_;
  PaddingRepair<Number> repair_;
  const typename Block<Sum>::Matrix bare_;
  const int64_t pitch_;  // of the strip, and of staged lines of the right factor
  Number* const left_panels_;
  Number* const right_panels_;
  Number* const staging_;
  Sum* const strip_;
  Sum* const partial_;
  Upcoming upcoming_;

  // Of the step under way.
  Range depth_;
  bool is_first_ = true;
  bool is_last_ = true;
};

// Rows of gemm and of conv are the same code.
template <ProductConfig config>
using Packed = PackedProduct<ProductConfig{KREG_OP_GEMM, config.sum, config.vector_bytes, config.tile}>;

}  // namespace KREG_HOST_LEVEL
}  // namespace kreg::cpu
