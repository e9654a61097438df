// See conv/params/narrow.hpp.
#pragma once

#include "conv/helpers/lean_output.cuh"
#include "conv/narrow/reader.cuh"

namespace kreg {

template <NarrowConfig Config>
class Narrow {
 public:
  using Params = NarrowParams;
  static constexpr int threads = Config.warps * warp_size;
#if __CUDA_ARCH__ > 900
  static constexpr int min_blocks = Config.blocks_per_sm - 1;  // the same code takes more registers there
#else
  static constexpr int min_blocks = Config.blocks_per_sm;
#endif

  static KREG_DEVICE void run(const Params& params) {
    const int warp = warp_index();
    const int tile = params.sliced ? blockIdx.x : blockIdx.x * Config.warps + warp;
    const int slice = params.sliced ? warp : 0, slices = params.sliced ? Config.warps : 1;
    const auto [pixels, filter_tile] = params.filter_tiles.divide(tile);
    const auto [batch, pixel_tile] = params.pixel_tiles.divide(pixels);
    const Cell origin{(params.by_planes ? filter_tile : pixel_tile) * Config.side,
                      (params.by_planes ? pixel_tile : filter_tile) * Config.side};
    const Reader a(params.a, batch, origin.row);
    const Reader b(params.b, batch, origin.column);
    wait_for_prior_grid();
    if (tile >= params.tiles) return;

    // Of the warps that share an operand's tile, the first.
    if (params.prefetches && (params.by_planes ? pixels : filter_tile) == 0) a.prefetch();
    if (params.prefetches && (params.by_planes ? filter_tile : pixels) == 0) b.prefetch();
    if (pixels == 0) prefetch_column_terms(params.lean, filter_tile * Config.side);

    float sums[strips][fragments][4] = {};
#pragma unroll 1
    for (int depth = slice * step_depth; depth < params.a.depth; depth += slices * step_depth) {
      const Units rows = a.load(depth), columns = b.load(depth);
      multiply(a.along_depth(rows), b.along_depth(columns), sums);
    }
    if (params.sliced && !join_slices(warp, sums)) return;

    Values values;
#pragma unroll
    for (int i = 0; i < lane_rows * lane_columns; ++i) {
      const int row = i / lane_columns, column = i % lane_columns;
      const int fragment = element_bytes == 2 ? column / 2 : column / 4 * 2 + column % 2;
      values[row][column] = sums[row / 2][fragment][row % 2 * 2 + (element_bytes == 2 ? column : column / 2) % 2];
    }
    apply_channel_terms(params, origin, values);
    if (params.lean.residual != nullptr) add_residual(params, batch, origin, values);
    auto flat = bits_as<Vector<float, lane_rows * lane_columns>>(values);
    activate_by_turns<lane_columns>(params.lean, flat);
    store(params, warp, batch, origin, bits_as<Values>(flat));
  }

 private:
  using Reader = NarrowReader<Config>;
  using Units = typename Reader::Units;
  static constexpr int element_bytes = Config.element_bytes();
  static constexpr int unit_elements = unit_bytes / element_bytes;
  static constexpr int step_depth = Config.step_depth();
  static constexpr int strips = Config.side / strip_rows, fragments = Config.side / 8;
  static constexpr int lane_rows = 2 * strips, lane_columns = 2 * fragments;
  using Values = Vector<Run<float>, lane_rows>;

  static KREG_DEVICE int column_of(int number) {
    return number / unit_elements * step_depth + lane_index() % 4 * unit_elements + number % unit_elements;
  }

  static KREG_DEVICE void multiply(Units a, Units b, float (&sums)[strips][fragments][4]) {
    if constexpr (Config.type == KREG_TYPE_TF32) {
#pragma unroll
      for (int i = 0; i < lane_rows; ++i) {
        a[i] = transformed<uint32_t>(a[i], rounded_for_tf32_mma);
        b[i] = transformed<uint32_t>(b[i], rounded_for_tf32_mma);
      }
    }
#pragma unroll
    for (int word = 0; word < 4; word += 2) {
#pragma unroll
      for (int strip = 0; strip < strips; ++strip) {
        const Words &upper = a[2 * strip], &lower = a[2 * strip + 1];
        const Words block{{upper[word], lower[word], upper[word + 1], lower[word + 1]}};
#pragma unroll
        for (int j = 0; j < fragments; ++j) mma<Config.type, Config.type>(sums[strip][j], block, &b[j][word]);
      }
    }
  }

