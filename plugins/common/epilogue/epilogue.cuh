// The one epilogue of every mainloop. Each warp has its own, and calls for each of its tiles:
//
//   resume()    with stores by TMA, once the tile's first products are in flight
//   prepare()   best while further ones are
//   finish()    with the tile's whole sums, or skip() if they were left to another warp
//
// and, with stores by TMA, drain() before it exits. No call waits for another warp of the block.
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
  using Math = std::conditional_t<has_fast_path, FastMath<Tile, Config.type>, Absent>;
  using Store = std::conditional_t<has_fast_path, FastStore<Tile, Config>, Absent>;
  // It takes registers, and pays only where prepare() runs under the products.
  static constexpr bool prepares_rows = Config.tma && Config.unrolls_units;

 public:
  // What prepare() has fetched for finish().
  struct Prepared {
    Math math;
    int64_t row_offsets[Tile::strips];  // only if prepares_rows
  };

  // `staging` is Config.buffers() * staging_buffer_bytes of shared memory for this warp alone, aligned to 1024.
  KREG_DEVICE Epilogue(const EpilogueParams& params, uint32_t staging)
      : params_(params), staging_(staging), store_(staging), boxes_(staging) {}

  KREG_DEVICE void resume() { boxes_.start_flush(params_); }

  KREG_DEVICE Prepared prepare(const WarpPlace& place) {
    Prepared prepared{Math{}, {}};
    if constexpr (Config.tma) boxes_.end_flush(params_);
    if constexpr (has_fast_path) {
      if (params_.store != StoreMode::general) prepared.math.prepare(params_, place);
    }
    if constexpr (prepares_rows) {
      if (moves_in_units(params_.store)) {
#pragma unroll
        for (int strip = 0; strip < Tile::strips; ++strip) {
          prepared.row_offsets[strip] = Store::lane_row_offset(params_, place, strip);
        }
      }
    }
    return prepared;
  }

  KREG_DEVICE void finish(const WarpPlace& place, const Prepared& prepared, const Tile& tile) {
    if constexpr (Config.tma) {
      if (params_.store == StoreMode::boxes && params_.fast.biased) {
        return finish_unrolled(prepared.math, tile, [&](auto convert) { boxes_.store(params_, place, convert); });
      }
    }
    if (has_output(params_, place)) finish_by_lanes(place, prepared, tile);
    skip();
  }

  KREG_DEVICE void skip() {
    if constexpr (Config.tma) boxes_.hold_nothing();
  }

  // Shared memory must outlive the copies that read it.
  KREG_DEVICE void drain() {
    boxes_.start_flush(params_);
    boxes_.end_flush(params_);
    wait_for_box_stores<0>();
  }

 private:
  // `store` takes a function that gives a chunk by its number, which is to be a constant.
  template <class StoreAll>
  KREG_DEVICE void finish_unrolled(const Math& math, const Tile& tile, StoreAll store) {
    using Chunk = Chunks<Tile, Config.type>;
    const Quantizer& quantizer = params_.quantizer;
    // A second copy of the code pays where no other block hides the first one's time, or where it is short.
    if ((Config.tma || Chunk::count == 1) && params_.fast.plain) {
      store([&](int chunk) { return Chunk::convert_fitting(quantizer, Chunk::values(tile, chunk)); });
    } else {
      store([&](int chunk) { return Chunk::convert_fitting(quantizer, math.apply_bias(params_, tile, chunk)); });
    }
  }

  KREG_DEVICE void finish_by_lanes(const WarpPlace& place, const Prepared& prepared, const Tile& tile) {
    if constexpr (has_fast_path) {
      const Math& math = prepared.math;
      if constexpr (Config.unrolls_units) {
        if (moves_in_units(params_.store) && params_.fast.biased) {
          const auto row_offset = [&](int strip) {
            return prepares_rows ? prepared.row_offsets[strip] : Store::lane_row_offset(params_, place, strip);
          };
          return finish_unrolled(math, tile,
                                 [&](auto convert) { store_.store_units(params_, place, row_offset, convert); });
        }
      }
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
  Store store_;
  std::conditional_t<Config.tma, BoxStore<Tile, Config>, Absent> boxes_;
};

}  // namespace kreg
