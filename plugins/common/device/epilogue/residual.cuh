// Adds beta times C to the fragments of a tile, in their order. C has the output's type: the kernel's own, or with
// stores by TMA also one of 32 bits.
//
// Each chunk of C is copied into the staging buffer by which its results will leave, so it takes no registers, and as
// much of the tile as has buffers arrives while the products run. Loads into registers could not run further ahead
// than one store, whose fence waits for them.
#pragma once

#include "common/device/epilogue/chunk.cuh"
#include "common/device/epilogue/fragment.cuh"
#include "common/device/epilogue/tile_values.cuh"

namespace kreg {

template <class Tile, StoreConfig Config>
class Residual {
  using Fragment = typename Fragments<Tile>::Fragment;

 public:
  // Best called while the mainloop has work in flight.
  KREG_DEVICE void prepare(const EpilogueParams& params, const WarpPlace& place, uint32_t staging) {
    const int columns = params.columns - place.column;
#pragma unroll
    for (int strip = 0; strip < Tile::strips; ++strip) rows_[strip] = lane_row(params, place, strip);
    // A tile that was left to another warp may still be arriving.
    wait_for_copies<0>();
    if constexpr (Config.tma) wait_for_box_stores<0>();
    __syncwarp();
    with_type(params, [&]<kreg_type Type> {
      constexpr int chunks = Chunks<Tile, Type>::count;
      if constexpr (chunks > Config.buffers) prefetch(params, columns);
#pragma unroll 1
      for (int chunk = 0; chunk < min(chunks, Config.buffers); ++chunk) request<Type>(chunk, columns, staging);
    });
  }

  // `place` is the fragment's.
  KREG_DEVICE void add_to(const EpilogueParams& params, int fragment, const WarpPlace& place, uint32_t staging,
                          Fragment& values) const {
    float beta = params.fast.beta.f32;
    if (params.on_device.beta.exist()) {
      beta = params.on_device.beta.times(beta);
      wait_for_copies<0>();
      if (__any_sync(all_lanes, beta == 0)) return;
    }
    with_type(params, [&]<kreg_type Type> { add_to<Type>(params, beta, fragment, place, staging, values); });
  }

  // The same where beta and the type are known.
  template <kreg_type Type>
  KREG_DEVICE void add_to(const EpilogueParams& params, float beta, int fragment, const WarpPlace& place,
                          uint32_t staging, Fragment& values) const {
    using Chunk = Chunks<Fragment, Type>;
    constexpr int at_once = Chunk::count < Config.buffers ? Chunk::count : Config.buffers;
    const int columns = params.columns - place.column + Fragments<Tile>::first_column_of(fragment);
#pragma unroll
    for (int first = 0; first < Chunk::count; first += at_once) {
      const int number = fragment * Chunk::count + first;
      if (Chunks<Tile, Type>::count > Config.buffers && number + at_once > Config.buffers) {
        if constexpr (Config.tma) wait_for_box_stores<Config.buffers - at_once>();
        __syncwarp();
#pragma unroll 1
        for (int late = max(number, Config.buffers); late < number + at_once; ++late)
          request<Type>(late, columns, staging);
      }
      wait_for_copies<0>();
      __syncwarp();
#pragma unroll
      for (int i = 0; i < at_once; ++i)
        add<Type>(params, beta, Chunk::unstage(Config.buffer_of(number + i, staging)),
                  Chunk::accumulators(values, first + i));
    }
  }

 private:
  using Sum = typename Tile::Sum;

  template <class Body>
  static KREG_DEVICE void with_type(const EpilogueParams& params, Body body) {
    if constexpr (Config.tma && kreg_type_bits(Config.type) < 32) {
      if (params.fast.element_shift == 2) return body.template operator()<KREG_TYPE_F32>();
    }
    body.template operator()<Config.type>();
  }

  // Rows that the output lacks read one that it has: their results are never stored.
  static KREG_DEVICE const char* lane_row(const EpilogueParams& params, const WarpPlace& place, int strip) {
    const FastTerms& fast = params.fast;
    const int row = place.row + strip * Tile::pitch + lane_index() % strip_rows;
    const int64_t offset = max(row_offset(params, fast.residual_view, place.batch, row), int64_t{0});
    return fast.residual_data + ((offset + first_column(params, place)) << fast.element_shift);
  }

  // Asks L2 for the whole tile, two lanes to a row.
  KREG_DEVICE void prefetch(const EpilogueParams& params, int columns) const {
    constexpr int line_bytes = 128;
    const int bytes = min(columns, Tile::columns) << params.fast.element_shift;
#pragma unroll 1
    for (int first = 0; first < bytes; first += 2 * line_bytes) {
      const int byte = min(first + lane_index() / strip_rows * line_bytes, bytes - 1);
#pragma unroll
      for (const char* row : rows_) prefetch_to_l2(row + byte);
    }
  }

  // One of the tile's chunks. `columns` lie between the tile's first and the output's edge.
  template <kreg_type Type>
  KREG_DEVICE void request(uint32_t chunk, int columns, uint32_t staging) const {
    using Chunk = Chunks<Tile, Type>;
    constexpr int units_per_row = Chunk::row_bytes / sizeof(uint4);
    const int first = chunk % Chunk::per_strip * Chunk::columns;
    const auto own_row = reinterpret_cast<uintptr_t>(selected(rows_, chunk / Chunk::per_strip));
#pragma unroll
    for (int pass = 0; pass < units_per_row / 2; ++pass) {
      const Cell unit = unit_cell(fresh_lane_index(), pass, units_per_row);
      const int column = unit.column * (sizeof(uint4) / Chunk::element_bytes);
      copy_unit_if(first + column < columns, Chunk::staged(Config.buffer_of(chunk, staging), {unit.row, column}),
                   __shfl_sync(all_lanes, own_row, unit.row) + (first + column) * Chunk::element_bytes);
    }
    commit_copies();
  }

  // `elements` are the bits of a lane's, in accumulator order.
  template <kreg_type Type, int N>
  static KREG_DEVICE void add(const EpilogueParams& params, float beta, const Vector<uint32_t, N>& elements,
                              Sum* accumulators) {
    if constexpr (std::is_integral_v<Sum> && kreg_type_bits(Type) == 32) {
      if (params.exact) {
#pragma unroll
        for (int i = 0; i < N; ++i) accumulators[i] += params.fast.beta.as<uint32_t>() * elements[i];
        return;
      }
    }
    const auto value_of = [&](uint32_t bits) {
      if constexpr (kreg_type_bits(Type) == 8) {
        return static_cast<float>(to_integer(bits, 8, is_signed_integer(params.out.type))) - params.fast.residual_zero;
      } else {
        return to_float<(kreg_type_bits(Type) == 32 ? KREG_TYPE_F32 : Type)>(bits);
      }
    };
#pragma unroll
    for (int i = 0; i < N; ++i)
      update_value(accumulators[i], [&](float value) { return value + beta * value_of(elements[i]); });
  }

  const char* rows_[Tile::strips];  // the start of row lane % 16 of each
};

}  // namespace kreg
