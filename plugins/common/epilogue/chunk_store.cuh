// The unrolled way out, for values that need only converting to the kernel's own output type. With two warps to a
// scheduler nothing hides a taken branch, so this commonest case is straight code.
#pragma once

#include "common/epilogue/chunk_outlet.cuh"

namespace kreg {

template <class Tile, StoreConfig Config>
class ChunkStore {
 public:
  using Chunk = Chunks<Tile, Config.type>;
  using Words = typename Chunk::Words;
  using Converted = Vector<Words, Chunk::count>;
  static constexpr int buffers = Config.staging_bytes() / Chunk::bytes;

  // Applies the relu too.
  static KREG_DEVICE Converted convert(const EpilogueParams& params, Tile& tile) {
    Converted converted;
    const auto convert_each = [&](auto convert_one) {
#pragma unroll
      for (int chunk = 0; chunk < Chunk::count; ++chunk) converted[chunk] = convert_one(Chunk::values(tile, chunk));
    };
    if (params.activation == KREG_ACTIVATION_RELU) {
      if constexpr (Chunk::element_bytes == 2) {
        convert_each(Chunk::convert_rectified);
        return converted;
      } else {
#pragma unroll
        for (int i = 0; i < Tile::strips * Tile::per_strip; ++i) {
          auto& sum = tile.sums[i / Tile::per_strip][i % Tile::per_strip];
          const auto value = bits_as<float>(sum);
          sum = bits_as<typename Tile::Sum>(Config.type == KREG_TYPE_S32 ? relu_of_bits(value) : relu(value));
        }
      }
    }
    convert_each([&](const auto& values) { return Chunk::convert_fitting(params.quantizer, values); });
    return converted;
  }

  // Where moves_in_units(). It stages as many chunks at once as fit, so that their latencies overlap. `row_offset`
  // gives lane_row_offset() for a strip.
  template <class RowOffset>
  static KREG_DEVICE void store_units(const EpilogueParams& params, const WarpPlace& place, uint32_t staging,
                                      RowOffset row_offset, const Converted& converted) {
    using Outlet = ChunkOutlet<Chunk>;
    constexpr int at_once = Config.tma ? buffers : 1;  // the other kernels have no registers to spare
#pragma unroll
    for (int first = 0; first < Chunk::count; first += at_once) {
      const auto for_each_chunk = [&](auto visit) {
#pragma unroll
        for (int i = 0; i < at_once; ++i) {
          if (first + i < Chunk::count) visit(first + i, staging + i * Chunk::bytes);
        }
      };
      __syncwarp();
      for_each_chunk([&](int chunk, uint32_t buffer) { Chunk::template stage<Config.tma>(buffer, converted[chunk]); });
      __syncwarp();
      Outlet::with_unit_copy(params, [&](auto copy) {
        for_each_chunk([&](int chunk, uint32_t buffer) {
          copy(Outlet(params, place.batch, Chunk::origin(place, chunk), row_offset(chunk / Chunk::per_strip), buffer));
        });
      });
    }
  }

  // Stages `Count` chunks from number `first` on, side by side from `buffer` on, and sends them by TMA, which leaves
  // out what lies past the output's edge.
  template <int Count>
  static KREG_DEVICE void send_boxes(const EpilogueParams& params, const WarpPlace& place, int first, uint32_t buffer,
                                     const Words* chunks) {
    const auto stage_all = [&](auto stage_one) {
#pragma unroll
      for (int i = 0; i < Count; ++i) stage_one(buffer + i * Chunk::bytes, chunks[i]);
    };
    const int shift = boxes_hold_blocks ? params.out.view.block_shift : View::unblocked;
    if (shift == View::unblocked) {
      stage_all(Chunk::template stage<true>);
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

  // Of bytes, block by block, as they lie in the output.
  template <int Block>
  static KREG_DEVICE void stage_blocks(uint32_t buffer, const Words& words) {
    const auto offset = [](Cell cell) {
      return (cell.column / Block * strip_rows + cell.row) * Block + cell.column % Block;
    };
    const uint32_t first = buffer + offset(accumulator_cell(lane_index(), 0));
#pragma unroll
    for (int i = 0; i < Chunk::registers; ++i)
      shared_at<uint16_t>(first + offset(accumulator_cell(0, 2 * i))) = words[i];
  }
};

}  // namespace kreg
