// A gemm with quantised weights, block scales, a gate or experts. The rows of a are converted into the second cache, b
// is decoded into the first a panel at a time, and the microkernel of `packed` multiplies them. A few rows instead
// stream past b where it lies.
#pragma once

#include "cpu/kernels/epilogue.hpp"
#include "cpu/kernels/microkernel.hpp"
#include "cpu/kernels/quantized_rows.hpp"
#include "cpu/kernels/streamed.hpp"

namespace kreg::cpu {
inline namespace KREG_HOST_LEVEL {

template <SpecialConfig config>
class Special {
 public:
  static void run(const Task<SpecialJob>& task) { Special(task).compute(); }

 private:
  static constexpr Tile tile = config.tile;
  static constexpr int width = lanes<float>;
  static constexpr int most_rows = SpecialScratch::most_rows;
  static constexpr int left_pitch = SpecialScratch::left_pitch;
  static constexpr int strip_pitch = SpecialScratch::strip_pitch;
  static_assert(config.vector_bytes == vector_bytes && tile.n == 2 * width && most_rows % tile.m == 0);
  static_assert(tile.m <= SpecialScratch::largest_tile.m && tile.k == SpecialScratch::largest_tile.k);

  // The sums of some columns of b: panel after panel, each with its rows end to end.
  struct Sums {
    float* data;
    Range columns;
    int64_t rows;
    int64_t panel_columns;
    bool has_sides;  // each row of a panel has the even columns before the odd ones

    [[nodiscard]] float* panel(int64_t j) const { return data + j / panel_columns * rows * panel_columns; }
    [[nodiscard]] float* end() const { return panel(round_up(columns.count, panel_columns)); }
  };

  explicit Special(const Task<SpecialJob>& task)
      : job_(task.job),
        problem_(task.job.problem),
        operands_(task.operands),
        scratch_(*reinterpret_cast<SpecialScratch*>(task.scratch)),
        batch_(task.index / job_.column_blocks / job_.row_blocks),
        rows_(share_of(KREG_RAGGED_M, problem_.m)),
        columns_(Range::share(job_.out_columns(), tile.n, job_.column_blocks, task.index % job_.column_blocks)),
        depth_(problem_.alpha != 0 ? share_of(KREG_RAGGED_K, problem_.k) : Range{}),
        weights_(problem_, operands_, batch_) {
    const Range own =
        Range::share(rows_.count, tile.m, job_.row_blocks, task.index / job_.column_blocks % job_.row_blocks);
    rows_ = {rows_.begin + own.begin, own.count};
  }

  // This batch's part of a side.
  [[nodiscard]] Range share_of(kreg_ragged side, int64_t size) const {
    if (problem_.ragged != side) return {0, size};
    Range range;
    for (int64_t expert = 0; expert <= batch_; ++expert) {
      range = {range.end(), std::clamp<int64_t>(operands_.ends[expert], range.end(), size) - range.end()};
    }
    return range;
  }

  [[nodiscard]] bool is_quantized() const { return problem_.b_layout == KREG_LAYOUT_TILED; }

  void compute() {
    for (int64_t i = 0; i < rows_.count; i += most_rows) {
      const Range rows = rows_.within(i, most_rows);
      if (problem_.gate == KREG_GATE_NONE) {
        finish(rows, multiply(rows, columns_, scratch_.sums));
      } else if (problem_.gate == KREG_GATE_PAIRS) {
        const Sums both = multiply(rows, {2 * columns_.begin, 2 * columns_.count}, scratch_.sums);
        finish_gated(rows, both, both, 1, 2);
      } else {
        const Sums gates = multiply(rows, columns_, scratch_.sums);
        const Sums partners = multiply(rows, {columns_.begin + problem_.n / 2, columns_.count}, gates.end());
        finish_gated(rows, gates, partners, problem_.n / 2, 1);
      }
    }
  }

  // ---- The sums ----

  static Range widened(Range range, int64_t grain) {
    return {range.begin / grain * grain, range.count + range.begin % grain};
  }

  Sums multiply(Range rows, Range columns, float* room) {
    const bool streams = rows.count <= few_rows_tile.m && !is_fp8(problem_.type);
    const Range read = widened(columns, !is_quantized() ? 1 : (streams ? KREG_TILED_COLUMNS : 2));
    const Sums sums{room, read, round_up(rows.count, 2), streams ? round_up(read.count, KREG_TILED_COLUMNS) : tile.n,
                    is_quantized() && !streams};
    std::fill(sums.data, sums.end(), 0.0F);
    if (streams) {
      stream(rows, sums);
    } else {
      multiply_panels(rows, sums);
    }
    return sums;
  }

  void stream(Range rows, const Sums& sums) {
    using Plain = Streamed<ProductConfig{KREG_OP_GEMM, KREG_TYPE_F32, vector_bytes, few_rows_tile}>;
    static_assert(width * Plain::left_pitch <= std::extent_v<decltype(SpecialScratch::left)>);
    for (int64_t done = 0; done < depth_.count; done += few_rows_tile.k) {
      const Range depth = depth_.within(done, few_rows_tile.k);
      read_left(scratch_.left, Plain::left_pitch, rows, depth);
      if (is_quantized()) {
        QuantizedRows(weights_, scratch_.few_rows, scratch_.left, Plain::left_pitch, rows.count, depth)
            .add_product(sums.data, sums.panel_columns, sums.columns);
      } else {
        Plain::add_product(
            {sums.data, sums.panel_columns, scratch_.left, rows.count, sums.columns.count, depth.count, 0},
            {operands_.b, problem_.b_type}, grid_of_b(depth, sums.columns).offset, problem_.b_layout == KREG_LAYOUT_COL,
            problem_.ldb);
      }
    }
  }

  // The fewer the rows, the more steps of the depth they have room for, and the longer the runs in which b is read.
  void multiply_panels(Range rows, const Sums& sums) {
    const int64_t span = problem_.b_layout == KREG_LAYOUT_ROW ? tile.k : most_rows / sums.rows * tile.k;
    const auto left_at = [&](int64_t l) { return scratch_.left + l / tile.k * sums.rows * left_pitch; };
    for (int64_t done = 0; done < depth_.count; done += span) {
      const Range depth = depth_.within(done, span);
      for (int64_t l = 0; l < depth.count; l += tile.k)
        read_left(left_at(l), left_pitch, rows, depth.within(l, tile.k));
      for (int64_t j = 0; j < sums.columns.count; j += tile.n) {
        for (int64_t l = 0; l < depth.count; l += tile.k) {
          add_step(sums.panel(j), left_at(l), rows.count, sums.columns.within(j, tile.n), depth.within(l, tile.k));
        }
      }
    }
  }

  void add_step(float* sums, const float* left, int64_t rows, Range columns, Range depth) {
    if (is_quantized()) {
      weights_.decode<tile.k>(scratch_.panel, columns.begin, depth);
    } else {
      read_right(columns, depth);
    }
    for (int64_t i = 0; i < rows; i += tile.m) {
      float* own = sums + i * tile.n;
      microkernels<float, tile, left_pitch>[(std::min<int64_t>(tile.m, rows - i) - 1) / 2](
          {left + i * left_pitch, scratch_.panel, depth.count, own, own, tile.n, {}});
    }
  }

  // Either of the grid's steps is 1. It may write up to a vector's worth of lines too many.
  void read_matrix(float* to, int64_t pitch, const Input& input, const Grid& grid) {
    if (grid.step == 1) return read_floats(to, pitch, input, grid);
    for (int64_t i = 0; i < grid.count; i += width) {
      const int64_t count = std::min<int64_t>(width, grid.count - i);
      read_floats(scratch_.staging, left_pitch, input, {grid.offset + i * grid.step, count, grid.step, grid.lines, 1});
      clear(scratch_.staging + count * left_pitch, (width - count) * left_pitch);
      for (int64_t line = 0; line < grid.lines; line += width) {
        transpose(to + line * pitch + i, pitch, scratch_.staging + line, left_pitch);
      }
    }
  }

  static Grid grid_of(kreg_layout layout, int64_t start, int64_t ld, Range rows, Range columns) {
    const int64_t down = layout == KREG_LAYOUT_ROW ? ld : 1;
    const int64_t across = layout == KREG_LAYOUT_ROW ? 1 : ld;
    return {start + rows.begin * down + columns.begin * across, rows.count, down, columns.count, across};
  }

  [[nodiscard]] int64_t row_of_a(int64_t row) const {
    return problem_.a_rows != 0 ? std::clamp<int64_t>(operands_.row_index[row], 0, problem_.a_rows - 1) : row;
  }

  [[nodiscard]] Grid grid_of_b(Range depth, Range columns) const {
    return grid_of(problem_.b_layout, batch_ * problem_.b_batch_stride, problem_.ldb, depth, columns);
  }

  // Zeros follow each row, up to a whole block of tiled weights.
  void read_left(float* to, int64_t pitch, Range rows, Range depth) {
    const auto read = [&](float* lines, Range some) {
      read_matrix(lines, pitch, {operands_.a, problem_.type},
                  grid_of(problem_.a_layout, batch_ * problem_.a_batch_stride, problem_.lda, some, depth));
    };
    if (problem_.a_rows == 0) read(to, rows);
    for (int64_t i = 0; i < rows.count; ++i) {
      float* line = to + i * pitch;
      const int64_t source = row_of_a(rows.begin + i);
      if (problem_.a_rows != 0) read(line, {source, 1});
      clear(line + depth.count, kreg_tiled_depth(depth.count) - depth.count);
      if (operands_.a_group_scales == nullptr) continue;
      const int64_t a_rows = problem_.a_rows != 0 ? problem_.a_rows : problem_.m;
      for (int64_t l = 0; l < depth.count; l += width) {
        const float scale =
            static_cast<const float*>(operands_.a_group_scales)[block_at(depth.begin + l) * a_rows + source];
        store(line + l, load(line + l) * scale);
      }
    }
    // The microkernels take rows in pairs, and stale numbers could be slow ones.
    if (rows.count % 2 != 0) clear(to + rows.count * pitch, depth.count);
  }

  static int64_t block_at(int64_t index) { return index / 128; }

  void read_right(Range columns, Range depth) {
    if (columns.count < tile.n) clear(scratch_.panel, depth.count * tile.n);
    read_matrix(scratch_.panel, tile.n, {operands_.b, problem_.b_type}, grid_of_b(depth, columns));
    if (operands_.b_group_scales == nullptr) return;

    float scales[tile.n]{};
    for (int64_t l = 0; l < depth.count; ++l) {
      if (l % problem_.group_size == 0) {
        for (int64_t j = 0; j < columns.count; ++j) scales[j] = block_scale(depth.begin + l, columns.begin + j);
      }
      float* line = scratch_.panel + l * tile.n;
      for (int j = 0; j < tile.n; j += width) store(line + j, load(line + j) * load(scales + j));
    }
  }

  [[nodiscard]] float block_scale(int64_t l, int64_t j) const {
    const int64_t groups = block_at(problem_.k - 1) + 1;
    const int64_t index = problem_.group_columns == 1
                              ? (batch_ * groups + block_at(l)) * problem_.n + j
                              : (batch_ * (block_at(problem_.n - 1) + 1) + block_at(j)) * groups + block_at(l);
    return static_cast<const float*>(operands_.b_group_scales)[index];
  }

  // ---- The epilogue ----

  // Into a strip: for some rows of the sums, as many columns as this task writes, `spacing` apart from `first` on.
  void collect(float* strip, const Sums& sums, Range rows, int64_t first, int64_t spacing) const {
    for (int64_t column = 0; column < columns_.count; ++column) {
      const int64_t j = first + column * spacing - sums.columns.begin;
      const int64_t place = sums.has_sides ? j % 2 * width + j % tile.n / 2 : j % sums.panel_columns;
      const float* from = sums.panel(j) + rows.begin * sums.panel_columns + place;
      for (int64_t i = 0; i < rows.count; ++i) strip[i * strip_pitch + column] = from[i * sums.panel_columns];
    }
    for (int64_t i = 0; i < rows.count; ++i) clear(strip + i * strip_pitch + columns_.count, width);
  }

  [[nodiscard]] int64_t vector_start() const { return problem_.ragged == KREG_RAGGED_M ? batch_ * problem_.n : 0; }

  [[nodiscard]] Patch output_patch(Range rows) const {
    const Grid out = grid_of(problem_.out_layout, batch_ * problem_.out_batch_stride, problem_.ldo, rows, columns_);
    const Grid c = grid_of(problem_.out_layout, batch_ * problem_.c_batch_stride, problem_.ldc, rows, columns_);
    return {{{out.offset, c.offset, rows.begin, vector_start() + columns_.begin}},
            rows.count,
            {{out.line_step, c.line_step, 1, 0}},
            columns_.count,
            {{out.step, c.step, 0, 1}}};
  }

  void finish(Range rows, const Sums& sums) {
    const Epilogue<float> epilogue(job_.formats, operands_);
    for (int64_t i = 0; i < rows.count; i += tile.m) {
      const Range some = rows.within(i, tile.m);
      collect(scratch_.strips[0], sums, {i, some.count}, columns_.begin, 1);
      epilogue.finish(scratch_.strips[0], strip_pitch, output_patch(some));
    }
  }

  // The epilogue runs in place on a strip of gates and on one of their partners, which lie `distance` columns further.
  // It runs once more to store their products.
  void finish_gated(Range rows, const Sums& gates, const Sums& partners, int64_t distance, int64_t spacing) {
    Formats formats = job_.formats;
    formats.out = KREG_TYPE_F32;
    kreg_operands operands = operands_;
    operands.d_scale = nullptr;
    const kreg_scalars neutral;
    const kreg_operands output{.out = operands_.out, .scalars = &neutral, .d_scale = operands_.d_scale};
    Formats bare{};
    bare.out = job_.formats.out;

    for (int64_t i = 0; i < rows.count; i += tile.m) {
      const Range some = rows.within(i, tile.m);
      for (const int half : {0, 1}) {
        const int64_t first = columns_.begin * spacing + half * distance;
        collect(scratch_.strips[half], half == 0 ? gates : partners, {i, some.count}, first, spacing);
        formats.activation = half == 0 ? job_.formats.activation : KREG_ACTIVATION_NONE;
        operands.out = scratch_.strips[half];
        const Patch patch{{{0, 0, some.begin, vector_start() + first}},
                          some.count,
                          {{strip_pitch, 0, 1, 0}},
                          columns_.count,
                          {{1, 0, 0, spacing}}};
        Epilogue<float>(formats, operands).finish(scratch_.strips[half], strip_pitch, patch);
      }
      for (int64_t row = 0; row < some.count; ++row) {
        for (int64_t at = row * strip_pitch; at < row * strip_pitch + columns_.count; at += width) {
          store(scratch_.strips[0] + at, load(scratch_.strips[0] + at) * load(scratch_.strips[1] + at));
        }
      }
      Epilogue<float>(bare, output).finish(scratch_.strips[0], strip_pitch, output_patch(some));
    }
  }

  const SpecialJob& job_;
  const kreg_problem& problem_;
  const kreg_operands& operands_;
  SpecialScratch& scratch_;
  const int64_t batch_;
  Range rows_;
  const Range columns_;  // of the output
  const Range depth_;
  const QuantizedWeights weights_;
};

}  // namespace KREG_HOST_LEVEL
}  // namespace kreg::cpu
