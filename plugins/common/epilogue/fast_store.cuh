// The stores of the epilogue's fast path. A warp turns its tile into rows one chunk at a time, in shared memory of its
// own, so that warps never wait for each other.
#pragma once

#include "common/device/hopper.cuh"
#include "common/epilogue/chunk.cuh"

namespace kreg {

struct StoreConfig {
  kreg_type type;    // the output type that the fast path serves; KREG_TYPE_NONE leaves the path out
  bool tma = false;  // takes two staging buffers instead of one
  // Keeps the last chunks in registers until flush(), when the staging buffers are free and the tensor cores are busy
  // with the next tile.
  bool deferred = false;

  [[nodiscard]] KREG_HOST_DEVICE constexpr int buffers() const { return tma ? 2 : 1; }
};

template <class Tile, StoreConfig Config>
class FastStore {
  using Chunk = Chunks<Tile, Config.type>;
  using Element = typename Chunk::Element;
  using Pairs = typename Chunk::Pairs;
  using Words = Vector<uint32_t, 4>;
  static constexpr int per_unit = sizeof(Words) / Chunk::element_bytes;

 public:
  KREG_DEVICE explicit FastStore(uint32_t staging) : staging_(staging) {}

  // `convert` gives a chunk by its number.
  template <class Convert>
  KREG_DEVICE void store(const EpilogueParams& params, const WarpPlace& place, Convert convert) {
#pragma unroll 1
    for (int chunk = 0; chunk < Chunk::count; ++chunk) emit(params, place, chunk, convert(chunk));
  }

  // The same for StoreMode::vectors, unrolled, so that `convert` sees a constant and one chunk's latencies hide the
  // next.
  template <class Convert>
  KREG_DEVICE void store_vectors(const EpilogueParams& params, const WarpPlace& place, Convert convert) const {
#pragma unroll
    for (int chunk = 0; chunk < Chunk::count; ++chunk) {
      const Pairs pairs = convert(chunk);
      __syncwarp();
      stage(staging_, pairs);
      __syncwarp();
      copy_out(params, place.batch, Chunk::origin(place, chunk), staging_, true);
    }
  }

  static KREG_DEVICE void stage(uint32_t buffer, const Pairs& pairs) {
    const int lane = lane_index();
    if constexpr (Config.tma && Chunk::element_bytes == 2) {
#pragma unroll
      for (int i = 0; i < Chunk::per_lane / 2; i += 4) {
        store_matrices(staged(buffer, {lane % 16, i * 4 + lane / 16 * 8}), pairs[i], pairs[i + 1], pairs[i + 2],
                       pairs[i + 3]);
      }
    } else {
#pragma unroll
      for (int i = 0; i < Chunk::per_lane / 2; ++i) {
        shared_at<typename Chunk::Pair>(staged(buffer, accumulator_cell(lane, 2 * i))) = pairs[i];
      }
    }
  }

  static KREG_DEVICE void send_box(const EpilogueParams& params, BatchIndex batch, Cell origin, uint32_t buffer) {
    publish_to_async_proxy();
    __syncwarp();
    if (elect_one()) store_box(params.out_map, {origin.column, origin.row, batch.inner, batch.outer}, buffer);
  }

 private:
  static KREG_DEVICE uint32_t staged(uint32_t buffer, Cell cell) {
    return buffer + swizzled<Chunk::row_bytes>(cell.row * Chunk::row_bytes + cell.column * Chunk::element_bytes);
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
    copy_out(params, place.batch, origin, buffer, params.store == StoreMode::vectors);
  }

  static KREG_DEVICE void copy_out(const EpilogueParams& params, BatchIndex batch, Cell origin, uint32_t buffer,
                                   bool vectors) {
    const View& view = params.out.view;
    const int lane = lane_index();
    const int rows = params.rows - origin.row;
    const int columns = params.columns - origin.column;
    // Lanes work out one row's offset each, and share them.
    const int64_t lane_row_offset = view.row_offset(batch, params.row_radix.split(origin.row + lane % strip_rows));
    const auto copy = [&]<class Unit>(Cell cell, Element* column_start) {
      Element* to = column_start + __shfl_sync(all_lanes, lane_row_offset, cell.row);
      const Unit unit = shared_at<Unit>(staged(buffer, cell));
      store_if(cell.row < rows && cell.column < columns, to, unit);
    };
    const auto column_start = [&](int column) {
      return static_cast<Element*>(params.out.data) +
             view.column_offset(origin.column + column + batch.inner * params.columns_per_inner_batch);
    };

    if (vectors) {
      constexpr int units_per_row = Chunk::row_bytes / 16;
      const int column = unit_cell(lane, 0, units_per_row).column * (16 / Chunk::element_bytes);
      Element* start = column_start(column);
#pragma unroll
      for (int pass = 0; pass < units_per_row / 2; ++pass) {
        copy.template operator()<uint4>({unit_cell(lane, pass, units_per_row).row, column}, start);
      }
    } else if (params.store == StoreMode::elements) {
#pragma unroll 1
      for (int column = lane; column < Chunk::columns; column += warp_size) {
        Element* start = column_start(column);
#pragma unroll
        for (int row = 0; row < strip_rows; ++row) copy.template operator()<Element>({row, column}, start);
      }
    } else if (lane % strip_rows < rows) {
#pragma unroll 1
      for (int column = lane / strip_rows * per_unit; column < min(columns, Chunk::columns); column += 2 * per_unit) {
        const int64_t offset =
            lane_row_offset + view.column_offset(origin.column + column + batch.inner * params.columns_per_inner_batch);
        scatter(params, offset, shared_at<Words>(staged(buffer, {lane % strip_rows, column})), columns - column);
      }
    }
  }

  // Stores the first `count` elements of a row's 16-byte unit, as planes, quads or nibbles.
  static KREG_DEVICE void scatter(const EpilogueParams& params, int64_t offset, const Words words, int count) {
    const View& view = params.out.view;
    Element* out = static_cast<Element*>(params.out.data);
    if (Chunk::element_bytes > 1 || params.store == StoreMode::planes) {
      Element elements[per_unit];
      memcpy(elements, &words, sizeof words);
#pragma unroll
      for (int i = 0; i < per_unit; ++i, offset += view.column_stride) {
        if (i < count) out[offset] = elements[i];
      }
    } else if (params.store == StoreMode::quads) {
#pragma unroll
      for (int i = 0; i < 4; ++i, offset += view.block_stride) {
        if (i * 4 < count) *reinterpret_cast<uint32_t*>(out + offset) = words[i];
      }
    } else {
      const auto pack = [](uint32_t low, uint32_t high) {
        return (__byte_perm(low, high, 0x6420) & 0x0f0f0f0f) | (__byte_perm(low, high, 0x7531) << 4 & 0xf0f0f0f0);
      };
      *reinterpret_cast<uint2*>(out + (offset >> 1)) = {pack(words[0], words[1]), pack(words[2], words[3])};
    }
  }

  uint32_t staging_;
  uint32_t next_buffer_ = 0;
};

}  // namespace kreg
