// The activation of a tile that has been through Scaling, on the values where they lie.
#pragma once

#include "common/device/epilogue/activation.cuh"
#include "common/device/epilogue/tile_values.cuh"

namespace kreg {

// A loop over groups of values, because all curves unrolled would be longer than the rest of the kernel.
template <class Tile>
KREG_DEVICE void apply_curve_by_groups(const EpilogueParams& params, Tile& tile) {
  constexpr int group_size = 16;
  constexpr int groups = Tile::strips * Tile::per_strip / group_size;
  const auto for_each_of_group = [&](int group, auto visit) {
    with_constant<groups>(group, [&](int known) {
#pragma unroll
      for (int i = 0; i < group_size; ++i) {
        const int index = known * group_size + i;
        visit(i, tile.accumulators[index / Tile::per_strip][index % Tile::per_strip]);
      }
    });
  };
#pragma unroll 1
  for (int group = 0; group < groups; ++group) {
    Vector<float, group_size> values;
    for_each_of_group(group, [&](int i, auto sum) { values[i] = bits_as<float>(sum); });
    values = apply_curve(params.activation, params.slope.f32, values);
    for_each_of_group(group, [&](int i, auto& sum) { sum = bits_as<typename Tile::Sum>(values[i]); });
  }
}

template <StoreConfig Config, class Tile>
KREG_DEVICE void rectify_tile(const EpilogueParams& params, Tile& tile) {
  if constexpr (std::is_integral_v<typename Tile::Sum> && (Config.tma || Config.type == KREG_TYPE_S32)) {
    if (!Config.tma || params.exact) return update_values(tile, relu_of_bits);
  }
  update_values(tile, relu<float>);
}

template <StoreConfig Config, class Tile>
KREG_DEVICE void activate_tile(const EpilogueParams& params, Tile& tile) {
  constexpr bool only_exact = Config.type == KREG_TYPE_S32 && !Config.tma;
  if (only_exact || params.activation == KREG_ACTIVATION_RELU) return rectify_tile<Config>(params, tile);
  // The commonest curves are unrolled where no other block's warps hide the loop's branches.
  if (Config.tma && is_self_gated(params.activation)) {
    return update_values(tile, [gate = Logistic<float>(params.activation)](float x) { return x * gate(x); });
  }
  apply_curve_by_groups(params, tile);
}

}  // namespace kreg
