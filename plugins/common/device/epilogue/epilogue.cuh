// The epilogue of every mainloop. Each warp has its own, and calls for each of its tiles:
//
//   resume()    with stores by TMA, once the tile's first products are in flight
//   prepare()   best while further ones are
//   finish()    with the tile's finished accumulators, or skip() if they were left to another warp
//
// and, with stores by TMA, drain() before it exits. No call waits for another warp of the block.
//
// The fast path is a row of passes over the accumulators: scaling, the residual, the activation, conversion
// and the store. Each is straight code that a launch takes or skips whole, because with two warps to a scheduler
// nothing hides a taken branch. What it does not serve takes the general path.
#pragma once

#include "common/device/epilogue/backlog.cuh"
#include "common/device/epilogue/general.cuh"
#include "common/device/epilogue/residual.cuh"
#include "common/device/epilogue/scaling.cuh"
#include "common/device/epilogue/split.cuh"
#include "common/device/epilogue/tile_activation.cuh"

namespace kreg {

template <class Tile, StoreConfig Config>
class Epilogue {
  static constexpr bool has_fast_path = Config.type != KREG_TYPE_NONE;
  // It takes registers, and pays only where prepare() runs under the products.
  static constexpr bool prepares_rows = Config.tma && Config.unrolls_units;

  static constexpr int own_bits = kreg_type_bits(Config.type);

  struct Absent {
    KREG_DEVICE explicit Absent(uint32_t = 0) {}
  };

 public:
  // What prepare() has fetched for finish().
  struct Prepared {
    std::conditional_t<has_fast_path, Scaling<Tile>, Absent> scaling;
    std::conditional_t<has_fast_path, Residual<Tile, Config>, Absent> residual;
    int64_t row_offsets[Tile::strips];  // only if prepares_rows
  };

  // `staging` is Config.staging_bytes() of shared memory for this warp alone, aligned to 1024.
  KREG_DEVICE Epilogue(const EpilogueParams& params, uint32_t staging)
      : params_(params), staging_(staging), backlog_(staging) {}

  KREG_DEVICE void resume() { backlog_.start_flush(params_); }