  // Returns whether this warp is left with the whole sums.
  static KREG_DEVICE bool join_slices(int warp, float (&sums)[strips][fragments][4]) {
    const auto for_each_letter = [&](int sender, auto visit) {
      const uint32_t letters = dynamic_shared_address() + Config.letters_offset(sender) + lane_index() * sizeof(float4);
#pragma unroll
      for (int i = 0; i < strips * fragments; ++i)
        visit(sums[i / fragments][i % fragments], shared_at<float4>(letters + i * warp_size * sizeof(float4)));
    };
    if (warp > 0)
      for_each_letter(warp, [](const float* own, float4& letter) { letter = {own[0], own[1], own[2], own[3]}; });
    __syncthreads();
    if (warp > 0) return false;
#pragma unroll 1
    for (int sender = 1; sender < Config.warps; ++sender) {
      for_each_letter(sender, [](float* own, float4 letter) {
        own[0] += letter.x, own[1] += letter.y, own[2] += letter.z, own[3] += letter.w;
      });
    }
    return true;
  }

  template <class Update>
  static KREG_DEVICE void update_all(Values& values, Update update) {
#pragma unroll
    for (int i = 0; i < lane_rows * lane_columns; ++i) {
      float& value = values[i / lane_columns][i % lane_columns];
      value = update(value, i / lane_columns, i % lane_columns);
    }
  }

  static KREG_DEVICE void apply_channel_terms(const Params& params, Cell origin, Values& values) {
    const LeanOutput& lean = params.lean;
    if (lean.bias == nullptr && lean.scales == nullptr)
      return update_all(values, [&](float value, int, int) { return value * lean.alpha; });
    if (params.by_planes) {
      const ColumnTerms<lane_rows> terms(
          lean, [&](int row) { return min(origin.row + Reader::line(row), params.residual.lines - 1); });
      return update_all(values, [&](float value, int row, int) { return terms.apply(value, row); });
    }
    const ColumnTerms<lane_columns> terms(
        lean, [&](int column) { return min(origin.column + column_of(column), params.residual.depth - 1); });
    update_all(values, [&](float value, int, int column) { return terms.apply(value, column); });
  }

  static KREG_DEVICE void add_residual(const Params& params, int batch, Cell origin, Values& values) {
    const Reader residual(params.residual, batch, origin.row);
    Units units[Config.side / step_depth];
#pragma unroll
    for (int step = 0; step < Config.side / step_depth; ++step)
      units[step] = residual.load(origin.column + step * step_depth);
    update_all(values, [&](float value, int row, int column) {
      const int byte = column % unit_elements * element_bytes;
      return fmaf(to_float<Config.type>(units[column / unit_elements][row][byte / 4] >> byte % 4 * 8), params.lean.beta,
                  value);
    });
  }

  static KREG_DEVICE uint4 unit_of(const Run<float>& values, int first) {
    Words words;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (element_bytes == 2) {
        words[i] = pair_from_floats<Config.type>(values[2 * i], values[2 * i + 1]);
      } else {
        words[i] = __float_as_uint(values[first + i]);
      }
    }
    return bits_as<uint4>(words);
  }

  // Where units are not aligned, the tile passes through shared memory, so that each store is of one row.
  static KREG_DEVICE void store(const Params& params, int warp, int batch, Cell origin, const Values& values) {
    using Element = Unsigned<8 * element_bytes>;
    constexpr int pitch = Config.staged_row_bytes();
    const NarrowMatrix& shape = params.residual;
    const Cell extent{shape.lines - origin.row, shape.depth - origin.column};
    char* corner = static_cast<char*>(params.out) + times(batch, shape.batch_bytes) +
                   uint64_t{static_cast<uint32_t>(origin.row)} * shape.line_bytes + origin.column * element_bytes;
    const auto for_each_unit = [&](auto visit) {
#pragma unroll
      for (int i = 0; i < lane_rows * lane_columns; i += unit_elements) {
        visit(Cell{Reader::line(i / lane_columns), column_of(i % lane_columns)},
              unit_of(values[i / lane_columns], i % lane_columns));
      }
    };
    if (shape.has_units_along()) {
      return for_each_unit([&](Cell cell, uint4 unit) {
        store_if(cell.row < extent.row && cell.column < extent.column,
                 corner + (cell.row * shape.line_bytes + cell.column * element_bytes), unit);
      });
    }

    const uint32_t staging = dynamic_shared_address() + warp * Config.staging_bytes();
    for_each_unit([&](Cell cell, uint4 unit) {
      shared_at<uint4>(staging + cell.row * pitch + cell.column * element_bytes) = unit;
    });
    __syncwarp();
    const int rows = lane_index() < extent.column ? extent.row : 0;
    char* to = corner + lane_index() * element_bytes;
#pragma unroll
    for (int row = 0; row < Config.side; ++row, to += shape.line_bytes)
      store_if(row < rows, to, shared_at<Element>(staging + row * pitch + lane_index() * element_bytes));
  }
};

}  // namespace kreg
