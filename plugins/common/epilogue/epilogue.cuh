// The epilogue of every mainloop. Each warp has its own, and calls for each of its tiles:
//
//   resume()    with stores by TMA, once the tile's first products are in flight
//   prepare()   best while further ones are
//   finish()    with the tile's whole sums, or skip() if they were left to another warp
//
// and, with stores by TMA, drain() before it exits. No call waits for another warp of the block.
//
// The fast path scales the sums in their registers, and then stores them unrolled if they need only converting, or else
// through the fused loop. What it does not serve takes the general path.
#pragma once

#include "common/epilogue/backlog.cuh"
#include "common/epilogue/general.cuh"
#include "common/epilogue/scaling.cuh"
#include "common/epilogue/split.cuh"

namespace kreg {

template <class Tile, StoreConfig Config>
class Epilogue {
  static constexpr bool has_fast_path = Config.type != KREG_TYPE_NONE;
  // It takes registers, and pays only where prepare() runs under the products.
  static constexpr bool prepares_rows = Config.tma && Config.unrolls_units;

  struct Absent {
    KREG_DEVICE explicit Absent(uint32_t = 0) {}
  };

 public:
  // What prepare() has fetched for finish().
  struct Prepared {
    std::conditional_t<has_fast_path, Scaling<Tile>, Absent> scaling;
    int64_t row_offsets[Tile::strips];  // only if prepares_rows
  };

  // `staging` is Config.staging_bytes() of shared memory for this warp alone, aligned to 1024.
  KREG_DEVICE Epilogue(const EpilogueParams& params, uint32_t staging)
      : params_(params), staging_(staging), backlog_(staging) {}

  // Goes on with the last tile. `start_step()` may give the tensor cores more work meanwhile.
  template <class StartStep>
  KREG_DEVICE void resume(StartStep start_step) {
    if constexpr (decltype(backlog_)::held_fragments > 0) {
      if (defers_fragments()) return backlog_.store_fragments(params_, start_step);
    }
    backlog_.start_flush(params_);
  }

  KREG_DEVICE Prepared prepare(const WarpPlace& place) {
    Prepared prepared{decltype(Prepared::scaling){}, {}};
    if constexpr (Config.tma) backlog_.end_flush(params_);
    if constexpr (has_fast_path) {
      if (params_.store == StoreMode::general) return prepared;
      prepared.scaling.prepare(params_, place);
      if (has_residual()) {
        Fused::prefetch_residual(params_, place);
        if constexpr (Config.tma) Fused::request_residual(params_, place, free_staging());
      }
    }
    if constexpr (prepares_rows) {
      if (moves_in_units(params_.store)) {
#pragma unroll
        for (int strip = 0; strip < Tile::strips; ++strip) prepared.row_offsets[strip] = strip_offset(place, strip);
      }
    }
    return prepared;
  }

  // With `more_tiles`, some of the tile may be left to the next resume().
  KREG_DEVICE void finish(const WarpPlace& place, const Prepared& prepared, Tile& tile, bool more_tiles = false) {
    if (!has_output(params_, place)) return skip();
    if constexpr (has_fast_path) {
      if (params_.store != StoreMode::general) return finish_fast(place, prepared, tile, more_tiles);
    }
    GeneralPath<typename Tile::Sum>::finish_tile(params_, place, tile, staging_);
    skip();
  }

  KREG_DEVICE void skip() {
    if constexpr (Config.tma) {
      wait_for_copies<0>();  // of a residual that nothing took
      backlog_.clear();
    }
  }

  // Shared memory must outlive the copies that read it.
  KREG_DEVICE void drain() {
    backlog_.start_flush(params_);
    backlog_.end_flush(params_);
    wait_for_box_stores<0>();
  }

 private:
  using Fused = FusedStore<Tile, Config>;

  KREG_DEVICE bool has_residual() const { return params_.fast.residual != FastTerms::absent; }
  KREG_DEVICE bool defers_fragments() const { return params_.store == StoreMode::boxes && !params_.fast.unrolled; }

  KREG_DEVICE uint32_t free_staging() const {
    if constexpr (Config.tma) wait_for_box_stores<0>();
    return staging_;
  }

  KREG_DEVICE int64_t strip_offset(const WarpPlace& place, int strip) const {
    return lane_row_offset(params_, place.batch, place.row + strip * Tile::pitch);
  }

  KREG_DEVICE void finish_fast(const WarpPlace& place, const Prepared& prepared, Tile& tile, bool more_tiles) {
    // The end of the staging, which request_residual() leaves alone.
    constexpr int scratch_offset = Config.staging_bytes() - Scaling<Tile>::scratch_bytes;
    static_assert(Scaling<Tile>::scratch_bytes <= 1024);
    prepared.scaling.apply(params_, tile, [&] { return free_staging() + scratch_offset; });

    using Unrolled = ChunkStore<Tile, Config>;
    const bool by_boxes = Config.tma && params_.store == StoreMode::boxes;
    if (!params_.fast.unrolled || !(by_boxes || (Config.unrolls_units && moves_in_units(params_.store)))) {
      return store_fused(place, tile, more_tiles && by_boxes);
    }
    const auto converted = Unrolled::convert(params_, tile);
    if constexpr (Config.tma) {
      if (!Config.unrolls_units || by_boxes) return backlog_.store_chunks(params_, place, converted);
    }
    if constexpr (Config.unrolls_units) {
      const auto row_offset = [&](int strip) {
        return prepares_rows ? prepared.row_offsets[strip] : strip_offset(place, strip);
      };
      Unrolled::store_units(params_, place, staging_, row_offset, converted);
      skip();
    }
  }

  KREG_DEVICE void store_fused(const WarpPlace& place, const Tile& tile, bool defers) {
    using Fragment = typename Fused::Fragment;
    constexpr int held = held_fragment_count(Fragment::count, Config.spare_registers);
    free_staging();
    if (!Config.tma && has_residual()) Fused::request_residual(params_, place, staging_);

    const int strips = min(ceil_div(params_.rows - place.row, Tile::pitch), Tile::strips);
    const int end = defers && held > 0 ? Fragment::count - held : strips * Fragment::per_strip;
#pragma unroll 1
    for (int number = 0; number < end; ++number) {
      typename Fragment::Values fragment;
      with_constant<Fragment::count>(number, [&](int known) { fragment = Fragment::values(tile, known); });
      Fused::template store<false>(params_, place, staging_, number, fragment);
    }
    if constexpr (held > 0) {
      if (defers) return backlog_.hold_fragments(place, tile);
    }
    skip();
  }

  const EpilogueParams& params_;
  uint32_t staging_;
  std::conditional_t<Config.tma, Backlog<Tile, Config>, Absent> backlog_;
};

}  // namespace kreg
