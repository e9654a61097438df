// Stores a tile of the kernel's own width by TMA. The last chunks wait in spare registers, and leave while the tensor
// cores work on the next tile.
#pragma once

#include <algorithm>

#include "common/device/epilogue/chunk_store.cuh"

namespace kreg {

template <class Tile, StoreConfig Config>
class Backlog {
  using Store = ChunkStore<Tile, Config>;
  using Chunk = typename Store::Chunk;

 public:
  KREG_DEVICE explicit Backlog(uint32_t staging) : staging_(staging) { clear(); }

  // Tells the compiler, on a path that holds nothing, that the registers are free.
  KREG_DEVICE void clear() {
#pragma unroll
    for (int i = 0; i < held_chunks * Chunk::registers; ++i)
      held_[i / Chunk::registers][i % Chunk::registers] = fresh_zero();
    place_ = {};
    holding_ = false;
  }

  // The last chunks leave only with the two flushes.
  KREG_DEVICE void store(const EpilogueParams& params, const WarpPlace& place,
                         const typename Store::Converted& chunks) {
    if constexpr (held_chunks == 0) {
      Store::store_boxes(params, place, staging_, chunks);
    } else {
#pragma unroll
      for (int chunk = 0; chunk < first_held; ++chunk)
        Store::store_box_of(params, place, staging_, chunk, chunks[chunk]);
#pragma unroll
      for (int held = 0; held < held_chunks; ++held) held_[held] = chunks[first_held + held];
      place_ = place;
      holding_ = true;
    }
  }

  // Each fills the staging buffers once, so they are best called a few steps apart.
  KREG_DEVICE void start_flush(const EpilogueParams& params) const { flush<0, early_chunks>(params); }
  KREG_DEVICE void end_flush(const EpilogueParams& params) {
    flush<early_chunks, held_chunks>(params);
    holding_ = false;
  }

 private:
  static constexpr int buffers = Store::buffers;
  // A tile of bytes fits the staging.
  static constexpr int held_chunks =
      Chunk::element_bytes == 1 ? 0 : std::min({Chunk::count, 2 * buffers, Config.spare_registers / Chunk::registers});
  static constexpr int first_held = Chunk::count - held_chunks;
  // Where store() has just filled the buffers, as many as can wait for end_flush().
  static constexpr int early_chunks = first_held > 0 ? std::max(held_chunks - buffers, 0)
                                                     : std::min(held_chunks, buffers);

  template <int Begin, int End>
  KREG_DEVICE void flush(const EpilogueParams& params) const {
    if (!holding_) return;
#pragma unroll
    for (int held = Begin; held < End; ++held)
      Store::store_box_of(params, place_, staging_, first_held + held, held_[held]);
  }

  uint32_t staging_;
  bool holding_;
  WarpPlace place_;
  typename Chunk::Words held_[std::max(held_chunks, 1)];
};

}  // namespace kreg
