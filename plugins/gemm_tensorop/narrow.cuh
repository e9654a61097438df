// See gemm_tensorop/narrow_params.hpp.
#pragma once

#include "common/device/epilogue/lean.cuh"
#include "common/device/pipeline/narrow.cuh"
#include "gemm_tensorop/narrow_params.hpp"

namespace kreg {

template <NarrowConfig Config>
class NarrowGemm {
  using Product = NarrowProduct<Config>;

 public:
  using Params = NarrowGemmParams;
  static constexpr int threads = Config.threads;
  static constexpr int min_blocks = Product::min_blocks;

  static KREG_DEVICE void run(const Params& params) {
    const NarrowInputs& inputs = params.inputs;
    const int warp = warp_index();
    const int tile = Product::tile_of(inputs, warp);
    const Place place(params, tile);
    const Product product(inputs, place.batch, place.origin);
    wait_for_prior_grid();
    if (tile >= inputs.tiles) return;

    product.prefetch(place.origin.column == 0, place.origin.row == 0);
    if (params.epilogue.c.data != nullptr || params.epilogue.bias.data != nullptr)
      Share(params, place, warp).prefetch(params.epilogue);
    stage(params, warp, product.sum(warp));
    inputs.sliced ? __syncthreads() : __syncwarp();

    // Found again, since the loop has no registers to keep it in.
    const Share share(params, Place(params, settled(tile)), warp);
    LeanEpilogue<float>(params.epilogue, share.columns).finish<2>(0, share.rows, [&](int row, bool wide) {
      return share.sums(row, wide, inputs.sliced);
    });
  }

 private:
  static constexpr int sum_bytes = sizeof(float);

  struct Place {
    BatchIndex batch;
    Cell origin;

    KREG_DEVICE Place(const Params& params, int tile) {
      const auto [rows, tile_column] = params.tile_columns.divide(tile);
      const auto [matrix, tile_row] = params.tile_rows.divide(rows);
      const auto [outer, inner] = params.inner_batches.divide(matrix);
      batch = {outer, inner};
      origin = {tile_row * Config.side, tile_column * Config.side};
    }
  };

  static KREG_DEVICE uint32_t staged(int warp) { return dynamic_shared_address() + warp * Params::staged_bytes; }

  static KREG_DEVICE void stage(const Params& params, int warp, const typename Product::Values& values) {
    const auto for_each_value = [&](int pitch, int columns_together, auto put) {
#pragma unroll
      for (int i = 0; i < Product::lane_rows * Product::lane_columns; i += columns_together) {
        const int row = i / Product::lane_columns, column = i % Product::lane_columns;
        put(staged(warp) + (Product::row_of(row) * pitch + Product::column_of(column)) * sum_bytes,
            Product::column_of(column), &values[row][column]);
      }
    };
    if (params.flat) {
      const int columns = params.inputs.b.lines;
      return for_each_value(columns, 1, [&](uint32_t to, int column, const float* value) {
        store_shared_if(column < columns, to, *value);
      });
    }
    for_each_value(Params::staged_pitch, quad_columns, [](uint32_t to, int, const float* quad) {
      shared_at<float4>(to) = {quad[0], quad[1], quad[2], quad[3]};
    });
  }

  // What one thread finishes: a quad of the output's columns, in every few rows. A sliced tile has all the block's.
  struct Share {
    QuadColumns columns;
    OutputRows rows;
    uint32_t first_sum, row_pitch;

    KREG_DEVICE Share(const Params& params, const Place& place, int warp) {
      const auto& [batch, origin] = place;
      constexpr int quads = Config.side / quad_columns;
      const NarrowInputs& inputs = params.inputs;
      const int thread = inputs.sliced ? threadIdx.x : lane_index();
      int first = origin.row, count = min(inputs.a.lines - origin.row, Config.side);
      int row = thread, apart = inputs.sliced ? threads : warp_size, pitch = quad_columns;
      if (params.flat) {
        columns = {0, 1, quad_columns};
        first = first * inputs.b.lines / quad_columns;
        count = count * inputs.b.lines / quad_columns;
      } else {
        columns = QuadColumns::of(thread % quads, quads, params.epilogue.out.wide, origin.column, inputs.b.lines);
        row /= quads, apart /= quads, pitch = Params::staged_pitch;
      }
      rows = {{batch, first + row}, {{}, apart}, (count - row + apart - 1) >> (__ffs(apart) - 1)};
      first_sum = staged(inputs.sliced ? 0 : warp) + (row * pitch + columns.first - origin.column) * sum_bytes;
      row_pitch = apart * pitch * sum_bytes;
    }

    KREG_DEVICE void prefetch(const LeanParams& epilogue) const {
      if (!columns.has(0) || rows.count == 0) return;
      LeanEpilogue<float>::prefetch(epilogue, epilogue.c, rows, columns.first);
      LeanEpilogue<float>::prefetch(epilogue, epilogue.bias, {rows.first, {}, 1}, columns.first);
    }

    KREG_DEVICE Quad<float> sums(int row, bool wide, bool sliced) const {
      Quad<float> total = slice_sums(row, wide, 0);
      if (!sliced) return total;
#pragma unroll
      for (int slice = 1; slice < Config.warps; ++slice) {
        const Quad<float> part = slice_sums(row, wide, slice);
#pragma unroll
        for (int i = 0; i < quad_columns; ++i) total[i] += part[i];
      }
      return total;
    }

    KREG_DEVICE Quad<float> slice_sums(int row, bool wide, int slice) const {
      const uint32_t at = first_sum + row * row_pitch + slice * Params::staged_bytes;
      if (wide) return shared_at<Quad<float>>(at);
      Quad<float> part;
#pragma unroll
      for (int i = 0; i < quad_columns; ++i)
        part[i] = shared_at<float>(at + i * (Config.side / quad_columns) * sum_bytes);
      return part;
    }
  };
};

}  // namespace kreg
