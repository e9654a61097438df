// The fast path's commonest case, without a branch: at most alpha, a bias along the columns and relu, stored by TMA.
// With two warps to a scheduler, nothing hides a taken branch, and the rolled loop takes four times as long.
#pragma once

#include "common/epilogue/fast_store.cuh"

namespace kreg {

template <class Tile, StoreConfig Config>
class BoxStore {
  using Chunk = Chunks<Tile, Config.type>;
  using Pairs = typename Chunk::Pairs;

 public:
  KREG_DEVICE explicit BoxStore(uint32_t staging) : staging_(staging) { hold_nothing(); }

  // `convert` gives a chunk by its number. With `may_defer`, the caller promises a flush().
  template <class Convert>
  KREG_DEVICE void store(const EpilogueParams& params, const WarpPlace& place, bool may_defer, Convert convert) {
    // An odd count would start on the buffer that the last tile ended on.
    if constexpr (Chunk::count % 2 != 0) wait_for_box_stores<0>();
#pragma unroll
    for (int chunk = 0; chunk < first_held; ++chunk) emit(params, place, chunk, convert(chunk));
#pragma unroll
    for (int chunk = first_held; chunk < Chunk::count; ++chunk) held_[chunk - first_held] = convert(chunk);
    held_place_ = place;
    holding_ = held_chunks > 0;
    if (!may_defer) flush(params);
  }

  KREG_DEVICE void flush(const EpilogueParams& params) {
    if (!holding_) return;
#pragma unroll
    for (int held = 0; held < held_chunks; ++held) emit(params, held_place_, first_held + held, held_[held]);
    holding_ = false;
  }

  // Tells the compiler, on a path that does not store(), that the registers are free.
  KREG_DEVICE void hold_nothing() {
    for (Pairs& pairs : held_) pairs = {};
    held_place_ = {};
    holding_ = false;
  }

 private:
  static constexpr int held_chunks = !Config.deferred || Chunk::count <= 2 ? 0 : Chunk::count == 3 ? 1 : 2;
  static constexpr int first_held = Chunk::count - held_chunks;

  // TMA leaves out what lies past the output's edge.
  KREG_DEVICE void emit(const EpilogueParams& params, const WarpPlace& place, int chunk, const Pairs& pairs) const {
    const uint32_t buffer = staging_ + chunk % 2 * staging_buffer_bytes;
    const Cell origin = Chunk::origin(place, chunk);
    wait_for_box_stores<1>();
    __syncwarp();
    FastStore<Tile, Config>::stage(buffer, pairs);
    FastStore<Tile, Config>::send_box(params, place.batch, origin, buffer);
  }

  uint32_t staging_;
  bool holding_;
  WarpPlace held_place_;
  Pairs held_[held_chunks > 0 ? held_chunks : 1];
};

}  // namespace kreg
