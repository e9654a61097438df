// Batches of tiny matrices, at the speed of memory.
#pragma once

#include "gemm_simt/tiny_loader.cuh"

namespace kreg {

template <TinyConfig Config>
class TinyGemm {
 public:
  using Params = TinyParams;
  static constexpr int threads = Config.threads;
#if __CUDA_ARCH__ == 900
  static constexpr int min_blocks = Config.max_blocks_per_sm();
#else
  static constexpr int min_blocks = 4;  // with any more, it spills registers
#endif

  static KREG_DEVICE void run(const Params& params) {
    const Divisor::Result block = params.batches_across.divide(blockIdx.x);
    const int first = block.quotient * params.per_block;
    const TinyShare share{params.along_inner ? BatchIndex{block.remainder, first} : BatchIndex{first, block.remainder},
                          min(params.batches_along - first, params.per_block)};
    const Loader a(params.inputs[0], share);
    const Loader b(params.inputs[1], share);
    wait_for_prior_grid();

    if (params.by_units) {
      a.start_units();
      b.start_units();
      commit_copies();
      prefetch(params, share);
      if (warp_index() == 2) a.copy_ends();
      if (warp_index() == 3) b.copy_ends();
      wait_for_copies<0>();
    } else {
#pragma unroll 1
      for (const TinyInput& input : params.inputs) Loader(input, share).copy_elements();
    }
    __syncthreads();
    const bool flat = params.flat && (first | share.count) % side * params.rows * params.columns % side == 0;
    multiply(params, flat, share.count, a.start(params.by_units), b.start(params.by_units));
    __syncthreads();
    finish(params, share, flat);
  }

 private:
  using Sum = Accumulator<Config.sum_type>;
  using Loader = TinyLoader<Config>;
  static constexpr int side = Config.microtile_side;

  // A microtile takes every few rows, so that neighbouring threads read neighbouring ones. A warp stays together, even
  // past the last matrix, so that the offset of a depth can be in a uniform register.
  static KREG_DEVICE void multiply(const Params& params, bool flat, int matrices, uint32_t a_start, uint32_t b_start) {
    const TinyInput& a = params.inputs[0];
    const TinyInput& b = params.inputs[1];
    const TinyWalk& walk = params.microtiles;
    const int together = walk.together.value();
#pragma unroll 1
    for (int first = warp_index() * warp_size; first < walk.parts.value() * together; first += threads) {
      const Divisor::Result matrix = walk.parts.divide(first + lane_index());
      const Divisor::Result microtile = walk.line.divide(matrix.remainder);
      const QuadColumns rows{microtile.quotient, params.microtile_rows, params.rows};
      const QuadColumns columns = columns_of(params, microtile.remainder);
      Quad<uint32_t> a_rows, b_rows;
#pragma unroll
      for (int i = 0; i < side; ++i) {
        a_rows[i] = a_start + rows.at(i) * a.row_pitch;
        b_rows[i] = b_start + columns.at(i) * b.row_pitch;
      }
#pragma unroll 1
      for (int done = 0; done < matrices - walk.parts.divide(first).quotient; done += together) {
        const int own = done + matrix.quotient;
        const int read = min(own, matrices - 1);
        const auto a_at = transformed<uint32_t>(a_rows, [&](uint32_t row) { return row + read * a.matrix_pitch; });
        const auto b_at = transformed<uint32_t>(b_rows, [&](uint32_t row) { return row + read * b.matrix_pitch; });
        const auto compute = [&](auto used) {
          Quad<Sum> sums[used()] = {};
          with_float_type<Config.sum_type>(params.by_units ? a.matrix.type : Config.sum_type, [&](auto type) {
            add_products<TinyElement<type()>>(params, a_at, b_at, sums);
          });
          if (own < matrices && matrix.quotient < together)
            store(params, flat, own, matrix.remainder, rows, columns, sums);
        };
        // The smallest outputs use only a corner of the microtile.
        if (max(params.rows, params.columns) > side / 2) {
          compute(std::integral_constant<int, side>{});
        } else {
          compute(std::integral_constant<int, side / 2>{});
        }
      }
    }
  }

