// The stores of the epilogue's fast path. A warp turns its tile into rows one chunk at a time, in shared memory of its
// own, so that warps never wait for each other.
#pragma once

#include "common/device/hopper.cuh"
#include "common/epilogue/chunk_outlet.cuh"

namespace kreg {

struct StoreConfig {
  kreg_type type;    // the output type that the fast path serves; KREG_TYPE_NONE leaves the path out
  bool tma = false;  // takes two staging buffers instead of one
  // May keep the last chunks until the staging buffers are free and the tensor cores are busy with the next tile.
  int spare_registers = 0;
  bool unrolls_units = true;

  [[nodiscard]] KREG_HOST_DEVICE constexpr int buffers() const { return tma ? 2 : 1; }
};

template <class Tile, StoreConfig Config>
class FastStore {
  using Chunk = Chunks<Tile, Config.type>;
  using Pairs = typename Chunk::Pairs;
  using Outlet = ChunkOutlet<Chunk>;

 public:
  KREG_DEVICE explicit FastStore(uint32_t staging) : staging_(staging) {}

  // `convert` gives a chunk by its number.
  template <class Convert>
  KREG_DEVICE void store(const EpilogueParams& params, const WarpPlace& place, Convert convert) {
#pragma unroll 1
    for (int chunk = 0; chunk < Chunk::count; ++chunk) emit(params, place, chunk, convert(chunk));
  }

  // The same where moves_in_units(), unrolled, so that `convert` sees a constant and one chunk's latencies hide the
  // next.
  template <class Convert>
  KREG_DEVICE void store_units(const EpilogueParams& params, const WarpPlace& place, Convert convert) const {
    int64_t row_offset = 0;
#pragma unroll
    for (int chunk = 0; chunk < Chunk::count; ++chunk) {
      const Cell origin = Chunk::origin(place, chunk);
      if (chunk % Chunk::per_strip == 0) row_offset = lane_row_offset(params, place.batch, origin);
      const Pairs pairs = convert(chunk);
      __syncwarp();
      stage(staging_, pairs);
      __syncwarp();
      Outlet(params, place.batch, origin, row_offset, staging_).copy_units();
    }
  }

  static KREG_DEVICE void stage(uint32_t buffer, const Pairs& pairs) {
    const int lane = lane_index();
    if constexpr (Config.tma && Chunk::element_bytes == 2) {
#pragma unroll
      for (int i = 0; i < Chunk::per_lane / 2; i += 4) {
        store_matrices(Outlet::staged(buffer, {lane % 16, i * 4 + lane / 16 * 8}), pairs[i], pairs[i + 1], pairs[i + 2],
                       pairs[i + 3]);
      }
    } else {
      // Spelled so that the pairs of a unit, and of rows eight apart, share one address register.
      const uint32_t first = Outlet::staged(0, accumulator_cell(lane, 0));
#pragma unroll
      for (int i = 0; i < Chunk::per_lane / 2; ++i) {
        const Cell cell = accumulator_cell(0, 2 * i);
        const int byte = cell.column * Chunk::element_bytes;
        const uint32_t unit = buffer + (first ^ byte / 16 * 16);
        shared_at<typename Chunk::Pair>(unit + byte % 16 + cell.row * Chunk::row_bytes) = pairs[i];
      }
    }
  }

  static KREG_DEVICE void send_box(const EpilogueParams& params, BatchIndex batch, Cell origin, uint32_t buffer) {
    publish_to_async_proxy();
    __syncwarp();
    if (elect_one()) store_box(params.out_map, {origin.column, origin.row, batch.inner, batch.outer}, buffer);
  }

 private:
  static KREG_DEVICE int64_t lane_row_offset(const EpilogueParams& params, BatchIndex batch, Cell origin) {
    return params.out.view.row_offset(batch, params.row_radix.split(origin.row + lane_index() % strip_rows));
  }

  KREG_DEVICE void emit(const EpilogueParams& params, const WarpPlace& place, int chunk, const Pairs& pairs) {
    const Cell origin = Chunk::origin(place, chunk);
    if (origin.row >= params.rows || origin.column >= params.columns) return;

    const uint32_t buffer = staging_ + next_buffer_ * staging_buffer_bytes;
    next_buffer_ = (next_buffer_ + 1) % Config.buffers();
    if constexpr (Config.tma) wait_for_box_stores<Config.buffers() - 1>();
    __syncwarp();
    stage(buffer, pairs);
    if constexpr (Config.tma) {
      if (params.store == StoreMode::boxes) return send_box(params, place.batch, origin, buffer);
    }
    __syncwarp();
    Outlet(params, place.batch, origin, lane_row_offset(params, place.batch, origin), buffer).copy();
  }

  uint32_t staging_;
  uint32_t next_buffer_ = 0;
};

}  // namespace kreg
