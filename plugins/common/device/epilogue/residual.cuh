// Adds beta times C to a tile that has been through Scaling. C has the output's type: the kernel's own, or with stores
// by TMA also one of 32 bits. It comes chunk by chunk, in whole sectors. 32-bit elements come in accumulator order, and
// the staging turns narrower ones into it.
#pragma once

#include <algorithm>

#include "common/device/epilogue/chunk.cuh"
#include "common/device/epilogue/tile_values.cuh"

namespace kreg {

template <class Tile, StoreConfig Config>
class Residual {
 public:
  // Tells the compiler that what the registers held is not wanted.
  KREG_DEVICE void clear() {
#pragma unroll
    for (int i = 0; i < (Config.reads_ahead ? held_units : 0); ++i) {
      units_[i] = {fresh_zero(), fresh_zero(), fresh_zero(), fresh_zero()};
    }
  }

  // Best called while the mainloop has work in flight.
  KREG_DEVICE void prepare(const EpilogueParams& params, const WarpPlace& place) {
#pragma unroll
    for (int strip = 0; strip < Tile::strips; ++strip) rows_[strip] = lane_row(params, place, strip);
    with_chunks(params, [&]<class Chunk> {
      if constexpr (Config.reads_ahead) request_first<Chunk>(params, place);
      prefetch<Chunk>(params, place);
    });
  }

  // `staging` is free.
  KREG_DEVICE void add_to(const EpilogueParams& params, const WarpPlace& place, uint32_t staging, Tile& tile) {
    float beta = params.fast.beta.f32;
    if (params.on_device.beta.exist()) {
      beta = params.on_device.beta.times(beta);
      if (__any_sync(all_lanes, beta == 0)) return;
    }
    with_chunks(params, [&]<class Chunk> {
      if constexpr (Config.reads_ahead) {
#pragma unroll
        for (int chunk = 0; chunk < Chunk::count; ++chunk) {
          add_chunk<Chunk>(params, beta, elements_of<Chunk>(chunk, staging), Chunk::sums(tile, chunk));
          if (chunk + depth<Chunk> < Chunk::count) request<Chunk>(params, place, chunk + depth<Chunk>);
        }
        clear();
      } else {
        // Unrolled, its loads would start early and take the registers that ptxas needs to spare the mainloop's banks.
#pragma unroll 1
        for (int chunk = 0; chunk < Chunk::count; ++chunk) {
          request<Chunk>(params, place, chunk);
          const auto elements = elements_of<Chunk>(chunk, staging);
          with_constant<Chunk::count>(
              chunk, [&](int known) { add_chunk<Chunk>(params, beta, elements, Chunk::sums(tile, known)); });
        }
      }
    });
  }

 private:
  using Sum = typename Tile::Sum;
  static constexpr int held_units = (Config.reads_ahead ? 2 : 1) * staging_buffer_bytes / (warp_size * sizeof(uint4));

  template <class Chunk>
  static constexpr int units_per_lane = Chunk::bytes / (warp_size * sizeof(uint4));
  // How many chunks are on their way at once.
  template <class Chunk>
  static constexpr int depth = Config.reads_ahead ? std::min(held_units / units_per_lane<Chunk>, Chunk::count) : 1;

  template <class Body>
  static KREG_DEVICE void with_chunks(const EpilogueParams& params, Body body) {
    if constexpr (Config.tma && kreg_type_bits(Config.type) < 32) {
      if (params.fast.element_shift == 2) return body.template operator()<Chunks<Tile, KREG_TYPE_F32>>();
    }
    body.template operator()<Chunks<Tile, Config.type>>();
  }

  // Rows that the output lacks read one that it has: their results are never stored.
  static KREG_DEVICE const char* lane_row(const EpilogueParams& params, const WarpPlace& place, int strip) {
    const FastTerms& fast = params.fast;
    const int row = place.row + strip * Tile::pitch + lane_index() % strip_rows;
    const int64_t offset = max(row_offset(params, fast.residual_view, place.batch, row), int64_t{0});
    return fast.residual_data + ((offset + first_column(params, place)) << fast.element_shift);
  }

  // Asks L2 for what the first requests leave, two lanes to a row.
  template <class Chunk>
  KREG_DEVICE void prefetch(const EpilogueParams& params, const WarpPlace& place) const {
    constexpr int line_columns = 128 / Chunk::element_bytes;
#pragma unroll
    for (int strip = 0; strip < Tile::strips; ++strip) {
      const int requested = Config.reads_ahead ? std::max(depth<Chunk> - strip * Chunk::per_strip, 0) : 0;
#pragma unroll
      for (int first = requested * Chunk::columns; first < Tile::columns; first += 2 * line_columns) {
        const int column = first + lane_index() / strip_rows * line_columns;
        const int last = min(params.columns - place.column, Tile::columns) - 1;
        prefetch_to_l2(rows_[strip] + min(column, last) * Chunk::element_bytes);
      }
    }
  }

