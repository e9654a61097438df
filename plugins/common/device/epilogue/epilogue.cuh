// The epilogue of every mainloop. Each warp has its own, and calls for each of its tiles:
//
//   resume()    with stores by TMA, once the tile's first products are in flight
//   prepare()   best while further ones are
//   finish()    with the tile's finished accumulators, or skip() if they were left to another warp
//
// and, with stores by TMA, drain() before it exits. No call waits for another warp of the block.
//
// A launch takes one of three paths. The direct one, here, is straight code over the whole tile for at most a bias and
// relu. The fused one serves what layers commonly end in. The general one serves all else, and only some kernels have
// it.
#pragma once

#include "common/device/epilogue/backlog.cuh"
#include "common/device/epilogue/fused.cuh"
#include "common/device/epilogue/split.cuh"

namespace kreg {

template <class Tile, StoreConfig Config>
class Epilogue {
  static constexpr bool has_fast_paths = Config.type != KREG_TYPE_NONE;
  static constexpr bool has_direct_units = Config.unrolls_units;

  struct Absent {
    KREG_DEVICE explicit Absent(auto&&...) {}
  };

 public:
  // What prepare() has fetched for finish().
  struct Prepared {
    std::conditional_t<has_fast_paths, FetchedTerms<Tile, Config>, Absent> terms;
    int64_t row_offsets[Tile::strips];  // only if has_direct_units
  };

  // `staging` is Config.staging_bytes() of shared memory for this warp alone, aligned to 1024.
  KREG_DEVICE Epilogue(const EpilogueParams& params, uint32_t staging)
      : params_(params), staging_(staging), fused_(params, staging), backlog_(staging) {}

  KREG_DEVICE void resume() { backlog_.start_flush(params_); }

  KREG_DEVICE Prepared prepare(const WarpPlace& place) {
    if constexpr (Config.tma) backlog_.end_flush(params_);
    Prepared prepared{decltype(Prepared::terms){}, {}};
    if constexpr (has_fast_paths) {
      if (params_.fast.fetches && has_output(params_, place)) fused_.fetch(place, prepared.terms);
    }
    if constexpr (has_direct_units) {
      if (moves_in_units(params_.store)) find_rows(place, prepared.row_offsets);
    }
    return prepared;
  }

  KREG_DEVICE void finish(const WarpPlace& place, const Prepared& prepared, Tile& tile) {
    if constexpr (Config.tma || has_direct_units) {
      if (is_direct()) return finish_directly(place, prepared, tile);
    }
    if (has_output(params_, place)) {
      if constexpr (has_fast_paths) {
        fused_.finish(place, prepared.terms, tile);
      } else {
        GeneralPath<typename Tile::Sum>::finish_tile(params_, place, tile, staging_);
      }
    }
    skip();
  }

  KREG_DEVICE bool is_direct() const { return params_.fast.path == Path::direct; }

  // What finish() does where is_direct().
  KREG_DEVICE void finish_directly(const WarpPlace& place, const Prepared& prepared, Tile& tile) {
    Scaling<Tile>::make_floats(params_, tile);
    prepared.terms.scaling.template apply_columns<Config.type>(params_, tile);
    if constexpr (kreg_type_bits(Config.type) != 16) {
      if (params_.fast.activates) update_values(tile, Config.type == KREG_TYPE_S32 ? relu_of_bits : relu<float>);
    }
    const auto converted = Conversion<Tile, Config, Config.type>::to_own_type(params_, tile);
    if (has_direct_units && (!Config.tma || params_.store != StoreMode::boxes)) {
      ChunkStore<Tile, Config>::store_units(params_, place, staging_, prepared.row_offsets, converted);
      return skip();
    }
    if constexpr (Config.tma) backlog_.store(params_, place, converted);
  }

  KREG_DEVICE void skip() {
    if constexpr (Config.tma) backlog_.clear();
  }

  // Shared memory must outlive the copies that read or write it.
  KREG_DEVICE void drain() {
    backlog_.start_flush(params_);
    backlog_.end_flush(params_);
    wait_for_copies<0>();
    wait_for_box_stores<0>();
  }

 private:
  KREG_DEVICE void find_rows(const WarpPlace& place, int64_t (&offsets)[Tile::strips]) const {
    // With TMA, rows of one digit seldom come this way. Without it, nothing hides the arithmetic for four.
    if (!Config.tma && params_.row_radix.divisors == 0) {
      const View& view = params_.out.view;
#pragma unroll
      for (int strip = 0; strip < Tile::strips; ++strip) {
        const int row = place.row + strip * Tile::pitch + lane_index() % strip_rows;
        offsets[strip] = row < params_.rows ? view.row_offset(place.batch, {{row}}) : no_row;
      }
    } else {
#pragma unroll
      for (int strip = 0; strip < Tile::strips; ++strip)
        offsets[strip] = lane_row_offset(params_, place.batch, place.row + strip * Tile::pitch);
    }
  }

  const EpilogueParams& params_;
  uint32_t staging_;
  std::conditional_t<has_fast_paths, FusedPath<Tile, Config>, Absent> fused_;
  std::conditional_t<Config.tma, Backlog<Tile, Config>, Absent> backlog_;
};

}  // namespace kreg