  KREG_DEVICE Prepared prepare(const WarpPlace& place) {
    if constexpr (Config.tma) backlog_.end_flush(params_);
    Prepared prepared{decltype(Prepared::scaling){}, decltype(Prepared::residual){}, {}};
    if constexpr (has_fast_path) {
      prepared.residual.clear();
      if (!params_.fast.plain && params_.store != StoreMode::general) {
        prepared.scaling.prepare(params_, place);
        if (has_residual() && has_output(params_, place)) prepared.residual.prepare(params_, place);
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

  KREG_DEVICE void finish(const WarpPlace& place, Prepared prepared, Tile& tile) {
    if constexpr (Config.tma) {
      if (params_.fast.direct) return finish_directly(place, prepared, tile);
    }
    if (!has_output(params_, place)) return skip();
    if constexpr (Config.shares_general_loop) {
      finish_by_pieces(place, prepared, tile);
    } else {
      if constexpr (has_fast_path) {
        if (params_.store != StoreMode::general) {
          compute(place, prepared, tile);
          return store(place, prepared, tile);
        }
      }
      GeneralPath<typename Tile::Sum>::finish_tile(params_, place, tile, staging_);
      skip();
    }
  }

  KREG_DEVICE void skip() {
    if constexpr (Config.tma) backlog_.clear();
  }

  // Shared memory must outlive the copies that read it.
  KREG_DEVICE void drain() {
    backlog_.start_flush(params_);
    backlog_.end_flush(params_);
    wait_for_box_stores<0>();
  }

 private:
  KREG_DEVICE int out_bits() const { return 8 << params_.fast.element_shift; }  // as staged
  KREG_DEVICE bool has_residual() const { return params_.fast.residual != FastTerms::absent; }

  KREG_DEVICE uint32_t free_staging() const {
    if constexpr (Config.tma) wait_for_box_stores<0>();
    return staging_;
  }

  KREG_DEVICE int64_t strip_offset(const WarpPlace& place, int strip) const {
    return lane_row_offset(params_, place.batch, place.row + strip * Tile::pitch);
  }

  // The commonest case has this copy of its passes, side by side: each jump over other code
  // misses the instruction cache, which costs a small product a tenth of a microsecond.
  KREG_DEVICE void finish_directly(const WarpPlace& place, const Prepared& prepared, Tile& tile) {
    Scaling<Tile>::make_floats(params_, tile);
    if (!params_.fast.plain) {
      prepared.scaling.template apply_columns<own_bits == 8>(params_, tile, [&] { return free_staging(); });
      if constexpr (own_bits != 16) {
        if (params_.fast.activates) rectify_tile<Config>(params_, tile);
      }
    }
    backlog_.store(params_, place, Conversion<Tile, Config, Config.type>::to_own_type(params_, tile));
  }

  // A staged piece of f32 is also a staged chunk.
  KREG_DEVICE void finish_by_pieces(const WarpPlace& place, Prepared& prepared, Tile& tile) const {
    using General = GeneralPath<float>;
    const bool general = params_.store == StoreMode::general;
    if (!general) compute(place, prepared, tile);
    General::for_each_piece(params_, place, tile, staging_, [&](Cell origin) {
      if (general) return General::finish_staged(params_, place.batch, origin, staging_);
      const int64_t row_offset = lane_row_offset(params_, place.batch, origin.row);
      ChunkWriter<Chunks<Tile, KREG_TYPE_F32>>(params_, place.batch, origin, row_offset, staging_).copy();
    });
  }

  KREG_DEVICE void compute(const WarpPlace& place, Prepared& prepared, Tile& tile) const {
    const FastTerms& fast = params_.fast;
    Scaling<Tile>::make_floats(params_, tile);
    if (fast.plain) return;
    prepared.scaling.apply(params_, tile, [&] { return free_staging(); });
    if (!fast.activates && !fast.scales_last && !has_residual()) return;

    add_residual_and_activate(
        fast.residual_last,
        [&] {
          if (has_residual()) prepared.residual.add_to(params_, place, free_staging(), tile);
        },
        [&] {
          if (fast.activates) activate_tile<Config>(params_, tile);
        });
    if (fast.scales_last) {
      update_values(tile,
                    [scale = params_.on_device.out_scale.times(params_.out_scale.f32)](float v) { return v * scale; });
    }
  }

  KREG_DEVICE void store(const WarpPlace& place, const Prepared& prepared, Tile& tile) {
    using Own = ChunkStore<Tile, Config>;
    if constexpr (Config.tma) {
      if (out_bits() != own_bits) return store_other_width(place, tile);
    }
    const auto converted = Own::convert(params_, tile);
    if constexpr (Config.tma) {
      if (params_.store == StoreMode::boxes) return backlog_.store(params_, place, converted);
    }
    if (Config.unrolls_units && moves_in_units(params_.store)) {
      const auto row_offset = [&](int strip) {
        return prepares_rows ? prepared.row_offsets[strip] : strip_offset(place, strip);
      };
      Own::store_units(params_, place, staging_, row_offset, converted);
    } else {
      Own::store_by_lanes(params_, place, staging_, converted);
    }
    skip();
  }

  // Tries the widths from that of `Type` down. Bytes are integers from integer sums, and fp8 from others.
  template <kreg_type Type = KREG_TYPE_F32>
  KREG_DEVICE void store_other_width(const WarpPlace& place, Tile& tile) {
    constexpr int bits = kreg_type_bits(Type);
    if constexpr (bits != own_bits) {
      using Store = ChunkStore<Tile, Config, Type>;
      if (out_bits() == bits) {
        Store::store_boxes(params_, place, staging_, Store::convert(params_, tile));
        return skip();
      }
    }
    constexpr kreg_type bytes = std::is_integral_v<typename Tile::Sum> ? KREG_TYPE_S8 : KREG_TYPE_E4M3;
    if constexpr (bits > 8) store_other_width<bits == 32 ? KREG_TYPE_F16 : bytes>(place, tile);
    if constexpr (bits == 8) skip();
  }

  const EpilogueParams& params_;
  uint32_t staging_;
  std::conditional_t<Config.tma, Backlog<Tile, Config>, Absent> backlog_;
};

}  // namespace kreg
