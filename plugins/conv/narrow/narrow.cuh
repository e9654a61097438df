// See conv/params/narrow.hpp.
#pragma once

#include "common/device/pipeline/narrow.cuh"
#include "conv/helpers/lean_output.cuh"
#include "conv/params/narrow.hpp"

namespace kreg {

template <NarrowConfig Config>
class Narrow {
  using Product = NarrowProduct<Config>;

 public:
  using Params = NarrowParams;
  static constexpr int threads = Config.threads;
  static constexpr int min_blocks = Product::min_blocks;

  static KREG_DEVICE void run(const Params& params) {
    const int warp = warp_index();
    const int tile = Product::tile_of(params.inputs, warp);
    const auto [pixels, filter_tile] = params.filter_tiles.divide(tile);
    const auto [batch, pixel_tile] = params.pixel_tiles.divide(pixels);
    const Cell origin{(params.by_planes ? filter_tile : pixel_tile) * Config.side,
                      (params.by_planes ? pixel_tile : filter_tile) * Config.side};
    const Product product(params.inputs, {0, batch}, origin);
    wait_for_prior_grid();
    if (tile >= params.inputs.tiles) return;

    product.prefetch((params.by_planes ? pixels : filter_tile) == 0, (params.by_planes ? filter_tile : pixels) == 0);
    if (pixels == 0) prefetch_column_terms(params.lean, filter_tile * Config.side);
    Values values = product.sum(warp);
    if (params.inputs.sliced && !join_slices(warp, values)) return;

    apply_channel_terms(params, origin, values);
    if (params.lean.residual != nullptr) add_residual(params, batch, origin, values);
    auto flat = bits_as<Vector<float, lane_rows * lane_columns>>(values);
    activate_by_turns<lane_columns>(params.lean, flat);
    store(params, warp, batch, origin, bits_as<Values>(flat));
  }

 private:
  using Reader = typename Product::Reader;
  using Units = typename Reader::Units;
  using Values = typename Product::Values;
  static constexpr int element_bytes = Config.element_bytes();
  static constexpr int unit_elements = Config.unit_elements();
  static constexpr int step_depth = Config.step_depth();
  static constexpr int lane_rows = Product::lane_rows, lane_columns = Product::lane_columns;

  // Returns whether this warp is left with the whole sums.
  static KREG_DEVICE bool join_slices(int warp, Values& values) {
    const auto for_each_letter = [&](int sender, auto visit) {
      const uint32_t letters =
          dynamic_shared_address() + NarrowStaging{Config}.letters_offset(sender) + lane_index() * sizeof(float4);
#pragma unroll
      for (int i = 0; i < 2 * lane_rows; ++i)
        visit(&values[i / 2][i % 2 * 4], shared_at<float4>(letters + i * warp_size * sizeof(float4)));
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
          lean, [&](int row) { return min(origin.row + Product::row_of(row), params.residual.lines - 1); });
      return update_all(values, [&](float value, int row, int) { return terms.apply(value, row); });
    }
    const ColumnTerms<lane_columns> terms(
        lean, [&](int column) { return min(origin.column + Product::column_of(column), params.residual.depth - 1); });
    update_all(values, [&](float value, int, int column) { return terms.apply(value, column); });
  }

  // The output's columns lie side by side, so its units need no transposition.
  static KREG_DEVICE void add_residual(const Params& params, int batch, Cell origin, Values& values) {
    const Reader residual(params.residual, {0, batch}, origin.row);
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
    constexpr int pitch = NarrowStaging{Config}.row_bytes();
    const NarrowMatrix& shape = params.residual;
    const Cell extent{shape.lines - origin.row, shape.depth - origin.column};
    char* corner = static_cast<char*>(params.out) + times(batch, shape.inner_bytes) +
                   uint64_t{static_cast<uint32_t>(origin.row)} * shape.line_bytes + origin.column * element_bytes;
    const auto for_each_unit = [&](auto visit) {
#pragma unroll
      for (int i = 0; i < lane_rows * lane_columns; i += unit_elements) {
        visit(Cell{Product::row_of(i / lane_columns), Product::column_of(i % lane_columns)},
              unit_of(values[i / lane_columns], i % lane_columns));
      }
    };
    if (shape.has_units_along()) {
      return for_each_unit([&](Cell cell, uint4 unit) {
        store_if(cell.row < extent.row && cell.column < extent.column,
                 corner + (cell.row * shape.line_bytes + cell.column * element_bytes), unit);
      });
    }

    const uint32_t staging = dynamic_shared_address() + warp * NarrowStaging{Config}.tile_bytes();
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
