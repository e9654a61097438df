// Brings the sums of a shared tail's helpers to each tile's owner, always in the same order. They travel through the
// workspace in the order of the registers, warp by warp.
#pragma once

#include "common/epilogue/split.cuh"

namespace kreg {

// Returns whether this warp now holds the whole sum.
template <class Tile>
KREG_DEVICE bool hand_over(const Handover& handover, const WarpPlace& place, Tile& tile) {
  using Sum = typename Tile::Sum;
  using Quad = Vector<Sum, 4>;
  constexpr int quads = Tile::strips * Tile::per_strip / 4;
  const int number = place.number - handover.first_number;
  if (number < 0) return true;
  const auto for_each_quad = [&](int parcel, auto visit) {
    Quad* first = static_cast<Quad*>(handover.sums) + parcel * (quads * warp_size) + lane_index();
#pragma unroll
    for (int i = 0; i < quads; ++i) {
      visit(&tile.sums[i * 4 / Tile::per_strip][i * 4 % Tile::per_strip], first[i * warp_size]);
    }
  };

  if (place.slice < handover.shares) {
    const int parcel = place.slice * handover.warp_tiles + number;
    for_each_quad(parcel, [](const Sum* sums, Quad& quad) { quad = {{sums[0], sums[1], sums[2], sums[3]}}; });
    __syncwarp();
    if (lane_index() == 0) store_release(handover.flags + parcel, handover.token);
    return false;
  }

#pragma unroll 1
  for (int parcel = number; parcel < handover.shares * handover.warp_tiles; parcel += handover.warp_tiles) {
    while (load_acquire(handover.flags + parcel) != handover.token) {
    }
    for_each_quad(parcel, [](Sum* sums, const Quad quad) {
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[i] = add_wrapping(sums[i], quad[i]);
    });
    __syncwarp();
    if (lane_index() == 0) handover.flags[parcel] = 0;
  }
  return true;
}

}  // namespace kreg
