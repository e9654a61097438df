// The wgmma mainloop: a persistent kernel in which one thread fills a ring of stages by TMA, while one to three
// warpgroups multiply what has arrived and finish their tiles.
//
// An operation supplies the loader:
//
//   struct Loader {
//     using Params = ...;
//     static void prefetch_maps(const Params&);
//     Loader(const Params&, const Work&, Pairing);  // stands at the work's first step
//     void load(const Stage&);                      // starts the copies of every byte of the stage, and steps on
//     void prefetch() const;                        // optional: asks L2 for the step that it stands at
//     static void set_steps(const Params&, Work&);  // optional: where batches differ in depth, which may be 0
//   };
#pragma once

#include "common/epilogue/epilogue.cuh"
#include "common/epilogue/handover.cuh"
#include "common/wgmma/instruction.cuh"
#include "common/wgmma/ring.cuh"

namespace kreg {

template <WgmmaConfig Config, class Loader>
class WgmmaMainloop {
 public:
  using Params = WgmmaParams<typename Loader::Params>;
  static constexpr int threads = Config.threads();
  static constexpr int min_blocks = Config.blocks_per_processor();
  static_assert(Config.shared_bytes() + Config.reserved_bytes_per_block <= Config.shared_bytes_per_processor);

  static KREG_DEVICE void run(const Params& params) {
    const int warp = warp_index();
    const Pairing pairing = params.schedule.pairing();
    Ring<Config> ring(pairing != Pairing::none);

    if (warp == producer_warp && elect_one()) Loader::prefetch_maps(params.loader);
    if (warp == 1 && elect_one()) ring.init();
    if (warp == 0 && params.epilogue.store == StoreMode::boxes && elect_one())
      prefetch_tensor_map(params.epilogue.out_map);
    __syncthreads();
    if (pairing != Pairing::none) meet_cluster();

    if (warp >= producer_warp) {
      if constexpr (Config.consumers() > 1) shrink_registers<producer_registers>();
      if (warp == producer_warp && elect_one()) produce(params, pairing, ring);
    } else {
      if constexpr (Config.consumers() > 1) grow_registers<consumer_registers>();
      consume(params, warp, ring);
    }
  }

 private:
  using Sum = Accumulator<Config.a_type>;
  using Tile = WarpTile<Sum, Config.atoms(), Config.tile.n, Config.atom_rows>;

  static constexpr bool sets_steps = requires(typename Loader::Params params, Work work) {
    Loader::set_steps(params, work);
  };
  static constexpr int producer_warp = Config.consumer_warps();
  static constexpr int producer_registers = Config.consumers() == 3 ? 32 : 40;
  static constexpr int consumer_registers = Config.consumers() == 3 ? 160 : 232;
  static constexpr int atom_steps = bytes_of(Config.a_type, Config.tile.k) / Config.atom_depth_bytes;

  // What the sums and the loop leave of a consumer's registers. Bytes need none: a tile of them fits the staging.
  static constexpr int loop_registers = 40;
  static constexpr int spare_registers =
      Config.consumers() == 1 || Config.promote || kreg_type_bits(Config.out_type) == 8
          ? 0
          : consumer_registers - Tile::strips * Tile::per_strip - loop_registers;
  static constexpr StoreConfig store_config{.type = Config.out_type,
                                            .tma = true,
                                            .spare_registers = spare_registers,
                                            .unrolls_units = Config.unrolls_units()};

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

  // A large block starts when the previous kernel's leaves, with time to fetch one step. More would delay that
  // kernel's end.
  static KREG_DEVICE void wait_to_load(const Loader& loader) {
    if constexpr (Config.consumers() > 1 && requires { loader.prefetch(); }) loader.prefetch();
    wait_for_prior_grid();
  }

  static KREG_DEVICE void produce(const Params& params, Pairing pairing, Ring<Config>& ring) {
    bool waited = false;
    for (uint32_t turn = blockIdx.x; turn < end_of_turns(params.schedule); turn += gridDim.x) {
      const Work work = work_of(params, turn);
      Loader loader(params.loader, work, pairing);
      int bytes = Config.stage_bytes() - params.idle_bytes;
      if constexpr (requires { loader.idle_bytes(); }) bytes -= loader.idle_bytes();
      // Consumers always take a first step, and drop its sums if the tile has no depth.
      if (sets_steps && work.steps == 0) ring.fill_next(0);
#pragma unroll 1
      for (int step = 0; step < work.steps; ++step) {
        const Stage stage = ring.fill_next(bytes);
        // Ahead of the loops, ptxas would put this before the arithmetic that it is meant to overlap.
        if (!waited) wait_to_load(loader);
        waited = true;
        loader.load(stage);
      }
    }
    ring.outlive_partner();
  }

