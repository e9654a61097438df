// The fast path's commonest case, without a branch: at most alpha, a bias along the columns and relu, stored by TMA.
// With two warps to a scheduler, nothing hides a taken branch, and the rolled loop takes four times as long.
#pragma once

#include <algorithm>

#include "common/epilogue/fast_store.cuh"

namespace kreg {

template <class Tile, StoreConfig Config>
class BoxStore {
  using Chunk = Chunks<Tile, Config.type>;
  using Store = FastStore<Tile, Config>;
  using Pairs = typename Chunk::Pairs;

 public:
  KREG_DEVICE explicit BoxStore(uint32_t staging) : staging_(staging) { hold_nothing(); }

  // `convert` gives a chunk by its number. The last chunks leave only with the two flushes.
  template <class Convert>
  KREG_DEVICE void store(const EpilogueParams& params, const WarpPlace& place, Convert convert) {
    if constexpr (Chunk::element_bytes == 1) {
      store_at_once(params, place, convert);
    } else {
#pragma unroll
      for (int chunk = 0; chunk < first_held; ++chunk) emit(params, place, chunk, convert(chunk));
#pragma unroll
      for (int chunk = first_held; chunk < Chunk::count; ++chunk) held_[chunk - first_held] = convert(chunk);
      held_place_ = place;
      holding_ = held_chunks > 0;
    }
  }

  // Each fills the staging buffers once, so they are best called a few steps apart.
  KREG_DEVICE void start_flush(const EpilogueParams& params) const { flush<0, early_chunks>(params); }
  KREG_DEVICE void end_flush(const EpilogueParams& params) {
    flush<early_chunks, held_chunks>(params);
    holding_ = false;
  }

  // Tells the compiler, on a path that does not store(), that the registers are free.
  KREG_DEVICE void hold_nothing() {
    for (Pairs& pairs : held_) pairs = {};
    held_place_ = {};
    holding_ = false;
  }

 private:
  static constexpr int buffers = Store::chunk_buffers;
  static constexpr int held_chunks = std::min({Chunk::count, 2 * buffers, Config.spare_registers / Chunk::registers});
  static constexpr int first_held = Chunk::count - held_chunks;
  // Where store() has just filled the buffers, as many as can wait for end_flush().
  static constexpr int early_chunks = first_held > 0 ? std::max(held_chunks - buffers, 0)
                                                     : std::min(held_chunks, buffers);

  // A tile of bytes fits the staging, and so needs but one branch on its layout and one fence.
  template <class Convert>
  KREG_DEVICE void store_at_once(const EpilogueParams& params, const WarpPlace& place, Convert convert) const {
    static_assert(Chunk::count <= buffers && held_chunks == 0);
    Pairs all[Chunk::count];
#pragma unroll
    for (int chunk = 0; chunk < Chunk::count; ++chunk) all[chunk] = convert(chunk);
    wait_for_box_stores<0>();
    __syncwarp();
    Store::template send_boxes<Chunk::count>(params, place, 0, staging_, [&](int chunk) { return all[chunk]; });
  }

  template <int Begin, int End>
  KREG_DEVICE void flush(const EpilogueParams& params) const {
    if (!holding_) return;
#pragma unroll
    for (int held = Begin; held < End; ++held) emit(params, held_place_, first_held + held, held_[held]);
  }

  // TMA leaves out what lies past the output's edge.
  KREG_DEVICE void emit(const EpilogueParams& params, const WarpPlace& place, int chunk, const Pairs& pairs) const {
    const uint32_t buffer = staging_ + chunk % buffers * Chunk::bytes;
    // Such a tile starts on a buffer that the last one ended on.
    if (chunk == 0 && Chunk::count % buffers != 0) wait_for_box_stores<0>();
    wait_for_box_stores<buffers - 1>();
    __syncwarp();
    Store::template send_boxes<1>(params, place, chunk, buffer, [&](int) { return pairs; });
  }

  uint32_t staging_;
  bool holding_;
  WarpPlace held_place_;
  Pairs held_[std::max(held_chunks, 1)];
};

}  // namespace kreg
