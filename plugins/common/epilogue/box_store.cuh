// The fast path's commonest case, without a branch: at most alpha, a bias along the columns and relu, stored by TMA.
// With two warps to a scheduler, nothing hides a taken branch, and the rolled loop takes four times as long.
#pragma once

#include <algorithm>

#include "common/epilogue/fast_store.cuh"

namespace kreg {

template <class Tile, StoreConfig Config>
class BoxStore {
  using Chunk = Chunks<Tile, Config.type>;
  using Pairs = typename Chunk::Pairs;

 public:
  KREG_DEVICE explicit BoxStore(uint32_t staging) : staging_(staging) { hold_nothing(); }

  // `convert` gives a chunk by its number. The last chunks leave only with the two flushes.
  template <class Convert>
  KREG_DEVICE void store(const EpilogueParams& params, const WarpPlace& place, Convert convert) {
#pragma unroll
    for (int chunk = 0; chunk < first_held; ++chunk) emit(params, place, chunk, convert(chunk));
#pragma unroll
    for (int chunk = first_held; chunk < Chunk::count; ++chunk) held_[chunk - first_held] = convert(chunk);
    held_place_ = place;
    holding_ = held_chunks > 0;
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
  static constexpr int buffers = FastStore<Tile, Config>::chunk_buffers;
  static constexpr int held_chunks = std::min({Chunk::count, 2 * buffers, Config.spare_registers / Chunk::registers});
  static constexpr int first_held = Chunk::count - held_chunks;
  // Where store() has just filled the buffers, as many as can wait for end_flush().
  static constexpr int early_chunks = first_held > 0 ? std::max(held_chunks - buffers, 0)
                                                     : std::min(held_chunks, buffers);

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
    FastStore<Tile, Config>::stage_box(params, buffer, pairs);
    FastStore<Tile, Config>::send_box(params, place.batch, Chunk::origin(place, chunk), buffer);
  }

  uint32_t staging_;
  bool holding_;
  WarpPlace held_place_;
  Pairs held_[std::max(held_chunks, 1)];
};

}  // namespace kreg