  template <int Used>
  static KREG_DEVICE void store(const Params& params, bool flat, int matrix, int microtile, QuadColumns rows,
                                QuadColumns columns, const Quad<Sum> (&sums)[Used]) {
    if (flat) {
      const int first = (matrix * params.rows + rows.first) * params.columns + columns.first;
      uint32_t row = sums_start(params) + first * sizeof(Sum);
#pragma unroll
      for (int i = 0; i < Used; ++i, row += rows.apart * params.columns * sizeof(Sum)) {
#pragma unroll
        for (int j = 0; j < Used; ++j)
          store_shared_if(rows.has(i) && columns.has(j), row + j * params.quads.line.value() * sizeof(Sum), sums[i][j]);
      }
    } else {
      uint32_t row = sums_start(params) + matrix * params.sums_pitch + microtile * sizeof(Quad<Sum>);
#pragma unroll
      for (int i = 0; i < Used; ++i, row += params.microtiles.parts.value() * sizeof(Quad<Sum>)) {
        if (rows.has(i)) shared_at<Quad<Sum>>(row) = sums[i];
      }
    }
  }

  template <class Element, int Used>
  static KREG_DEVICE void add_products(const Params& params, Quad<uint32_t> a_at, Quad<uint32_t> b_at,
                                       Quad<Sum> (&sums)[Used]) {
    const auto load = [](const Quad<uint32_t>& at, int offset) {
      return transformed<Sum>(
          at, [offset](uint32_t each) { return Element::widened(shared_at<typename Element::Stored>(each + offset)); });
    };
    int a_offset = 0, b_offset = 0;
#pragma unroll 2
    for (int depth = 0; depth < params.depth; ++depth) {
      const Quad<Sum> x = load(a_at, a_offset);
      const Quad<Sum> y = load(b_at, b_offset);
      a_offset += params.inputs[0].depth_pitch;
      b_offset += params.inputs[1].depth_pitch;
#pragma unroll
      for (int i = 0; i < Used * Used; ++i)
        sums[i / Used][i % Used] = fma(x[i / Used], y[i % Used], sums[i / Used][i % Used]);
    }
  }

  static KREG_DEVICE QuadColumns columns_of(const Params& params, int quad) {
    return QuadColumns::of(quad, params.quads.line.value(), params.epilogues[0].out.wide, 0, params.columns);
  }

  static KREG_DEVICE uint32_t sums_start(const Params& params) { return dynamic_shared_address() + params.sums_offset; }

  static KREG_DEVICE OutputRows rows_of(const Params& params, const TinyShare& share, TinyPart part) {
    const auto after = [&](BatchIndex batch, int matrices) {
      return params.along_inner ? BatchIndex{batch.outer, batch.inner + matrices}
                                : BatchIndex{batch.outer + matrices, batch.inner};
    };
    return {{after(share.first, part.matrix), part.line}, {after({}, params.quads.together.value()), 0}, part.count};
  }

  static KREG_DEVICE void prefetch(const Params& params, const TinyShare& share) {
    if (params.epilogues[0].c.data == nullptr) return;
    for_each_part(params.quads, share.count, [&](TinyPart part) {
      LeanEpilogue<Sum>::prefetch(params.epilogues[0], params.epilogues[0].c, rows_of(params, share, part),
                                  part.along * side);
    });
  }

  static KREG_DEVICE void finish(const Params& params, const TinyShare& share, bool flat) {
    const LeanParams& epilogue = params.epilogues[flat];
    const TinyWalk& walk = flat ? params.flat_quads : params.quads;
    const int pitch = flat ? sizeof(Quad<Sum>) : params.sums_pitch;
    for_each_part(walk, flat ? share.count * params.rows * params.columns / side : share.count, [&](TinyPart part) {
      const uint32_t first =
          sums_start(params) + part.matrix * pitch + (part.line * walk.line.value() + part.along) * sizeof(Quad<Sum>);
      const int apart = walk.together.value() * pitch;
      const OutputRows rows =
          flat ? OutputRows{{share.first, part.matrix}, {{}, threads}, part.count} : rows_of(params, share, part);
      LeanEpilogue<Sum>(epilogue, flat ? QuadColumns{0, 1, side} : columns_of(params, part.along))
          .template finish<sizeof(Sum) == 4 ? 4 : 2>(
              0, rows, [&](int index, bool) { return shared_at<Quad<Sum>>(first + index * apart); });
    });
  }
};

}  // namespace kreg
