// The multipliers that take both operands straight from the stages. common/device/pipeline/wgmma.cuh has the contract.
#pragma once

#include "common/device/epilogue/thread_map.hpp"
#include "common/device/multiplier/wgmma_instruction.cuh"
#include "common/device/stages/ring.cuh"

namespace kreg {

// The steps of one tile. Those after the first `whole` ones are only `short_atoms` instructions deep.
struct TileSteps {
  int count;
  int whole = INT32_MAX;
  int short_atoms = 0;
  bool idle = false;  // none of the warpgroup's rows exists, so it need only let the stages pass
};

template <WgmmaConfig Config>
using WgmmaTile = WarpTile<Accumulator<Config.a_type>, Config.atoms(), Config.tile.n, Config.atom_rows>;

// Starts one instruction, for the 64 rows from `row` on. `stage` is a descriptor_address().
template <WgmmaConfig Config, int N>
KREG_DEVICE void start_atom(uint32_t (&accumulators)[N], uint32_t stage, int row, int atom_step, bool accumulate) {
  wgmma<Config>(accumulators, describe<Config.a()>(stage, row, atom_step),
                describe<Config.b()>(stage + (Config.a().bytes() >> 4), 0, atom_step), accumulate);
}

// Sums in the tensor cores, and keeps one step in flight behind the one that it issues.
template <WgmmaConfig Config, bool HasShortSteps>
class ChainedMultiplier {
 public:
  using Tile = WgmmaTile<Config>;

  KREG_DEVICE ChainedMultiplier(Ring<Config>& ring, int first_row, TileSteps steps)
      : ring_(ring), first_row_(first_row), steps_(steps) {}

  // Does one side task under each of the first steps, or what is left of them under the last. With a lag, the side
  // tasks wait until the other warpgroups are back to fill the gaps that they leave.
  template <class... SideTasks>
  KREG_DEVICE void start(SideTasks... side_tasks) {
    const int lag = Config.lag(steps_.count);
    start_step(false);
    int steps = steps_.count - 1;
    int before_task = lag;
    ((go_on(min(steps, before_task)), steps -= before_task, before_task = 1, side_tasks()), ...);
    go_on_staggered(steps, lag);
  }

  KREG_DEVICE void finish(Tile& tile) {
    wgmma_wait<0>();
    ring_.release_oldest();
#pragma unroll
    for (int atom = 0; atom < Config.atoms(); ++atom) {
#pragma unroll
      for (int i = 0; i < Tile::per_strip; ++i)
        tile.accumulators[atom][i] = arrived<typename Tile::Sum>(accumulators_[atom][i]);
    }
  }

 private:
  KREG_DEVICE void start_atoms(uint32_t stage, int depth, bool accumulate) {
    wgmma_fence();
#pragma unroll
    for (int atom_step = 0; atom_step < depth; ++atom_step) {
#pragma unroll
      for (int atom = 0; atom < Config.atoms(); ++atom) {
        start_atom<Config>(accumulators_[atom], stage, first_row_ + atom * Config.atom_rows, atom_step,
                           accumulate || atom_step > 0);
      }
    }
    wgmma_commit();
  }

  // Each depth has its own straight code: with a branch between two wgmmas, ptxas makes one wait for the other.
  KREG_DEVICE void start_step(bool accumulate) {
    const uint32_t stage = descriptor_address(ring_.await_next().a);
    // The first step defines the accumulators, which would otherwise stay alive from the tile before.
    if (accumulate && steps_.idle) return start_atoms(stage, 0, accumulate);
    if (!HasShortSteps || steps_.whole-- > 0) return start_atoms(stage, Config.atom_steps(), accumulate);
    with_constant<Config.atom_steps(), 1>(steps_.short_atoms,
                                          [&](int depth) { start_atoms(stage, depth, accumulate); });
  }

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
    const Gate<Config.consumer_warps() * warp_size> gate;
    const int yield_at = first_row_ > 0 ? lag : 0;
    const int open_at = first_row_ == 0 && lag > 0 ? 1 : 0;
#pragma unroll 1
    for (; steps > 0; --steps) {
      if (steps == yield_at) {
        wgmma_wait<0>();
        ring_.release_oldest();
        gate.pass();
      }
      start_step(true);
      if (steps == open_at) gate.open();
      wgmma_wait<1>();
      if (steps != yield_at) ring_.release_oldest();
    }
  }

  Ring<Config>& ring_;
  uint32_t accumulators_[Config.atoms()][Tile::per_strip];
  int first_row_;
  TileSteps steps_;
};

// Adds each step's products to the accumulators outside the tensor cores, whose own fp8 sums are short. While one
// warpgroup adds, the other has the tensor cores.
template <WgmmaConfig Config>
class PromotingMultiplier {
 public:
  using Tile = WgmmaTile<Config>;

  KREG_DEVICE PromotingMultiplier(Ring<Config>& ring, int first_row, TileSteps steps)
      : ring_(ring), first_row_(first_row), steps_(steps.count) {}

  // The side tasks come last, when the products' registers are free.
  template <class... SideTasks>
  KREG_DEVICE void start(SideTasks... side_tasks) {
#pragma unroll 1
    for (int step = 0; step < steps_; ++step) {
      const uint32_t stage = descriptor_address(ring_.await_next().a);
#pragma unroll
      for (int atom = 0; atom < Config.atoms(); ++atom) {
        uint32_t products[Tile::per_strip];
        wgmma_fence();
#pragma unroll
        for (int atom_step = 0; atom_step < Config.atom_steps(); ++atom_step) {
          start_atom<Config>(products, stage, first_row_ + atom * Config.atom_rows, atom_step, atom_step > 0);
        }
        wgmma_commit();
        wgmma_wait<0>();
        if (atom == Config.atoms() - 1) ring_.release_oldest();
#pragma unroll
        for (int i = 0; i < Tile::per_strip; ++i) tile_.accumulators[atom][i] += arrived<float>(products[i]);
        pin(tile_.accumulators[atom]);
      }
    }
    (side_tasks(), ...);
  }

  KREG_DEVICE void finish(Tile& tile) const { tile = tile_; }

 private:
  Ring<Config>& ring_;
  Tile tile_{};
  int first_row_, steps_;
};

}  // namespace kreg
