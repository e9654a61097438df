// What a warp keeps of a tile in its spare registers, to store it by TMA while the tensor cores work on the next one.
// A launch keeps either converted chunks, or fragments that still need the rest of a fused epilogue. Both lie in one
// array, so that they take the same registers.
#pragma once

#include <algorithm>

#include "common/epilogue/chunk_store.cuh"
#include "common/epilogue/fused_store.cuh"

namespace kreg {

template <class Tile, StoreConfig Config>
class Backlog {
  using Unrolled = ChunkStore<Tile, Config>;
  using Fused = FusedStore<Tile, Config>;
  using Chunk = typename Unrolled::Chunk;
  using Fragment = typename Fused::Fragment;

 public:
  static constexpr int held_fragments = held_fragment_count(Fragment::count, Config.spare_registers);

  KREG_DEVICE explicit Backlog(uint32_t staging) : staging_(staging) { clear(); }

  // Tells the compiler, on a path that holds nothing, that the registers are free. As plain assignments, the zeros
  // would move up ahead of the branches that lead here, and be live beside the sums.
  KREG_DEVICE void clear() {
#pragma unroll
    for (int i = 0; i < word_count; ++i) asm volatile("mov.b32 %0, 0;" : "=r"(words_[i]));
    place_ = {};
    holding_ = false;
  }

  // ---- Converted chunks ----

  // The last chunks leave only with the two flushes.
  KREG_DEVICE void store_chunks(const EpilogueParams& params, const WarpPlace& place,
                                const typename Unrolled::Converted& chunks) {
    clear();
    if constexpr (Chunk::element_bytes == 1) {
      // A tile of bytes fits the staging, and so needs but one branch on its layout and one fence.
      static_assert(Chunk::count <= buffers);
      wait_for_box_stores<0>();
      __syncwarp();
      Unrolled::template send_boxes<Chunk::count>(params, place, 0, staging_, &chunks[0]);
    } else {
#pragma unroll
      for (int chunk = 0; chunk < first_held; ++chunk) emit(params, place, chunk, chunks[chunk]);
#pragma unroll
      for (int i = 0; i < held_chunks * Chunk::registers; ++i) {
        words_[i] = chunks[first_held + i / Chunk::registers][i % Chunk::registers];
      }
      place_ = place;
      holding_ = held_chunks > 0;
    }
  }

  // Each fills the staging buffers once, so they are best called a few steps apart.
  KREG_DEVICE void start_flush(const EpilogueParams& params) const { flush<0, early_chunks>(params); }
  KREG_DEVICE void end_flush(const EpilogueParams& params) {
    flush<early_chunks, held_chunks>(params);
    holding_ = false;
  }

  // ---- Fragments ----

  KREG_DEVICE void hold_fragments(const WarpPlace& place, const Tile& tile) {
    clear();
#pragma unroll
    for (int i = 0; i < held_fragments * Fragment::per_lane; ++i) {
      const int fragment = Fragment::count - held_fragments + i / Fragment::per_lane;
      words_[i] = __float_as_uint(Fragment::values(tile, fragment)[i % Fragment::per_lane]);
    }
    place_ = place;
    holding_ = true;
  }

  // Calls `between()` after each, whether or not this warp holds any: a warpgroup starts its products together.
  template <class Between>
  KREG_DEVICE void store_fragments(const EpilogueParams& params, Between between) {
#pragma unroll 1
    for (int held = 0; held < held_fragments; ++held) {
      // As a vote, so that the compiler makes no copy of the loop for each case, with wgmmas of its own.
      if (__any_sync(all_lanes, holding_)) {
        typename Fused::Values values;
#pragma unroll
        for (int i = 0; i < Fragment::per_lane; ++i) values[i] = __uint_as_float(words_[i]);
        Fused::template store<true>(params, place_, staging_, Fragment::count - held_fragments + held, values);
      }
      // The others move up, where a copy of the next one would need more registers.
#pragma unroll
      for (int i = 0; i < held_fragments * Fragment::per_lane; ++i) {
        words_[i] = i < (held_fragments - 1) * Fragment::per_lane ? words_[i + Fragment::per_lane] : settled(0U);
      }
      between();
    }
    clear();
  }

 private:
  static constexpr int buffers = Unrolled::buffers;
  static constexpr int held_chunks =
      Chunk::element_bytes == 1 ? 0 : std::min({Chunk::count, 2 * buffers, Config.spare_registers / Chunk::registers});
  static constexpr int first_held = Chunk::count - held_chunks;
  // Where store_chunks() has just filled the buffers, as many as can wait for end_flush().
  static constexpr int early_chunks = first_held > 0 ? std::max(held_chunks - buffers, 0)
                                                     : std::min(held_chunks, buffers);
  static constexpr int word_count = std::max({held_chunks * Chunk::registers, held_fragments* Fragment::per_lane, 1});

  template <int Begin, int End>
  KREG_DEVICE void flush(const EpilogueParams& params) const {
    if (!holding_) return;
#pragma unroll
    for (int held = Begin; held < End; ++held) {
      typename Chunk::Words words;
#pragma unroll
      for (int i = 0; i < Chunk::registers; ++i) words[i] = words_[held * Chunk::registers + i];
      emit(params, place_, first_held + held, words);
    }
  }

  KREG_DEVICE void emit(const EpilogueParams& params, const WarpPlace& place, int chunk,
                        const typename Chunk::Words& words) const {
    // Such a tile starts on a buffer that the last one ended on.
    if (chunk == 0 && Chunk::count % buffers != 0) wait_for_box_stores<0>();
    wait_for_box_stores<buffers - 1>();
    __syncwarp();
    Unrolled::template send_boxes<1>(params, place, chunk, staging_ + chunk % buffers * Chunk::bytes, &words);
  }

  uint32_t staging_;
  bool holding_;
  WarpPlace place_;
  uint32_t words_[word_count];
};

}  // namespace kreg
