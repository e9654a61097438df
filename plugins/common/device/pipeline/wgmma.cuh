// The wgmma mainloop: a persistent kernel in which producers fill a ring of stages by TMA, while one to three
// warpgroups multiply what has arrived and finish their tiles. They share each tile, or in ping-pong take turns.
//
// It is composed of four parts. The scheduler's contract is in common/device/scheduler/even.cuh, and the epilogue's
// in common/device/epilogue/epilogue.cuh. Each producer has a loader for each of its tiles:
//
//   struct Loader {
//     using Params = ...;
//     static void prefetch_maps(const Params&);
//     Loader(const Params&, const Work&, Multicast);
//     Step locate(int step) const;                // its coordinates, worked out while the stage is still in use
//     int bytes(const Step&) const;               // that it brings into the stage
//     void load(const Stage&, const Step&) const; // starts its copies
//
//     // Optional, for what TMA cannot fetch. All lanes call it, and the stage is full only once their cp.async copies
//     // have landed too. It needs a scheduler that works by warps.
//     void copy(const Stage&, const Step&) const;
//     static bool copies_tiles(const Params&);  // whether that brings any of A or B
//
//     // Optional, where batches differ in depth, which may be 0, and their last steps can be short:
//     static void set_steps(const Params&, Work&);
//     static int first_short_step(const Params&, BatchIndex);
//     static int short_atoms(const Params&);  // how many instructions deep they are
//
//     using Padding = ...;  // optional: see common/device/epilogue/repair.cuh
//   };
//
// Each consumer has a multiplier for each of its tiles. It awaits and releases each of the tile's stages once, in
// order:
//
//   struct Multiplier {
//     using Tile = ...;                             // a WarpTile
//     Multiplier(Ring&, int first_row, TileSteps);  // its warpgroup has the tile's rows from `first_row` on
//     void start(SideTasks...);                     // issues every step, and calls each task once, in order
//     void finish(Tile&);                           // waits for the last step, and gives the accumulators
//   };
#pragma once

#include "common/device/epilogue/epilogue.cuh"
#include "common/device/epilogue/handover.cuh"
#include "common/device/epilogue/repair.cuh"
#include "common/device/multiplier/wgmma.cuh"
#include "common/device/scheduler/even.cuh"

namespace kreg {

template <class Loader>
concept SetsSteps = requires(typename Loader::Params params, Work work) {
  Loader::set_steps(params, work);
};

template <WgmmaConfig Config, class Loader>
using PlainMultiplier =
    std::conditional_t<Config.promote, PromotingMultiplier<Config>, ChainedMultiplier<Config, SetsSteps<Loader>>>;

template <WgmmaConfig Config, class Loader, class Multiplier = PlainMultiplier<Config, Loader>,
          class Scheduler = EvenScheduler<Config.may_share_tail()>,
          class Finisher = Epilogue<typename Multiplier::Tile, Config.store()>>
class WgmmaMainloop {
 public:
  using Params = WgmmaParams<typename Loader::Params, typename Scheduler::Params>;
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
    const uint32_t scratch = dynamic_shared_address() + Config.staging_offset();
    const uint32_t first_turn =
        Config.store().general ? take_first_turn(params.schedule, params.epilogue.split, scratch) : blockIdx.x;
    __syncthreads();
    if (paired) meet_cluster();

    // Each role has its own ring and turn. What is computed before the registers move must lie in the few that all
    // roles have.
    if (warp >= producer_warp) {
      if constexpr (Config.consumers() > 1) shrink_registers<Config.producer_registers()>();
      Ring<Config> ring(paired);
      const uint32_t turn = uniform(first_turn);
      if (warp - producer_warp < Config.producers && (Scheduler::by_warps || elect_one()))
        produce(params, turn, warp - producer_warp, multicast, ring);
    } else {
      if constexpr (Config.consumers() > 1) grow_registers<Config.consumer_registers()>();
      Ring<Config> ring(paired);
      if constexpr (requires { Loader::copies_tiles(params.loader); })
        ring.expect_copied_tiles(Loader::copies_tiles(params.loader));
      consume(params, uniform(first_turn), warp, ring);
    }
  }

