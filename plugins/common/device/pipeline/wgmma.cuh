// The wgmma mainloop: a persistent kernel in which producers fill a ring of stages by TMA, while one to three
// warpgroups multiply what has arrived and finish their tiles.
//
// An operation supplies the loader:
//
//   struct Loader {
//     using Params = ...;
//     static void prefetch_maps(const Params&);
//     Loader(const Params&, const Work&, Multicast);
//     Step locate(int step) const;                // its coordinates, worked out while the stage is still in use
//     int bytes(const Step&) const;               // that it brings into the stage
//     void load(const Stage&, const Step&) const; // starts its copies
//     void prefetch(const Step&) const;           // optional: asks L2 for it
//
//     // Optional, where batches differ in depth, which may be 0, and their last steps can be short:
//     static void set_steps(const Params&, Work&);
//     static int first_short_step(const Params&, BatchIndex);
//     static int short_atoms(const Params&);  // how many instructions deep they are
//
//     using Padding = ...;  // optional: see common/device/epilogue/repair.cuh
//   };
#pragma once

#include "common/device/epilogue/epilogue.cuh"
#include "common/device/epilogue/handover.cuh"
#include "common/device/epilogue/repair.cuh"
#include "common/device/multiplier/wgmma.cuh"

namespace kreg {

template <WgmmaConfig Config, class Loader>
class WgmmaMainloop {
 public:
  using Params = WgmmaParams<typename Loader::Params>;
  static constexpr int threads = Config.threads();
  static constexpr int min_blocks = Config.blocks_per_sm();
  static_assert(Config.shared_bytes() + Config.reserved_bytes_per_block <= Config.shared_bytes_per_sm);

  static KREG_DEVICE void run(const Params& params) {
    const int warp = warp_index();
    const Multicast multicast = params.schedule.multicast();
    const bool paired = multicast != Multicast::none;

    if (warp == producer_warp && elect_one()) Loader::prefetch_maps(params.loader);
    if (warp == 1 && elect_one()) Ring<Config>(paired).init();
    if (warp == 0 && params.epilogue.store == StoreMode::boxes && elect_one())
      prefetch_tensor_map(params.epilogue.out_map);
    const uint32_t first_turn =
        take_first_turn(params.schedule, params.epilogue.split, dynamic_shared_address() + Config.staging_offset());
    __syncthreads();
    if (paired) meet_cluster();

    // Each role has its own ring and turn. What is computed before the registers move must lie in the few that all
    // roles have.
    if (warp >= producer_warp) {
      if constexpr (Config.consumers() > 1) shrink_registers<Config.producer_registers()>();
      Ring<Config> ring(paired);
      const uint32_t turn = uniform(first_turn);
      if (warp - producer_warp < Config.producers && elect_one())
        produce(params, turn, warp - producer_warp, multicast, ring);
    } else {
      if constexpr (Config.consumers() > 1) grow_registers<Config.consumer_registers()>();
      Ring<Config> ring(paired);
      consume(params, uniform(first_turn), warp, ring);
    }
  }

 private:
  static constexpr bool sets_steps = requires(typename Loader::Params params, Work work) {
    Loader::set_steps(params, work);
  };
  using Products = Multiplier<Config, sets_steps>;
  using Tile = typename Products::Tile;

  static constexpr int producer_warp = Config.consumer_warps();

  // Safe while the previous kernel still runs: L2 is where its writes land too.
  static KREG_DEVICE void prefetch_share(const ByteSpan& span) {
    constexpr int fetch_bytes = 64;
#pragma unroll 1
    for (int index = blockIdx.x * warp_size + lane_index(); index < span.bytes / fetch_bytes;
         index += gridDim.x * warp_size) {
      prefetch_to_l2(static_cast<const char*>(span.data) + index * fetch_bytes);
    }
  }

  static KREG_DEVICE uint32_t end_of_turns(const Schedule& schedule) {
    return Config.may_share_tail() ? schedule.end_with_tail(blockIdx.x) : schedule.turns();
  }

  static KREG_DEVICE Work work_of(const Params& params, uint32_t turn) {
    Work work = Config.may_share_tail() ? params.schedule.work_with_tail(turn) : params.schedule.work(turn);
    if constexpr (sets_steps) Loader::set_steps(params.loader, work);
    return work;
  }

  static KREG_DEVICE TileSteps steps_of(const Params& params, uint32_t turn) {
    const Work work = work_of(params, turn);
    if constexpr (sets_steps)
      return {work.steps, Loader::first_short_step(params.loader, work.batch) - work.first_step};
    return {work.steps};
  }

  static KREG_DEVICE int short_atoms(const Params& params) {
    if constexpr (sets_steps) return Loader::short_atoms(params.loader);
    return 0;
  }

