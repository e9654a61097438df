// The stages between a wgmma kernel's producers and its consumers. Each thread tracks its own position in them.
#pragma once

#include "common/device/ptx/hopper.cuh"
#include "common/device/stages/wgmma_config.hpp"

namespace kreg {

struct Stage {
  uint32_t a, b;
  Barrier full;
  uint32_t scales;  // A's, then B's
};

template <WgmmaConfig Config>
class Ring {
 public:
  static_assert(Config.producers <= Config.stages);

  // Paired blocks write into each other's stages, so a stage is free only once both have released it.
  KREG_DEVICE explicit Ring(bool paired) : base_(dynamic_shared_address()), paired_(paired) {
    // Lane r releases stages in block r of a pair.
    first_release_ = paired ? in_block(empty(0).address, lane_index() % 2) : empty(0).address;
  }

  // By one thread.
  KREG_DEVICE void init() const {
#pragma unroll
    for (int stage = 0; stage < Config.stages; ++stage) {
      full(stage).init(1);
      empty(stage).init(Config.tile_warps() * ((lanes_read ? warp_size : 1) + (paired_ ? 1 : 0)));
    }
#pragma unroll
    for (int warp = 0; warp < Config.consumer_warps(); ++warp) inbox_filled(warp).init(1);
    publish_barriers();
  }

  // For join_in_cluster().
  KREG_DEVICE Barrier inbox_filled(int warp) const { return barrier(2 * Config.stages + warp); }

  // ---- The producers, each of which fills every so many stages ----

  // By at most a whole ring.
  KREG_DEVICE void skip(int stages) {
    next_ += stages;
    if (next_ >= Config.stages) next_ -= Config.stages, parity_ ^= 1;
  }

  // From this producer's stage to its next. Ping-pong's warpgroups release out of order, so there it keeps to the same
  // stages, even where the producers do not divide them evenly.
  KREG_DEVICE int stride() const {
    if constexpr (Config.ping_pong && Config.stages % Config.producers != 0) {
      if (next_ + Config.producers >= Config.stages) return Config.stages - next_ + next_ % Config.producers;
    }
    return Config.producers;
  }

  // A parity is enough to wait by, since the stage's use before last is over. Either this producer has waited for that
  // itself, or stages are released in order and its last one was free.
  KREG_DEVICE Stage await_free() const {
    const Stage stage = next_stage();
    empty(next_).wait(parity_ ^ 1);
    return stage;
  }

  // The partner's last releases must find this block's barriers still there. This producer stands `beyond` stages past
  // the first that was not filled.
  KREG_DEVICE void outlive_partner(int beyond) {
    if (!paired_) return;
#pragma unroll 1
    while (beyond < Config.stages) {
      empty(next_).wait(parity_ ^ 1);
      beyond += stride();
      skip(stride());
    }
  }

  // ---- The consumers, warp by warp ----

  // What cp.async has written needs a fence before wgmma reads it.
  KREG_DEVICE void expect_copied_tiles(bool copied) { copied_tiles_ = copied; }

  KREG_DEVICE Stage await_next() {
    const Stage stage = next_stage();
    stage.full.wait(parity_);
    if (copied_tiles_) publish_to_async_proxy();
    if (++next_ == Config.stages) next_ = 0, parity_ ^= 1;
    return stage;
  }

  // Over the stages of another warpgroup's tile, while this one holds none.
  KREG_DEVICE void pass_over(int steps) {
    const uint32_t position = next_ + steps;
    parity_ ^= position / Config.stages % 2;
    oldest_ = next_ = position % Config.stages;
  }

  KREG_DEVICE void release_oldest() {
    const Barrier by_lane{first_release_ + oldest_ * Barrier::bytes};
    if constexpr (lanes_read) {
      empty(oldest_).arrive();
      if (paired_ && lane_index() == 1 - blockIdx.x % 2) by_lane.arrive();
    } else if (lane_index() < (paired_ ? 2 : 1)) {
      by_lane.arrive();
    }
    oldest_ = oldest_ == Config.stages - 1 ? 0 : oldest_ + 1;
  }

 private:
  // A lane that reads a stage's scales releases the stage for itself.
  static constexpr bool lanes_read = Config.scales != StepScales::none;

  KREG_DEVICE Barrier barrier(int index) const { return {base_ + Config.barrier_offset() + index * Barrier::bytes}; }
  KREG_DEVICE Barrier full(int stage) const { return barrier(stage); }
  KREG_DEVICE Barrier empty(int stage) const { return barrier(Config.stages + stage); }

  KREG_DEVICE Stage next_stage() const {
    const uint32_t a = base_ + next_ * Config.stage_bytes();
    return {a, a + Config.a().bytes(), full(next_), base_ + Config.scales_offset() + next_ * Config.scale_bytes()};
  }

  uint32_t base_;
  bool paired_;
  bool copied_tiles_ = false;
  uint32_t first_release_;
  int next_ = 0;
  int oldest_ = 0;
  uint32_t parity_ = 0;
};

}  // namespace kreg
