// The epilogue's fused path: a loop over a tile's fragments, with a pass for each of the scales, the residual, the
// activation and the conversion.
//
// With two warps to a scheduler nothing hides a branch, and the loop that serves every case takes a dozen for each
// fragment. So a kernel may also have unswitched copies of it, for the cases of Path.
#pragma once

#include "common/device/epilogue/chunk_store.cuh"
#include "common/device/epilogue/general.cuh"
#include "common/device/epilogue/residual.cuh"
#include "common/device/epilogue/scaling.cuh"

namespace kreg {

// What a warp has fetched ahead for one tile.
template <class Tile, StoreConfig Config>
struct FetchedTerms {
  Scaling<Tile> scaling;
  Residual<Tile, Config> residual;
};

template <class Tile, StoreConfig Config>
class FusedPath {
 public:
  using Terms = FetchedTerms<Tile, Config>;

  KREG_DEVICE FusedPath(const EpilogueParams& params, uint32_t staging) : params_(params), staging_(staging) {}

  KREG_DEVICE void fetch(const WarpPlace& place, Terms& terms) const {
    terms.scaling.prepare(params_, place);
    if (has_residual()) terms.residual.prepare(params_, place, staging_);
  }

  KREG_DEVICE void finish(const WarpPlace& tile_place, const Terms& terms, const Tile& tile) const {
    if constexpr (Config.unswitched) {
      if (params_.fast.path != Path::fused) return finish_unswitched(tile_place, terms, tile);
    }
    Fragments<Tile>::for_each(tile_place, tile, [&](int fragment, const WarpPlace& place, Fragment& values) {
      // Here too, since with a second way for accumulators to leave, ptxas ignores their banks in a loop of FFMAs.
      if (Config.general && params_.store == StoreMode::general)
        return GeneralPath<Sum>::finish_tile(params_, place, values, staging_);
      Scaling<Tile>::make_floats(params_, values);
      // mma.sync's tiles leave no registers for what would otherwise be worked out from the terms ahead of the loop.
      if (!params_.fast.plain) compute(Config.tma ? terms : settled(terms), fragment, place, values);
      store(fragment, place, values);
    });
  }

 private:
  using Sum = typename Tile::Sum;
  using Fragment = typename Fragments<Tile>::Fragment;
  template <kreg_type Type>
  using Store = ChunkStore<Fragment, Config, Type>;

  static constexpr int own_bits = kreg_type_bits(Config.type);

  KREG_DEVICE bool has_residual() const { return params_.fast.residual != FastTerms::absent; }

  KREG_DEVICE void finish_unswitched(const WarpPlace& tile_place, const Terms& terms, const Tile& tile) const {
    const Path path = params_.fast.path;
    const auto for_each_fragment = [&](auto visit) { Fragments<Tile>::for_each(tile_place, tile, visit); };
    if constexpr (Config.has(Path::scaled)) {
      for_each_fragment([&](int fragment, const WarpPlace& place, Fragment& values) {
        terms.scaling.apply_both_scales(params_, fragment, values);
        store_boxes<KREG_TYPE_BF16>(fragment, place, Store<KREG_TYPE_BF16>::convert(params_, values));
      });
    } else if (path == Path::wide) {
      for_each_fragment([&](int fragment, const WarpPlace& place, Fragment& values) {
        if (params_.fast.by_columns) terms.scaling.apply_bias(params_, fragment, values);
        if (has_residual()) add_known_residual<KREG_TYPE_F32>(terms, fragment, place, values);
        store_boxes<KREG_TYPE_F32>(fragment, place, Store<KREG_TYPE_F32>::convert(params_, values));
      });
    } else if (path == Path::residual) {
      for_each_fragment([&](int fragment, const WarpPlace& place, Fragment& values) {
        if (params_.fast.by_columns) terms.scaling.apply_bias(params_, fragment, values);
        add_known_residual<Config.type>(terms, fragment, place, values);
        store_boxes<Config.type>(fragment, place,
                                 Conversion<Fragment, Config, Config.type>::to_own_type(params_, values));
      });
    } else {
      const auto with_curve = [&](auto curve) {
        for_each_fragment([&](int fragment, const WarpPlace& place, Fragment& values) {
          terms.scaling.apply_bias(params_, fragment, values);
          curve(values);
          store_boxes<Config.type>(fragment, place, Conversion<Fragment, Config, Config.type>::to_pairs(values));
        });
      };
      if (path == Path::gelu) return with_curve([](Fragment& values) { update_values(values, gelu<float>); });
      with_curve([logistic = Logistic<float>(params_.activation)](Fragment& values) {
#pragma unroll
        for (int i = 0; i < Fragment::per_strip; i += 2)
          logistic.apply_to_pair(values.accumulators[0][i], values.accumulators[0][i + 1]);
      });
    }
  }