 private:
  static constexpr bool sets_steps = SetsSteps<Loader>;
  static constexpr bool may_be_empty = sets_steps || Scheduler::has_empty_turns;
  static constexpr bool has_shortcut = Config.is_small() && requires(Finisher epilogue) { epilogue.is_direct(); };
  using Tile = typename Multiplier::Tile;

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

  static KREG_DEVICE auto work_of(const Params& params, const Scheduler& scheduler, uint32_t turn) {
    auto work = scheduler.work(turn);
    if constexpr (sets_steps) Loader::set_steps(params.loader, work);
    return work;
  }

  static KREG_DEVICE TileSteps steps_of(const Params& params, const Scheduler& scheduler, uint32_t turn,
                                        int first_row) {
    const auto work = work_of(params, scheduler, turn);
    if constexpr (sets_steps)
      return {work.steps, Loader::first_short_step(params.loader, work.batch) - work.first_step};
    return {.count = work.steps, .idle = Config.tile_warpgroups() > 1 && !Scheduler::has_row(work, first_row)};
  }

  static KREG_DEVICE TileSteps with_short_atoms(const Params& params, TileSteps steps) {
    if constexpr (sets_steps) steps.short_atoms = Loader::short_atoms(params.loader);
    return steps;
  }

  // Whether this is the thread that speaks for its producer.
  static KREG_DEVICE bool leads() { return !Scheduler::by_warps || elect_one(); }

  // The producers take the steps in turn, on through the tiles.
  static KREG_DEVICE void produce(const Params& params, uint32_t turn, int producer, Multicast multicast,
                                  Ring<Config>& ring) {
    Scheduler scheduler(params.schedule);
    bool waited = false;
    int step = producer;
    ring.skip(producer);
    for (; scheduler.reach(turn); turn += gridDim.x) {
      const auto work = work_of(params, scheduler, turn);
      // Consumers always take a first step, and drop its sums if the tile has no depth.
      const bool is_empty = may_be_empty && work.steps == 0;
      if (is_empty && step == 0) {
        const Stage stage = ring.await_free();
        if (leads()) stage.full.arrive_expecting(0);
        step = ring.stride();
        ring.skip(step);
      } else if (step < work.steps) {
        const Loader loader(params.loader, work, multicast);
#pragma unroll 1
        for (int stride = 0; step < work.steps; step += stride) {
          stride = ring.stride();
          const auto located = settled(loader.locate(work.first_step + step));
          const int bytes = loader.bytes(located);
          // Ahead of the loops, ptxas would put this before the arithmetic that it is meant to overlap.
          const auto wait_once = [&] {
            if (!waited) wait_for_prior_grid();
            waited = true;
          };
          const Stage stage = ring.await_free();
          if constexpr (requires { loader.copy(stage, located); }) {
            // The arrival comes last, since it publishes what the lanes have written.
            wait_once();
            if (leads()) loader.load(stage, located);
            loader.copy(stage, located);
            __syncwarp();
            if (leads()) stage.full.arrive_expecting(bytes);
            ring.skip(stride);
          } else {
            if (leads()) stage.full.arrive_expecting(bytes);
            ring.skip(stride);
            wait_once();
            if (leads()) loader.load(stage, located);
          }
        }
      }
      step -= is_empty ? 1 : work.steps;
    }
    ring.outlive_partner(step);
  }

