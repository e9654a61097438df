// The one epilogue of every mainloop. Each warp has its own, and calls for each of its tiles:
//
//   prepare()   best while the tile's products are still in flight
//   finish()    with the tile's sums
//
// and drain() before it exits. No call waits for another warp of the block.
#pragma once

#include "common/epilogue/box_store.cuh"
#include "common/epilogue/fast_math.cuh"
#include "common/epilogue/general.cuh"
#include "common/epilogue/split.cuh"

namespace kreg {

template <class Tile, StoreConfig Config>
class Epilogue {
  static constexpr bool has_fast_path = Config.type != KREG_TYPE_NONE;

  struct Absent {
    KREG_DEVICE explicit Absent(uint32_t = 0) {}
  };

 public:
  // What prepare() has fetched for finish().
  using Prepared = std::conditional_t<has_fast_path, FastMath<Tile, Config.type>, Absent>;

  // `staging` is Config.buffers() * staging_buffer_bytes of shared memory for this warp alone, aligned to 1024.
  KREG_DEVICE Epilogue(const EpilogueParams& params, uint32_t staging)
      : params_(params), staging_(staging), store_(staging), boxes_(staging) {}

  KREG_DEVICE Prepared prepare(const WarpPlace& place) {
    Prepared math{};
    if constexpr (Config.tma) boxes_.flush(params_);
    if constexpr (has_fast_path) {
      if (params_.store != StoreMode::general) math.prepare(params_, place);
    }
    return math;
  }

  // Slices that are a cluster's blocks have been through join_in_cluster(). `more_tiles` promises another prepare().
  KREG_DEVICE void finish(const WarpPlace& place, const Prepared& math, Tile& tile, bool more_tiles = false) {
    const Split& split = params_.split;
    const bool whole = place.row < params_.rows && place.column < params_.columns &&
                       ((split.slices == 1 && !split.bare) || split.mode == SplitMode::cluster ||
                        join_in_workspace(params_, place, tile));
    if constexpr (Config.tma) {
      if (whole && params_.store == StoreMode::boxes && params_.fast.biased)
        return finish_in_boxes(place, math, tile, more_tiles);
    } else if constexpr (has_fast_path) {
      if (whole && params_.store == StoreMode::vectors && params_.fast.biased) {
        return store_.store_vectors(params_, place, [&](int chunk) {
          return Chunks<Tile, Config.type>::convert(params_.quantizer, math.apply_bias(params_, tile, chunk));
        });
      }
    }
    if (whole) finish_rolled(place, math, tile);
    if constexpr (Config.tma) boxes_.hold_nothing();
  }

  // Shared memory must outlive the copies that read it.
  KREG_DEVICE void drain() {
    if constexpr (Config.tma) wait_for_box_stores<0>();
  }

 private:
  KREG_DEVICE void finish_in_boxes(const WarpPlace& place, const Prepared& math, const Tile& tile, bool more_tiles) {
    using Chunk = Chunks<Tile, Config.type>;
    const Quantizer& quantizer = params_.quantizer;
    if (params_.fast.plain) {
      boxes_.store(params_, place, more_tiles,
                   [&](int chunk) { return Chunk::convert(quantizer, Chunk::values(tile, chunk)); });
    } else {
      boxes_.store(params_, place, more_tiles,
                   [&](int chunk) { return Chunk::convert(quantizer, math.apply_bias(params_, tile, chunk)); });
    }
  }

  KREG_DEVICE void finish_rolled(const WarpPlace& place, const Prepared& math, const Tile& tile) {
    if constexpr (has_fast_path) {
      if (params_.store != StoreMode::general) {
        return store_.store(params_, place, [&](int chunk) {
          return Chunks<Tile, Config.type>::convert(params_.quantizer, math.apply(params_, place, tile, chunk));
        });
      }
    }
    GeneralPath<typename Tile::Sum>::finish_tile(params_, place, tile, staging_);
  }

  const EpilogueParams& params_;
  uint32_t staging_;
  std::conditional_t<has_fast_path, FastStore<Tile, Config>, Absent> store_;
  std::conditional_t<Config.tma, BoxStore<Tile, Config>, Absent> boxes_;
};

}  // namespace kreg