  template <class Chunk>
  KREG_DEVICE uint4& unit_of(int chunk, int pass) {
    return units_[chunk % depth<Chunk> * units_per_lane<Chunk> + pass];
  }

  // Of narrow elements.
  template <class Chunk>
  static KREG_DEVICE Cell start_of_unit(int pass) {
    const Cell cell = unit_cell(lane_index(), pass, Chunk::row_bytes / sizeof(uint4));
    return {cell.row, cell.column * (16 / Chunk::element_bytes)};
  }

  template <class Chunk>
  KREG_DEVICE void request(const EpilogueParams& params, const WarpPlace& place, int chunk) {
    const int strip = chunk / Chunk::per_strip;
    const auto own_row =
        reinterpret_cast<uintptr_t>(Config.reads_ahead ? rows_[strip] : lane_row(params, place, strip));
    const int first = chunk % Chunk::per_strip * Chunk::columns;
    if constexpr (Chunk::element_bytes == 4) {
      const Cell cell = accumulator_cell(lane_index(), 0);
      const uintptr_t upper = __shfl_sync(all_lanes, own_row, cell.row) + cell.column * 4;
      const uintptr_t lower = __shfl_sync(all_lanes, own_row, cell.row + 8) + cell.column * 4;
#pragma unroll
      for (int pass = 0; pass < units_per_lane<Chunk>; ++pass) {
        const int column = first + pass * 8;
        const bool exists = column < params.columns - place.column - cell.column;
        const auto above = load_once_if<uint2>(exists, upper + column * 4);
        const auto below = load_once_if<uint2>(exists, lower + column * 4);
        unit_of<Chunk>(chunk, pass) = {above.x, above.y, below.x, below.y};
      }
    } else {
#pragma unroll
      for (int pass = 0; pass < units_per_lane<Chunk>; ++pass) {
        const Cell cell = start_of_unit<Chunk>(pass);
        const uintptr_t start = __shfl_sync(all_lanes, own_row, cell.row) + cell.column * Chunk::element_bytes;
        unit_of<Chunk>(chunk, pass) = load_once_if<uint4>(first < params.columns - place.column - cell.column,
                                                          start + first * Chunk::element_bytes);
      }
    }
  }

  // The bits of a lane's elements, in accumulator order.
  template <class Chunk>
  KREG_DEVICE Vector<uint32_t, Chunk::per_lane> elements_of(int chunk, uint32_t staging) {
    if constexpr (Chunk::element_bytes == 4) {
      Vector<uint32_t, Chunk::per_lane> elements;
      memcpy(&elements, &unit_of<Chunk>(chunk, 0), sizeof elements);
      return elements;
    } else {
      const uint32_t buffer = staging + chunk * Chunk::bytes % Config.staging_bytes();
      __syncwarp();
#pragma unroll
      for (int pass = 0; pass < units_per_lane<Chunk>; ++pass) {
        shared_at<uint4>(Chunk::staged(buffer, start_of_unit<Chunk>(pass))) = unit_of<Chunk>(chunk, pass);
      }
      __syncwarp();
      return Chunk::unstage(buffer);
    }
  }

  template <class Chunk>
  KREG_DEVICE void request_first(const EpilogueParams& params, const WarpPlace& place) {
#pragma unroll
    for (int chunk = 0; chunk < depth<Chunk>; ++chunk) request<Chunk>(params, place, chunk);
  }

  template <class Chunk>
  static KREG_DEVICE void add_chunk(const EpilogueParams& params, float beta,
                                    const Vector<uint32_t, Chunk::per_lane>& elements, Sum* sums) {
    if constexpr (std::is_integral_v<Sum> && Chunk::element_bytes == 4) {
      if (params.exact) {
#pragma unroll
        for (int i = 0; i < Chunk::per_lane; ++i) sums[i] += params.fast.beta.as<uint32_t>() * elements[i];
        return;
      }
    }
    const auto value_of = [&](uint32_t bits) {
      if constexpr (Chunk::element_bytes == 1) {
        return static_cast<float>(to_integer(bits, 8, is_signed_integer(params.out.type))) - params.fast.residual_zero;
      } else {
        return to_float < Chunk::element_bytes == 4 ? KREG_TYPE_F32 : Config.type > (bits);
      }
    };
#pragma unroll
    for (int i = 0; i < Chunk::per_lane; ++i) {
      update_value(sums[i], [&](float value) { return value + beta * value_of(elements[i]); });
    }
  }

  const char* rows_[Tile::strips];  // the start of row lane % 16 of each
  uint4 units_[held_units];
};

}  // namespace kreg
