// A vector times a matrix, at the speed of memory: the matrix goes straight to registers, many loads at a time.
#pragma once

#include "common/device/epilogue/general.cuh"
#include "common/device/epilogue/split.cuh"
#include "gemm_simt/gemv_config.hpp"

namespace kreg {

template <GemvConfig Config>
class Gemv {
 public:
  using Params = GemvParams;
  static constexpr int threads = Config.threads;
  static constexpr int min_blocks = Config.blocks_per_sm;

  static KREG_DEVICE void run(const Params& params) {
    // Neighbouring threads follow the matrix's contiguous side.
    const int team_size = 1 << params.team_shift;
    const int teams = threads >> params.team_shift;
    const int team = Config.k_major ? threadIdx.x >> params.team_shift : threadIdx.x & (teams - 1);
    const int member = Config.k_major ? threadIdx.x & (team_size - 1) : threadIdx.x * team_size / threads;

    const Divisor::Result slice = params.blocks_per_slice.divide(blockIdx.x);
    const int run = slice.remainder * teams + team;
    const Divisor::Result row = params.runs_per_row.divide(run);
    const Divisor::Result batches = params.inner_batches.divide(row.quotient);
    const BatchIndex batch{batches.quotient, batches.remainder};
    const int first_depth = slice.quotient * params.slice_depth;
    const Share share{.vector = params.vector.address(batch, 0, first_depth),
                      .matrix = params.matrix.address(batch, row.remainder * elements, first_depth),
                      .rows = min(params.matrix.rows - row.remainder * elements, elements),
                      .depth = min(params.matrix.depth - first_depth, params.slice_depth),
                      .member = member,
                      .team_size = team_size};
    wait_for_prior_grid();

    Run<Sum> sums{};
    if (run < params.runs) multiply(params, share, sums);
    join_team(member, team_size, Config.k_major ? 1 : teams, sums);
    if (member > 0 || run >= params.runs) return;

    const int column = row.remainder * elements * parts;
    if (params.epilogue.split.slices == 1) {
      GeneralPath<Sum>::finish_run(params.epilogue, batch, {0, column}, share.rows * parts, sums);
    } else {
      const Partials& partials = params.epilogue.split.partials;
      *reinterpret_cast<Run<Sum>*>(static_cast<Sum*>(partials.data) + times(slice.quotient, partials.slice_stride) +
                                   times(row.quotient, partials.batch_stride) + column) = sums;
    }
  }

 private:
  using Sum = Accumulator<Config.type>;
  static constexpr kreg_type part = part_type(Config.type);
  static constexpr int parts = is_complex(Config.type) ? 2 : 1;
  static constexpr int elements = Config.run_elements();
  static constexpr int per_unit = Config.unit_elements();

  using Stored = std::conditional_t<kreg_type_bits(part) == 16, uint16_t, Sum>;
  using Loaded = Vector<Stored, parts>;
  using Unit = uint4;

  // One thread's view of its team's work: `rows` rows of the matrix, by `depth`.
  struct Share {
    const char* vector;
    const char* matrix;
    int rows, depth;
    int member, team_size;
  };

  static KREG_DEVICE Sum widen(Stored stored) {
    if constexpr (std::is_same_v<Stored, Sum>) {
      return stored;
    } else {
      return to_float<part>(stored);
    }
  }

  // Widening waits for the load, so it is left until all of a round's loads are under way.
  static KREG_DEVICE Loaded load_element(const StridedMatrix& matrix, const char* address, bool exists) {
    Loaded loaded{};
#pragma unroll
    for (int i = 0; i < parts; ++i) {
      if (exists) loaded[i] = *reinterpret_cast<const Stored*>(address + i * matrix.imaginary_offset);
    }
    return loaded;
  }

  // The matrix is read once, and should not push anything out of the caches.
  static KREG_DEVICE Unit stream_unit(const char* address, bool exists) {
    return exists ? __ldcs(reinterpret_cast<const Unit*>(address)) : Unit{};
  }

  static KREG_DEVICE Loaded element_of(const Unit& unit, int index) {
    return reinterpret_cast<const Loaded*>(&unit)[index];
  }

  // x conj(w) is conj(conj(x) w), which leaves the matrix as it is.
  static KREG_DEVICE void add_product(const Params& params, Loaded x, Loaded w, Sum* sum) {
    sum[0] = fma(widen(x[0]), widen(w[0]), sum[0]);
    if constexpr (parts == 2) {
      if (params.vector.conjugate != params.matrix.conjugate) x[1] = -x[1];
      sum[0] = fma(-x[1], w[1], sum[0]);
      sum[1] = fma(x[1], w[0], fma(x[0], w[1], sum[1]));
    }
  }