  static KREG_DEVICE void consume(const Params& params, int warp, Ring<Config>& ring) {
    const uint32_t staging = dynamic_shared_address() + Config.staging_offset() + warp * Config.staging_bytes_per_warp;
    const int first_row = warp / 4 * Config.atoms() * Config.atom_rows;
    Epilogue<Tile, store_config> epilogue(params.epilogue, staging);
    if (min_blocks > 1 && warp < 2) prefetch_share(params.wanted[warp]);

    // The tensor cores idle between two tiles, so all else that a tile needs is worked out while its products run.
    uint32_t turn = blockIdx.x;
    bool more_turns = turn < end_of_turns(params.schedule);
    int next_steps = more_turns ? work_of(params, turn).steps : 0;
    while (more_turns) {
      const int steps = next_steps;
      Tile tile;
      WarpPlace place;
      typename decltype(epilogue)::Prepared prepared;
      const auto resume = [&] { epilogue.resume(); };
      const auto locate = [&] {
        place = place_of(work_of(params, turn), warp, first_row);
        turn += gridDim.x;
        more_turns = turn < end_of_turns(params.schedule);
        if (more_turns) next_steps = work_of(params, turn).steps;
      };
      const auto prepare = [&] {
        wait_for_prior_grid();
        prepared = epilogue.prepare(place);
      };
      if constexpr (Config.promote) {
        locate();
        multiply_promoting(ring, first_row, steps, tile);
        prepare();
      } else {
        multiply(ring, first_row, steps, tile, resume, locate, prepare);
      }
      if (sets_steps && steps == 0) tile = {};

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

  // `stage` is a descriptor_address().
  static KREG_DEVICE void start_atom(Sum (&sums)[Tile::per_strip], uint32_t stage, int row, int atom_step,
                                     bool accumulate) {
    wgmma<Config>(sums, describe<Config.a()>(stage, row, atom_step),
                  describe<Config.b()>(stage + (Config.a().bytes() >> 4), 0, atom_step), accumulate);
  }

  static KREG_DEVICE void start_step(Ring<Config>& ring, int first_row, Tile& tile, bool accumulate) {
    const uint32_t stage = descriptor_address(ring.await_next().a);
    wgmma_fence();
#pragma unroll
    for (int atom_step = 0; atom_step < atom_steps; ++atom_step) {
#pragma unroll
      for (int atom = 0; atom < Config.atoms(); ++atom) {
        start_atom(tile.sums[atom], stage, first_row + atom * Config.atom_rows, atom_step, accumulate || atom_step > 0);
      }
    }
    wgmma_commit();
  }

  // Keeps one step in flight behind the one it issues.
  static KREG_DEVICE void go_on(Ring<Config>& ring, int first_row, int steps, Tile& tile) {
#pragma unroll 1
    for (; steps > 0; --steps) {
      start_step(ring, first_row, tile, true);
      wgmma_wait<1>();
      ring.release_oldest();
    }
  }

  // The same, but the other warpgroups leave their last `lag` steps until the first has started all of its own. Any
  // late stage lets them catch up, so a lag made once would not last.
  static KREG_DEVICE void go_on_staggered(Ring<Config>& ring, int first_row, int steps, int lag, Tile& tile) {
    using Consumers = Gate<Config.consumer_warps() * warp_size>;
    const int yield_at = first_row > 0 ? lag : 0;
    const int open_at = first_row == 0 && lag > 0 ? 1 : 0;
#pragma unroll 1
    for (; steps > 0; --steps) {
      if (steps == yield_at) {
        wgmma_wait<0>();
        ring.release_oldest();
        Consumers::pass();
      }
      start_step(ring, first_row, tile, true);
      if (steps == open_at) Consumers::open();
      wgmma_wait<1>();
      if (steps != yield_at) ring.release_oldest();
    }
  }

  // Does one chore under each of the first steps, or what is left of them under the last. With a lag, the chores wait
  // until the other warpgroups are back to fill the gaps that they leave.
  template <class First, class... Later>
  static KREG_DEVICE void multiply(Ring<Config>& ring, int first_row, int steps, Tile& tile, First first,
                                   Later... later) {
    const int lag = Config.lag(steps);
    start_step(ring, first_row, tile, false);
    go_on(ring, first_row, lag, tile);
    steps -= lag;
    first();
    ((go_on(ring, first_row, min(--steps, 1), tile), later()), ...);
    go_on_staggered(ring, first_row, steps - 1, lag, tile);
    wgmma_wait<0>();
    ring.release_oldest();
#pragma unroll
    for (auto& strip : tile.sums) pin(strip);
  }

  // While one warpgroup adds, the other has the tensor cores.
  static KREG_DEVICE void multiply_promoting(Ring<Config>& ring, int first_row, int steps, Tile& tile) {
    tile = {};
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      const uint32_t stage = descriptor_address(ring.await_next().a);
#pragma unroll
      for (int atom = 0; atom < Config.atoms(); ++atom) {
        Sum products[Tile::per_strip];
        wgmma_fence();
#pragma unroll
        for (int atom_step = 0; atom_step < atom_steps; ++atom_step) {
          start_atom(products, stage, first_row + atom * Config.atom_rows, atom_step, atom_step > 0);
        }
        wgmma_commit();
        wgmma_wait<0>();
        if (atom == Config.atoms() - 1) ring.release_oldest();
        pin(products);
#pragma unroll
        for (int i = 0; i < Tile::per_strip; ++i) tile.sums[atom][i] += products[i];
        pin(tile.sums[atom]);
      }
    }
  }
};

}  // namespace kreg
