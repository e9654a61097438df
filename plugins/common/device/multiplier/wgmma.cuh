// One warpgroup's products: takes a tile's steps from the ring as they arrive, and keeps the tensor cores busy.
//
// It awaits and releases each of the tile's stages once, in order, and returns with the whole sums in the Tile. Nothing
// may touch the Tile before that, not even the side tasks that it runs meanwhile.
#pragma once

#include "common/device/epilogue/thread_map.hpp"
#include "common/device/multiplier/wgmma_instruction.cuh"
#include "common/device/stages/ring.cuh"

namespace kreg {

// The steps of one tile. Those after the first `whole` ones are short.
struct TileSteps {
  int count;
  int whole = INT32_MAX;
};

template <WgmmaConfig Config, bool HasShortSteps>
class Multiplier {
 public:
  using Sum = Accumulator<Config.a_type>;
  using Tile = WarpTile<Sum, Config.atoms(), Config.tile.n, Config.atom_rows>;

  // For one tile, of which this warpgroup has the rows from `first_row` on. A short step is `short_atoms` instructions
  // deep.
  KREG_DEVICE Multiplier(Ring<Config>& ring, int first_row, TileSteps steps, int short_atoms, Tile& tile)
      : ring_(ring), tile_(tile), first_row_(first_row), steps_(steps), short_atoms_(short_atoms) {}

  // Does one side task under each of the first steps, or what is left of them under the last. With a lag, the side
  // tasks wait until the other warpgroups are back to fill the gaps that they leave.
  template <class First, class... Later>
  KREG_DEVICE void multiply(First first, Later... later) {
    const int lag = Config.lag(steps_.count);
    start_step(false);
    go_on(lag);
    int steps = steps_.count - lag;
    first();
    ((go_on(min(--steps, 1)), later()), ...);
    go_on_staggered(steps - 1, lag);
    wgmma_wait<0>();
    ring_.release_oldest();
#pragma unroll
    for (int atom = 0; atom < Config.atoms(); ++atom) {
#pragma unroll
      for (int i = 0; i < Tile::per_strip; ++i) tile_.accumulators[atom][i] = arrived<Sum>(sums_[atom][i]);
    }
  }

  // While one warpgroup adds, the other has the tensor cores.
  KREG_DEVICE void multiply_promoting() {
    static_assert(!HasShortSteps);
    tile_ = {};
#pragma unroll 1
    for (int step = 0; step < steps_.count; ++step) {
      const uint32_t stage = descriptor_address(ring_.await_next().a);
#pragma unroll
      for (int atom = 0; atom < Config.atoms(); ++atom) {
        uint32_t products[Tile::per_strip];
        wgmma_fence();
#pragma unroll
        for (int atom_step = 0; atom_step < atom_steps; ++atom_step) {
          start_atom(products, stage, atom, atom_step, atom_step > 0);
        }
        wgmma_commit();
        wgmma_wait<0>();
        if (atom == Config.atoms() - 1) ring_.release_oldest();
#pragma unroll
        for (int i = 0; i < Tile::per_strip; ++i) tile_.accumulators[atom][i] += arrived<Sum>(products[i]);
        pin(tile_.accumulators[atom]);
      }
    }
  }

 private:
  static constexpr int atom_steps = Config.tile.k / Config.atom_depth();

  // `stage` is a descriptor_address().
  KREG_DEVICE void start_atom(uint32_t (&sums)[Tile::per_strip], uint32_t stage, int atom, int atom_step,
                              bool accumulate) const {
    wgmma<Config>(sums, describe<Config.a()>(stage, first_row_ + atom * Config.atom_rows, atom_step),
                  describe<Config.b()>(stage + (Config.a().bytes() >> 4), 0, atom_step), accumulate);
  }

  KREG_DEVICE void start_atoms(uint32_t stage, int depth, bool accumulate) {
    wgmma_fence();
#pragma unroll
    for (int atom_step = 0; atom_step < depth; ++atom_step) {
#pragma unroll
      for (int atom = 0; atom < Config.atoms(); ++atom) {
        start_atom(sums_[atom], stage, atom, atom_step, accumulate || atom_step > 0);
      }
    }
    wgmma_commit();
  }

  // Each depth has its own straight code: with a branch between two wgmmas, ptxas makes one wait for the other.
  KREG_DEVICE void start_step(bool accumulate) {
    const uint32_t stage = descriptor_address(ring_.await_next().a);
    if (!HasShortSteps || steps_.whole-- > 0) return start_atoms(stage, atom_steps, accumulate);
    with_constant<atom_steps, 1>(short_atoms_, [&](int depth) { start_atoms(stage, depth, accumulate); });
  }

  // Keeps one step in flight behind the one it issues.
  KREG_DEVICE void go_on(int steps) {
#pragma unroll 1
    for (; steps > 0; --steps) {
      start_step(true);
      wgmma_wait<1>();
      ring_.release_oldest();
    }
  }

  // The same, but the other warpgroups leave their last `lag` steps until the first has started all of its own. Any
  // late stage lets them catch up, so a lag made once would not last.
  KREG_DEVICE void go_on_staggered(int steps, int lag) {
    using Consumers = Gate<Config.consumer_warps() * warp_size>;
    const int yield_at = first_row_ > 0 ? lag : 0;
    const int open_at = first_row_ == 0 && lag > 0 ? 1 : 0;
#pragma unroll 1
    for (; steps > 0; --steps) {
      if (steps == yield_at) {
        wgmma_wait<0>();
        ring_.release_oldest();
        Consumers::pass();
      }
      start_step(true);
      if (steps == open_at) Consumers::open();
      wgmma_wait<1>();
      if (steps != yield_at) ring_.release_oldest();
    }
  }

  Ring<Config>& ring_;
  Tile& tile_;
  uint32_t sums_[Config.atoms()][Tile::per_strip];
  int first_row_;
  TileSteps steps_;
  int short_atoms_;
};

}  // namespace kreg
