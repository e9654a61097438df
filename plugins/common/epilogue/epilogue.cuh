// The one epilogue of every mainloop. Each warp has its own, and calls for each of its tiles:
//
//   prepare()   best while the tile's products are still in flight
//   finish()    with the tile's sums
//
// and drain() before it exits. No call waits for another warp of the block.
#pragma once

#include "common/epilogue/fast_math.cuh"
#include "common/epilogue/fast_store.cuh"
#include "common/epilogue/general.cuh"
#include "common/epilogue/split.cuh"

namespace kreg {

template <class Tile, StoreConfig Config>
class Epilogue {
  static constexpr bool has_fast_path = Config.type != KREG_TYPE_NONE;

  struct NoFastPath {
    KREG_DEVICE explicit NoFastPath(uint32_t = 0) {}
  };

 public:
  // What prepare() has fetched for finish().
  using Prepared = std::conditional_t<has_fast_path, FastMath<Tile, Config.type>, NoFastPath>;

  // `staging` is Config.buffers() * staging_buffer_bytes of shared memory for this warp alone, aligned to 1024.
  KREG_DEVICE Epilogue(const EpilogueParams& params, uint32_t staging)
      : params_(params), staging_(staging), store_(staging) {}

  KREG_DEVICE Prepared prepare(const WarpPlace& place) {
    Prepared math{};
    if constexpr (has_fast_path) {
      store_.flush(params_);
      if (params_.store != StoreMode::general) math.prepare(params_, place);
    }
    return math;
  }

  // Slices that are a cluster's blocks have been through join_in_cluster(). `more_tiles` promises another prepare().
  KREG_DEVICE void finish(const WarpPlace& place, const Prepared& math, Tile& tile, bool more_tiles = false) {
    const Split& split = params_.split;
    const bool whole =
        place.row < params_.rows && place.column < params_.columns &&
        (split.slices == 1 || split.mode == SplitMode::cluster || join_in_workspace(params_, place, tile));
    if constexpr (has_fast_path) {
      if (whole && params_.store != StoreMode::general) return finish_fast(place, math, tile, more_tiles);
    }
    if (whole) GeneralPath<typename Tile::Sum>::finish_tile(params_, place, tile, staging_);
    if constexpr (has_fast_path) store_.hold_nothing();
  }

  KREG_DEVICE void drain() {
    if constexpr (has_fast_path) store_.drain();
  }

 private:
  KREG_DEVICE void finish_fast(const WarpPlace& place, const Prepared& math, Tile& tile, bool more_tiles) {
    using Chunk = Chunks<Tile, Config.type>;
    store_.store(params_, place, tile, more_tiles, [&](int chunk) {
      if (!params_.fast.plain) return Chunk::convert(params_.quantizer, math.apply(params_, place, tile, chunk));
      typename Chunk::Pairs pairs;
      with_constant<Chunk::count>(
          chunk, [&](int known) { pairs = Chunk::convert(params_.quantizer, Chunk::values(tile, known)); });
      return pairs;
    });
  }

  const EpilogueParams& params_;
  uint32_t staging_;
  std::conditional_t<has_fast_path, FastStore<Tile, Config>, NoFastPath> store_;
};

}  // namespace kreg
