// Copies one chunk from its staging buffer to the output, lane by lane, where TMA cannot.
#pragma once

#include "common/device/epilogue/chunk.cuh"

namespace kreg {

// In the output, of row lane % 16 of the strip that starts at `row`.
KREG_DEVICE int64_t lane_row_offset(const EpilogueParams& params, BatchIndex batch, int row) {
  return row_offset(params, params.out.view, batch, row + fresh_lane_index() % strip_rows);
}

template <class Chunk>
class ChunkWriter {
 public:
  // Each lane brings its lane_row_offset().
  KREG_DEVICE ChunkWriter(const EpilogueParams& params, BatchIndex batch, Cell origin, int64_t row_offset,
                          uint32_t buffer)
      : params_(params),
        row_offset_(row_offset),
        first_column_(origin.column + batch.inner * params.columns_per_inner_batch),
        columns_(params.columns - origin.column),
        buffer_(buffer) {}

  KREG_DEVICE void copy() const {
    if (moves_in_units(params_.store)) return with_unit_copy(params_, [this](auto copy) { copy(*this); });
    return params_.store == StoreMode::elements ? copy_elements() : copy_planes();
  }

  // Where moves_in_units(), branches once, and calls `body` with a function that copies a writer's chunk.
  template <class Body>
  static KREG_DEVICE void with_unit_copy(const EpilogueParams& params, Body body) {
    if constexpr (Chunk::element_bytes == 1) {
      if (params.store == StoreMode::nibbles) return body([](const ChunkWriter& writer) { writer.copy_nibbles(); });
      if (params.store == StoreMode::quads) return body([](const ChunkWriter& writer) { writer.copy_quads(); });
    }
    body([](const ChunkWriter& writer) { writer.copy_vectors(); });
  }

 private:
  using Element = typename Chunk::Element;
  static constexpr int units_per_row = Chunk::row_bytes / 16;
  static constexpr int per_unit = 16 / Chunk::element_bytes;

  KREG_DEVICE Element* out() const { return static_cast<Element*>(params_.out.data); }
  KREG_DEVICE int64_t column_offset(int column) const { return params_.out.view.column_offset(first_column_ + column); }
  KREG_DEVICE bool exists(int64_t row_offset, int column) const { return row_offset >= 0 && column < columns_; }

  // With the lanes across the columns, each takes its row's offset from the lane that has it.
  template <class Unit>
  KREG_DEVICE void copy_across(Cell cell, Element* column_start) const {
    const int64_t row_offset = __shfl_sync(all_lanes, row_offset_, cell.row);
    store_if(exists(row_offset, cell.column), column_start + row_offset, shared_at<Unit>(Chunk::staged(buffer_, cell)));
  }

  KREG_DEVICE void copy_vectors() const {
    const int lane = fresh_lane_index();
    const int column = unit_cell(lane, 0, units_per_row).column * per_unit;
    Element* start = out() + column_offset(column);
#pragma unroll
    for (int pass = 0; pass < units_per_row / 2; ++pass) {
      copy_across<uint4>({unit_cell(lane, pass, units_per_row).row, column}, start);
    }
  }

  // After a loop that lanes may leave apart, ptxas keeps nothing of the kernel in uniform registers.
  KREG_DEVICE void copy_elements() const {
#pragma unroll 1
    for (int first = 0; first < Chunk::columns; first += warp_size) {
      // By a shuffle, or ptxas would work out all 16 addresses ahead of the fragments' loop, whatever the mode.
      const int column = __shfl_sync(all_lanes, first + fresh_lane_index(), fresh_lane_index());
      Element* start = out() + column_offset(column);
#pragma unroll
      for (int row = 0; row < strip_rows; ++row) copy_across<Element>({row, column}, start);
    }
  }

  // With the lanes down the rows, each takes half of its own row.
  static KREG_DEVICE Cell own_unit(int index) {
    return {fresh_lane_index() % strip_rows,
            (fresh_lane_index() / strip_rows * (units_per_row / 2) + index) * per_unit};
  }

  KREG_DEVICE void copy_planes() const {
#pragma unroll 1
    for (int index = 0; index < units_per_row / 2; ++index) {
      const Cell cell = own_unit(index);
      const auto words = shared_at<uint4>(Chunk::staged(buffer_, cell));
      Element elements[per_unit];
      memcpy(elements, &words, sizeof words);
      Element* to = out() + row_offset_ + column_offset(cell.column);
#pragma unroll
      for (int i = 0; i < per_unit; ++i, to += params_.out.view.column_stride) {
        store_if(exists(row_offset_, cell.column + i), to, elements[i]);
      }
    }
  }

  KREG_DEVICE void copy_quads() const {
    Element* to = out() + row_offset_ + column_offset(own_unit(0).column);
#pragma unroll
    for (int index = 0; index < units_per_row / 2; ++index) {
      const Cell cell = own_unit(index);
      const auto words = shared_at<Vector<uint32_t, 4>>(Chunk::staged(buffer_, cell));
#pragma unroll
      for (int i = 0; i < 4; ++i, to += params_.out.view.block_stride) {
        store_if(exists(row_offset_, cell.column + i * 4), to, words[i]);
      }
    }
  }

  KREG_DEVICE void copy_nibbles() const {
    const auto packed = [&](int index) {
      const auto pack = [](uint32_t low, uint32_t high) {
        return (__byte_perm(low, high, 0x6420) & 0x0f0f0f0f) | (__byte_perm(low, high, 0x7531) << 4 & 0xf0f0f0f0);
      };
      const auto words = shared_at<uint4>(Chunk::staged(buffer_, own_unit(index)));
      return uint2{pack(words.x, words.y), pack(words.z, words.w)};
    };
    const Cell cell = own_unit(0);
    Element* to = out() + ((row_offset_ + column_offset(cell.column)) >> 1);
    const uint2 first = packed(0);
    if constexpr (units_per_row == 2) {
      store_if(exists(row_offset_, cell.column), to, first);
    } else {
      const uint2 second = packed(1);
      store_if(exists(row_offset_, cell.column), to, uint4{first.x, first.y, second.x, second.y});
    }
  }

  const EpilogueParams& params_;
  int64_t row_offset_;
  int first_column_;
  int columns_;  // from the chunk's origin to the output's edge
  uint32_t buffer_;
};

}  // namespace kreg
