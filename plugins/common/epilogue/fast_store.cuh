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
  static constexpr int chunk_buffers = Config.buffers() * staging_buffer_bytes / Chunk::bytes;

  KREG_DEVICE explicit FastStore(uint32_t staging) : staging_(staging) {}

  // `convert` gives a chunk by its number.
  template <class Convert>
  KREG_DEVICE void store(const EpilogueParams& params, const WarpPlace& place, Convert convert) {
#pragma unroll 1
    for (int chunk = 0; chunk < Chunk::count; ++chunk) emit(params, place, chunk, convert(chunk));
  }

  // The same where moves_in_units(), unrolled, so that `convert` sees a constant. It stages as many chunks at once as
  // fit, so that their latencies overlap. `row_offset` gives lane_row_offset() for a strip.
  template <class RowOffset, class Convert>
  KREG_DEVICE void store_units(const EpilogueParams& params, const WarpPlace& place, RowOffset row_offset,
                               Convert convert) const {
    constexpr int at_once = Config.tma ? chunk_buffers : 1;  // the other kernels have no registers to spare
#pragma unroll
    for (int first = 0; first < Chunk::count; first += at_once) {
      const auto for_each_chunk = [&](auto visit) {
#pragma unroll
        for (int i = 0; i < at_once; ++i) {
          if (first + i < Chunk::count) visit(first + i, staging_ + i * Chunk::bytes);
        }
      };
      __syncwarp();
      for_each_chunk([&](int chunk, uint32_t buffer) { stage(buffer, convert(chunk)); });
      __syncwarp();
      Outlet::with_unit_copy(params, [&](auto copy) {
        for_each_chunk([&](int chunk, uint32_t buffer) {
          copy(Outlet(params, place.batch, Chunk::origin(place, chunk), row_offset(chunk / Chunk::per_strip), buffer));
        });
      });
    }
  }

  static KREG_DEVICE int64_t lane_row_offset(const EpilogueParams& params, const WarpPlace& place, int strip) {
    const int row = place.row + strip * Tile::pitch + lane_index() % strip_rows;
    const RowIndex index = params.row_radix.split(row);
    const bool exists = row < params.rows && !params.missing_rows.include(place.batch, index);
    return exists ? params.out.view.row_offset(place.batch, index) : Outlet::no_row;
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

  // Stages `Count` chunks from number `first` on, side by side from `buffer` on, and sends them by TMA. `pairs` gives
  // each by its number.
  template <int Count, class PairsOf>
  static KREG_DEVICE void send_boxes(const EpilogueParams& params, const WarpPlace& place, int first, uint32_t buffer,
                                     PairsOf pairs) {
    const auto stage_all = [&](auto stage_one) {
#pragma unroll
      for (int i = 0; i < Count; ++i) stage_one(buffer + i * Chunk::bytes, pairs(first + i));
    };
    const int shift = boxes_hold_blocks ? params.out.view.block_shift : View::unblocked;
    if (shift == View::unblocked) {
      stage_all(stage);
    } else if (shift == 2) {
      stage_all(stage_blocks<4>);
    } else {
      stage_all(stage_blocks<32>);
    }
    publish_to_async_proxy();
    __syncwarp();
    if (!elect_one()) return;
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const Cell origin = Chunk::origin(place, first + i);
      const Divisor::Result image = params.box_rows.divide(origin.row);
      const BoxOrigin at = shift == View::unblocked
                               ? BoxOrigin{origin.column, origin.row, place.batch.inner, place.batch.outer}
                               : BoxOrigin{image.remainder << (shift - 2), origin.column >> shift, image.quotient, 0};
      store_box(params.out_map, at, buffer + i * Chunk::bytes);
    }
  }

 private:
  static constexpr bool boxes_hold_blocks = Chunk::element_bytes == 1 && Chunk::row_bytes == blocked_box_bytes;

  // Block by block, as they lie in the output.
  template <int Block>
  static KREG_DEVICE void stage_blocks(uint32_t buffer, const Pairs& pairs) {
    const auto offset = [](Cell cell) {
      return (cell.column / Block * strip_rows + cell.row) * Block + cell.column % Block;
    };
    const uint32_t first = buffer + offset(accumulator_cell(lane_index(), 0));
#pragma unroll
    for (int i = 0; i < Chunk::per_lane / 2; ++i) {
      shared_at<typename Chunk::Pair>(first + offset(accumulator_cell(0, 2 * i))) = pairs[i];
    }
  }

  KREG_DEVICE void emit(const EpilogueParams& params, const WarpPlace& place, int chunk, const Pairs& pairs) {
    const Cell origin = Chunk::origin(place, chunk);
    if (origin.row >= params.rows || origin.column >= params.columns) return;

    const uint32_t buffer = staging_ + next_buffer_ * staging_buffer_bytes;
    next_buffer_ = (next_buffer_ + 1) % Config.buffers();
    if constexpr (Config.tma) wait_for_box_stores<Config.buffers() - 1>();
    __syncwarp();
    if constexpr (Config.tma) {
      if (params.store == StoreMode::boxes)
        return send_boxes<1>(params, place, chunk, buffer, [&](int) { return pairs; });
    }
    stage(buffer, pairs);
    __syncwarp();
    Outlet(params, place.batch, origin, lane_row_offset(params, place, chunk / Chunk::per_strip), buffer).copy();
  }

  uint32_t staging_;
  uint32_t next_buffer_ = 0;
};

}  // namespace kreg