  static KREG_DEVICE void consume(const Params& params, uint32_t turn, int warp, Ring<Config>& ring) {
    const int warpgroup = warp / 4;
    const int first_row = warpgroup % Config.tile_warpgroups() * Config.atoms() * Config.atom_rows;
    Finisher epilogue(params.epilogue,
                      dynamic_shared_address() + Config.staging_offset() + warp * Config.staging_bytes_per_warp());
    if (min_blocks > 1 && warp < 2) prefetch_share(params.wanted[warp]);

    Scheduler scheduler(params.schedule);

    // The tensor cores idle between two tiles, so all else that a tile needs is worked out while its products run.
    bool more_turns = false;
    TileSteps next_steps{};
    const auto look_ahead = [&] {
      more_turns = scheduler.reach(turn);
      if (more_turns) next_steps = steps_of(params, scheduler, turn, first_row);
    };
    // In ping-pong, every other turn is the other warpgroup's.
    const auto pass_over_turn = [&] {
      if (!more_turns) return;
      ring.pass_over(max(next_steps.count, 1));
      turn += gridDim.x;
      look_ahead();
    };
    look_ahead();
    if (Config.ping_pong && warpgroup == 1) pass_over_turn();

    while (more_turns) {
      const bool is_empty = may_be_empty && next_steps.count == 0;
      Multiplier multiplier(ring, first_row, with_short_atoms(params, next_steps));
      // Read ahead, since after the products a small one would wait for the constant cache.
      const bool joins = !Config.ping_pong && params.epilogue.split.joins;
      bool leaves_at_once = false;
      if constexpr (has_shortcut) leaves_at_once = uniform(settled(int{!joins && epilogue.is_direct()})) != 0;
      decltype(place_of(scheduler.work(turn), warp, first_row)) place;
      typename Finisher::Prepared prepared;
      const auto resume = [&] { epilogue.resume(); };
      const auto locate = [&] {
        place = place_of(work_of(params, scheduler, turn), warp % Config.tile_warps(), first_row);
        turn += gridDim.x;
        look_ahead();
      };
      const auto prepare = [&] {
        wait_for_prior_grid();
        prepared = epilogue.prepare(place);
      };
      if constexpr (Config.tile_warpgroups() > 1) {
        multiplier.start(resume, locate, prepare);
      } else {
        // A lone warpgroup's side tasks fit into its wait: for its first operands, or for the tensor cores.
        using TensorCores = Gate<2 * Config.warpgroup_size>;
        const bool follows = Config.ping_pong && turn >= gridDim.x;
        locate();
        if constexpr (!Config.promote) prepare();
        if (follows) TensorCores{warpgroup}.pass();
        multiplier.start(resume);
        if (Config.ping_pong && more_turns) TensorCores{1 - warpgroup}.open();
        if constexpr (Config.promote) prepare();
      }
      Tile tile;
      multiplier.finish(tile);
      if (is_empty) {
        asm volatile("");  // keeps the branch from becoming a select for every accumulator of every tile
        tile = {};
      }
      const bool spoiled = needs_repair<Loader>(params.loader, params.epilogue, place, tile);
      // Each jump over other code misses the instruction cache, which costs a small product a tenth of a microsecond.
      if constexpr (has_shortcut) {
        if (leaves_at_once && !spoiled) {
          epilogue.finish_directly(place, prepared, tile);
          if (!more_turns) epilogue.drain(), exit_thread();
          continue;
        }
      }
      if (spoiled) [[unlikely]] {
        repair_padding<Loader>(params.loader, params.epilogue, place, tile,
                               [&] { return work_of(params, scheduler, turn - gridDim.x); });
      }

      if (!joins || join(params.epilogue, place, warp, ring, tile)) {
        epilogue.finish(place, prepared, tile);
      } else {
        epilogue.skip();
      }
      if constexpr (Config.ping_pong) pass_over_turn();
    }
    epilogue.drain();
  }

  static KREG_DEVICE auto place_of(const auto& work, int warp, int first_row) {
    return Scheduler::place(work, WarpPlace{.batch = work.batch,
                                            .row = work.tile_row * Config.tile.m + first_row + warp % 4 * strip_rows,
                                            .column = work.tile_column * Config.tile.n,
                                            .slice = work.slice,
                                            .number = work.tile_number * Config.tile_warps() + warp});
  }

  // Returns whether this warp is left with whole sums to finish.
  static KREG_DEVICE bool join(const EpilogueParams& params, const WarpPlace& place, int warp, const Ring<Config>& ring,
                               Tile& tile) {
    const Split& split = params.split;
    // A block that is a slice of a cluster has a single turn, so nothing more will arrive in the stages.
    if (split.mode == SplitMode::cluster) {
      if (!join_in_cluster(params, place, warp, dynamic_shared_address(), ring.inbox_filled(warp), tile)) return false;
      if (!split.bare) return true;
    } else if (Config.may_share_tail() && split.mode == SplitMode::tail) {
      if (!has_output(params, place) || !hand_over(split.handover, place, tile)) return false;
      if (!split.bare) return true;
    }
    if constexpr (Config.store().gates) return true;  // no helper could finish its sums
    return join_in_workspace<Config.store().general>(params, place, tile);
  }
};

}  // namespace kreg