  // A large block starts when the previous kernel's leaves, with time to fetch one step. More would delay that
  // kernel's end.
  static KREG_DEVICE void wait_to_load(const Loader& loader, int producer, const auto& step) {
    if constexpr (Config.consumers() > 1 && requires { loader.prefetch(step); }) {
      if (producer == 0) loader.prefetch(step);
    }
    wait_for_prior_grid();
  }

  // The producers take the steps in turn, on through the tiles.
  static KREG_DEVICE void produce(const Params& params, uint32_t turn, int producer, Multicast multicast,
                                  Ring<Config>& ring) {
    bool waited = false;
    int step = producer;
    ring.skip(producer);
    for (; turn < end_of_turns(params.schedule); turn += gridDim.x) {
      const Work work = work_of(params, turn);
      // Consumers always take a first step, and drop its sums if the tile has no depth.
      const bool is_empty = sets_steps && work.steps == 0;
      if (is_empty && step == 0) {
        ring.fill_next(0);
        step = Config.producers;
      } else if (step < work.steps) {
        const Loader loader(params.loader, work, multicast);
#pragma unroll 1
        for (; step < work.steps; step += Config.producers) {
          const auto located = settled(loader.locate(work.first_step + step));
          const Stage stage = ring.fill_next(loader.bytes(located));
          // Ahead of the loops, ptxas would put this before the arithmetic that it is meant to overlap.
          if (!waited) wait_to_load(loader, producer, located);
          waited = true;
          loader.load(stage, located);
        }
      }
      step -= is_empty ? 1 : work.steps;
    }
    ring.outlive_partner(step);
  }

  static KREG_DEVICE void consume(const Params& params, uint32_t turn, int warp, Ring<Config>& ring) {
    const uint32_t staging = dynamic_shared_address() + Config.staging_offset() + warp * Config.staging_bytes_per_warp;
    const int first_row = warp / 4 * Config.atoms() * Config.atom_rows;
    Epilogue<Tile, Config.store()> epilogue(params.epilogue, staging);
    if (min_blocks > 1 && warp < 2) prefetch_share(params.wanted[warp]);

    // The tensor cores idle between two tiles, so all else that a tile needs is worked out while its products run.
    bool more_turns = turn < end_of_turns(params.schedule);
    TileSteps next_steps = more_turns ? steps_of(params, turn) : TileSteps{};
    while (more_turns) {
      const bool is_empty = sets_steps && next_steps.count == 0;
      Tile tile;
      Products products(ring, first_row, next_steps, short_atoms(params), tile);
      WarpPlace place;
      typename decltype(epilogue)::Prepared prepared;
      const auto resume = [&] { epilogue.resume(); };
      const auto locate = [&] {
        place = place_of(work_of(params, turn), warp, first_row);
        turn += gridDim.x;
        more_turns = turn < end_of_turns(params.schedule);
        if (more_turns) next_steps = steps_of(params, turn);
      };
      const auto prepare = [&] {
        wait_for_prior_grid();
        prepared = epilogue.prepare(place);
      };
      if constexpr (Config.promote) {
        locate();
        products.multiply_promoting();
        prepare();
      } else if constexpr (Config.consumers() == 1) {
        // A small tile's steps are too short to hide a side task, but the wait for its first operands is long enough.
        locate();
        prepare();
        products.multiply(resume);
      } else {
        products.multiply(resume, locate, prepare);
      }
      if (is_empty) {
        asm volatile("");  // keeps the branch from becoming a select for every sum of every tile
        tile = {};
      }
      repair_padding<Loader>(params.loader, params.epilogue, place, tile,
                             [&] { return work_of(params, turn - gridDim.x); });

      if (!params.epilogue.split.joins || join(params.epilogue, place, warp, ring, tile)) {
        epilogue.finish(place, prepared, tile);
      } else {
        epilogue.skip();
      }
    }
    epilogue.drain();
  }

  static KREG_DEVICE WarpPlace place_of(const Work& work, int warp, int first_row) {
    return {.batch = work.batch,
            .row = work.tile_row * Config.tile.m + first_row + warp % 4 * strip_rows,
            .column = work.tile_column * Config.tile.n,
            .slice = work.slice,
            .number = work.tile_number * Config.consumer_warps() + warp};
  }

  // Returns whether this warp is left with whole sums to finish.
  static KREG_DEVICE bool join(const EpilogueParams& params, const WarpPlace& place, int warp, const Ring<Config>& ring,
                               Tile& tile) {
    const Split& split = params.split;
    // A block that is a slice of a cluster has a single turn, so nothing more will arrive in the stages.
    if (split.mode == SplitMode::cluster) {
      return join_in_cluster(params, place, warp, dynamic_shared_address(), ring.inbox_filled(warp), tile);
    }
    if (Config.may_share_tail() && split.mode == SplitMode::tail) {
      if (!has_output(params, place) || !hand_over(split.handover, place, tile)) return false;
      if (!split.bare) return true;
    }
    return join_in_workspace(params, place, tile);
  }
};

}  // namespace kreg
