// A whole SIMT or mma.sync kernel. Each block takes one turn of the schedule, sums its steps, and finishes the tile.
// portable_loop.cuh states what the loader and the multiplier must do.
#pragma once

#include "common/device/epilogue/epilogue.cuh"
#include "common/device/epilogue/handover.cuh"
#include "common/device/epilogue/repair.cuh"
#include "common/device/multiplier/mma.cuh"
#include "common/device/multiplier/simt.cuh"
#include "common/device/pipeline/portable_loop.cuh"

namespace kreg {

template <PortableConfig Config, class Math, class Loader>
class Pipeline {
 public:
  using Params = PortableParams<typename Loader::Params>;
  static constexpr int threads = Config.threads();
  static constexpr int min_blocks = Config.max_blocks_per_sm();

  static KREG_DEVICE void run(const Params& params) {
    constexpr PortableConfig config = Config;
    const uint32_t turn = take_turn(params);
    const Work work = work_of(params, turn);
    int warp = warp_index() % config.finishing_warps();
    WarpShare share = warp_share<Config>();
    Loop loop(params.loader, work);
    wait_for_prior_grid();
    loop.fill();

    Tile tile = sum(loop, Math(share), work.steps);
    // Where copies wait in registers, none is left to keep these through the loop.
    if constexpr (compiled_arch < first_async_arch) {
      warp = warp_index() % config.finishing_warps();
      share = warp_share<Config>();
    }
    if constexpr (config.gathered() && std::is_same_v<Sum, float>) move_to_new_registers(tile);
    if constexpr (config.warps.k > 1) {
      const int slice = warp_index() / config.finishing_warps();
      join_slices(warp, slice, tile);
      if (slice > 0) return;
    }
    if constexpr (is_complex(config.a().type)) turn_back(loop.conjugates(), tile);

    // Worked out again, so that it takes no registers in between. Lean kernels have them to spare, but not the time.
    const auto same_work = [&] { return work_of(params, settled(turn)); };
    const Work done = config.lean ? work : same_work();
    const WarpPlace place{.batch = done.batch,
                          .row = done.tile_row * config.tile.m + share.row,
                          .column = done.tile_column * config.columns() + share.column,
                          .slice = done.slice,
                          .number = done.tile_number * config.finishing_warps() + warp};
    if (needs_repair<Loader>(params.loader, params.epilogue, place, tile)) [[unlikely]]
      repair_padding<Loader>(params.loader, params.epilogue, place, tile, same_work);
    if (params.epilogue.split.joins && !join(params.epilogue, place, tile)) return;
    Epilogue<Tile, store> epilogue(params.epilogue, dynamic_shared_address() + warp * config.store().staging_bytes());
    epilogue.finish(place, epilogue.prepare(place), tile);
  }

 private:
  using Loop = PortableLoop<Config, Math, Loader>;
  using Tile = PortableTile<Config>;
  using Sum = typename Tile::Sum;
  static constexpr StoreConfig store = Config.store();

  // The turns of a shared tail go last to first. Its owners, which take longest, then start before their helpers.
  static KREG_DEVICE uint32_t take_turn(const Params& params) {
    const Split& split = params.epilogue.split;
    if constexpr (Config.lean) {
      constexpr uint32_t warps = Config.finishing_warps();
      const uint32_t first = split.handover.first_number / warps;
      return split.mode == SplitMode::tail && blockIdx.x >= first ? first + gridDim.x - 1 - blockIdx.x : blockIdx.x;
    } else {
      return take_first_turn(params.schedule, split, dynamic_shared_address());
    }
  }

  static KREG_DEVICE Work work_of(const Params& params, uint32_t turn) {
    Work work = Config.lean ? params.schedule.work_with_tail(turn) : params.schedule.work(turn);
    if constexpr (requires { Loader::set_steps(params.loader, work); }) Loader::set_steps(params.loader, work);
    return work;
  }

  static KREG_DEVICE Tile sum(Loop& loop, const Math& math, int steps) {
    if constexpr (requires { typename Math::Sums; }) {
      typename Math::Sums sums{};
      loop.multiply(math, steps, sums);
      return Math::widened(sums);
    } else {
      Tile tile{};
      loop.multiply(math, steps, tile);
      return tile;
    }
  }

  // Returns whether this warp now holds the whole sum, and must finish it.
  static KREG_DEVICE bool join(const EpilogueParams& params, const WarpPlace& place, Tile& tile) {
    if constexpr (Config.lean) {
      if (params.split.mode == SplitMode::tail) {
        if (!has_output(params, place) || !hand_over(params.split.handover, place, tile)) return false;
        if (!params.split.bare) return true;
      }
    }
    return join_in_workspace<!Config.lean>(params, place, tile);
  }

  // The epilogue wants neighbouring sums in neighbouring registers. An addition, which unlike a copy cannot be left
  // out, frees ptxas to place them for the loop instead, in banks other than their factors'.
  static KREG_DEVICE void move_to_new_registers(Tile& tile) {
#pragma unroll
    for (auto& strip : tile.accumulators) {
#pragma unroll
      for (Sum& sum : strip) sum += 0;
    }
  }

  // The warps of the first slice of k add the others' sums to their own, in order.
  static KREG_DEVICE void join_slices(int warp, int slice, Tile& tile) {
    constexpr PortableConfig config = Config;
    const auto for_each_letter = [&](int sender, auto visit) {
      const uint32_t letters = dynamic_shared_address() + config.inbox_offset() + lane_index() * sizeof(Sum) +
                               ((sender - 1) * config.finishing_warps() + warp) * sizeof(Tile) * warp_size;
#pragma unroll
      for (int i = 0; i < Tile::strips * Tile::per_strip; ++i) {
        visit(tile.accumulators[i / Tile::per_strip][i % Tile::per_strip],
              shared_at<Sum>(letters + i * sizeof(Sum) * warp_size));
      }
    };
    if (slice > 0) for_each_letter(slice, [](Sum sum, Sum& letter) { letter = sum; });
    __syncthreads();
#pragma unroll 1
    for (int sender = 1; slice == 0 && sender < config.warps.k; ++sender) {
      for_each_letter(sender, [](Sum& sum, Sum letter) { sum = add_wrapping(sum, letter); });
    }
  }

  // Multiplies by -i so many times. Subtracting from zero, unlike negating, makes no -0.
  static KREG_DEVICE void turn_back(int turns, Tile& tile) {
#pragma unroll 1
    for (; turns > 0; --turns) {
#pragma unroll
      for (auto& strip : tile.accumulators) {
#pragma unroll
        for (int i = 0; i < Tile::per_strip; i += 2) {
          const Sum real = strip[i];
          strip[i] = strip[i + 1];
          strip[i + 1] = Sum{0} - real;
        }
      }
    }
  }
};

template <PortableConfig Config, class Loader>
using MmaMainloop = Pipeline<Config, MmaMath<Config>, Loader>;

template <PortableConfig Config, class Loader>
using SimtMainloop = Pipeline<Config, SimtMath<Config>, Loader>;

}  // namespace kreg