  static KREG_DEVICE void multiply(const Params& params, const Share& share, Run<Sum>& sums) {
    int done = 0;
    if (params.by_units)
      done = Config.k_major ? add_units_of_depth(params, share, sums) : add_units_of_rows(params, share, sums);
    add_elements(params, share, done, sums);
    if (parts == 2 && params.matrix.conjugate) {
#pragma unroll
      for (int i = 1; i < elements * parts; i += 2) sums[i] = Sum{0} - sums[i];
    }
  }

  // Both of these return the depth that they have covered.
  static KREG_DEVICE int add_units_of_depth(const Params& params, const Share& share, Run<Sum>& sums) {
    constexpr int together = Config.units_in_flight / elements;
    const int units = share.depth / per_unit;
#pragma unroll 1
    for (int first = share.member; first < units; first += together * share.team_size) {
      Unit x[together], w[together][elements];
#pragma unroll
      for (int u = 0; u < together; ++u) {
        const int unit = first + u * share.team_size;
        const char* address = share.matrix + times(unit, sizeof(Unit));
#pragma unroll
        for (int row = 0; row < elements; ++row, address += params.matrix.row_stride) {
          w[u][row] = stream_unit(address, unit < units && row < share.rows);
        }
        x[u] = unit < units ? reinterpret_cast<const Unit*>(share.vector)[unit] : Unit{};
      }
#pragma unroll
      for (int i = 0; i < together * per_unit; ++i) {
#pragma unroll
        for (int row = 0; row < elements; ++row) {
          add_product(params, element_of(x[i / per_unit], i % per_unit), element_of(w[i / per_unit][row], i % per_unit),
                      &sums[row * parts]);
        }
      }
    }
    return units * per_unit;
  }

  static KREG_DEVICE int add_units_of_rows(const Params& params, const Share& share, Run<Sum>& sums) {
    constexpr int units = elements / per_unit;
    constexpr int together = Config.units_in_flight / units;
    if (share.rows < elements) return 0;
#pragma unroll 1
    for (int first = share.member; first < share.depth; first += together * share.team_size) {
      Loaded x[together];
      Unit w[together][units];
#pragma unroll
      for (int d = 0; d < together; ++d) {
        const int depth = first + d * share.team_size;
        const char* address = share.matrix + times(depth, params.matrix.depth_stride);
#pragma unroll
        for (int u = 0; u < units; ++u) w[d][u] = stream_unit(address + u * sizeof(Unit), depth < share.depth);
        x[d] =
            load_element(params.vector, share.vector + times(depth, params.vector.depth_stride), depth < share.depth);
      }
#pragma unroll
      for (int d = 0; d < together; ++d) {
#pragma unroll
        for (int row = 0; row < elements; ++row) {
          add_product(params, x[d], element_of(w[d][row / per_unit], row % per_unit), &sums[row * parts]);
        }
      }
    }
    return share.depth;
  }

  // Any strides and any alignment.
  static KREG_DEVICE void add_elements(const Params& params, const Share& share, int from, Run<Sum>& sums) {
    constexpr int together = Config.depths_in_flight;
#pragma unroll 1
    for (int first = from + share.member; first < share.depth; first += together * share.team_size) {
      Loaded x[together], w[together][elements];
#pragma unroll
      for (int d = 0; d < together; ++d) {
        const int depth = first + d * share.team_size;
        const char* address = share.matrix + times(depth, params.matrix.depth_stride);
#pragma unroll
        for (int row = 0; row < elements; ++row, address += params.matrix.row_stride) {
          w[d][row] = load_element(params.matrix, address, depth < share.depth && row < share.rows);
        }
        x[d] =
            load_element(params.vector, share.vector + times(depth, params.vector.depth_stride), depth < share.depth);
      }
#pragma unroll
      for (int d = 0; d < together; ++d) {
#pragma unroll
        for (int row = 0; row < elements; ++row) add_product(params, x[d], w[d][row], &sums[row * parts]);
      }
    }
  }

  // Leaves the team's sums with its first member. Members are `pitch` threads apart.
  static KREG_DEVICE void join_team(int member, int team_size, int pitch, Run<Sum>& sums) {
    __shared__ Run<Sum> shares[threads];
#pragma unroll 1
    for (int half = team_size / 2; half > 0; half /= 2) {
      if (member >= half && member < 2 * half) shares[threadIdx.x] = sums;
      __syncthreads();
      if (member >= half) continue;
      const Run<Sum> more = shares[threadIdx.x + half * pitch];
#pragma unroll
      for (int i = 0; i < elements * parts; ++i) sums[i] += more[i];
    }
  }
};

}  // namespace kreg