  template <kreg_type Type>
  KREG_DEVICE void add_known_residual(const Terms& terms, int fragment, const WarpPlace& place,
                                      Fragment& values) const {
    terms.residual.template add_to<Type>(params_, params_.fast.beta.f32, fragment, place, staging_, values);
  }

  KREG_DEVICE void compute(const Terms& terms, int fragment, const WarpPlace& place, Fragment& values) const {
    const FastTerms& fast = params_.fast;
    terms.scaling.apply(params_, fragment, values);
    const auto activate_values = [&] {
      if (fast.activates) activate_fragment(values);
    };
    const auto add_residual = [&] {
      if (has_residual()) terms.residual.add_to(params_, fragment, place, staging_, values);
    };
    add_residual_and_activate(fast.residual_last, add_residual, activate_values);
    if (fast.scales_last) {
      const float scale = params_.on_device.out_scale.times(params_.out_scale.f32);
      update_values(values, [scale](float value) { return value * scale; });
    }
  }

  KREG_DEVICE void activate_fragment(Fragment& values) const {
    if constexpr (std::is_integral_v<Sum> && (Config.tma || Config.type == KREG_TYPE_S32)) {
      if (!Config.tma || params_.exact) return update_values(values, relu_of_bits);
    }
    using Floats = Vector<float, Fragment::per_strip>;
    values = bits_as<Fragment>(activate(params_.activation, params_.slope.f32, bits_as<Floats>(values)));
  }

  KREG_DEVICE void store(int fragment, const WarpPlace& place, Fragment& values) const {
    if constexpr (Config.tma) {
      if (8 << params_.fast.element_shift != own_bits) return store_other_width(fragment, place, values);
    }
    const auto converted = Store<Config.type>::convert(params_, values);
    if constexpr (Config.tma) {
      if (params_.store == StoreMode::boxes) return store_boxes<Config.type>(fragment, place, converted);
    }
    Store<Config.type>::store_by_lanes(params_, place, staging_, converted);
  }

  // Tries the widths from that of `Type` down. Bytes are integers from integer sums, and fp8 from others.
  template <kreg_type Type = KREG_TYPE_F32>
  KREG_DEVICE void store_other_width(int fragment, const WarpPlace& place, Fragment& values) const {
    constexpr int bits = kreg_type_bits(Type);
    if constexpr (bits != own_bits) {
      if (8 << params_.fast.element_shift == bits)
        return store_boxes<Type>(fragment, place, Store<Type>::convert(params_, values));
    }
    constexpr kreg_type bytes = std::is_integral_v<Sum> ? KREG_TYPE_S8 : KREG_TYPE_E4M3;
    if constexpr (bits > 8) store_other_width<bits == 32 ? KREG_TYPE_F16 : bytes>(fragment, place, values);
  }

  // The tile's chunks take the buffers in turn.
  template <kreg_type Type>
  KREG_DEVICE void store_boxes(int fragment, const WarpPlace& place,
                               const typename Store<Type>::Converted& converted) const {
    constexpr int chunks = Store<Type>::Chunk::count;
    // Such a tile starts on a buffer that the last one ended on.
    if (Chunks<Tile, Type>::count % Config.buffers != 0 && fragment == 0) wait_for_box_stores<0>();
#pragma unroll
    for (int chunk = 0; chunk < chunks; ++chunk) {
      wait_for_box_stores<Config.buffers - 1>();
      __syncwarp();
      const uint32_t buffer = Config.buffer_of(fragment * chunks + chunk, staging_);
      Store<Type>::template send_boxes<1>(params_, place, chunk, buffer, &converted[chunk]);
    }
  }

  const EpilogueParams& params_;
  uint32_t staging_;
};

}  // namespace kreg
