// The loop over a tile's steps, for SIMT and mma.sync. All of a block's threads both copy and multiply: while a warp
// multiplies one substep's fragments it loads the next one's, and starts copies for a later step.
//
// An operation supplies the loader, of which every thread has its own:
//
//   struct Loader {
//     using Params = ...;
//     Loader(const Params&, const Work&);  // stands at the work's first step; reads no global memory
//     Reader a, b;                         // each of its own type
//     int conjugates() const;              // complex SIMT only, see below
//     static void set_steps(const Params&, Work&);  // optional: for products whose batches differ in depth
//     using Padding = ...;                 // optional: see common/device/epilogue/repair.cuh
//   };
//
//   struct Reader {                        // for Config.a() or Config.b(): see StagedOperand
//     Spot first_unit() const;             // what the operand's first_unit() gives for this thread
//     Source source(int pass);             // of the unit at first_unit() + pass_offset(pass), in this step
//     void advance();                      // to the next step
//     uint32_t widen(uint32_t bits) const; // only if the operand widens(); usually widened<Type>(bits)
//   };
//
// Passes come in order, as constants. A unit exists whole or not at all, and is aligned to its size. Units past the
// end of the depth must not exist, in either operand: a few steps past the work's last are fetched too, and ignored.
// Rows past the edge may hold anything.
//
// A loader conjugates an operand for free by swapping its parts, which gives i times the conjugate. conjugates() counts
// the operands that it treats so, and the sums are turned back at the end.
//
// `Math` is the multiplier, of which every thread has its own too:
//
//   struct Math {
//     struct Fragments;                    // what one substep multiplies
//     explicit Math(const WarpShare&);
//     void load(uint32_t a_tile, uint32_t b_tile, int substep, Fragments&);  // from a stage
//     void multiply(const Fragments&, Tile&);                                // adds, in accumulator order
//     void end_step(Tile&);                // optional: follows each step's last substep
//     struct Sums;                         // optional: stands in for the Tile, until Math::widened() makes that
//   };
#pragma once

#include "common/device/stages/copies.cuh"
#include "common/device/stages/portable_config.hpp"

namespace kreg {

template <PortableConfig Config>
KREG_DEVICE WarpShare warp_share() {
  constexpr PortableConfig config = Config;
  const int warp = warp_index() % config.finishing_warps();
  const int slice = config.warps.k == 1 ? 0 : warp_index() / config.finishing_warps();
  return {warp % config.warps.m * config.warp_rows(), warp / config.warps.m * config.warp_columns(),
          slice * (config.a().depth / config.warps.k)};
}

template <PortableConfig Config, class Math, class Loader>
class PortableLoop {
 public:
  // Reads no global memory, so it may come before the wait for the prior grid.
  KREG_DEVICE PortableLoop(const typename Loader::Params& params, const auto& work)
      : loader_(params, work), a_(loader_.a.first_unit()), b_(loader_.b.first_unit()) {}

  // Starts the copies of the first steps.
  KREG_DEVICE void fill() {
#pragma unroll 1
    for (int ahead = 0; ahead < steps_ahead; ++ahead) {
#pragma unroll
      for (int share = 0; share < shares; ++share) start(share);
    }
  }

  // After fill(), adds the products of so many steps to `sums`. The block has then done with its shared memory.
  template <class Sums>
  KREG_DEVICE void multiply(Math math, int steps, Sums& sums) {
    uint32_t stage = 0;
    typename Math::Fragments fragments[2];
    const auto prepare = [&](int substep) {
      const uint32_t a_tile = dynamic_shared_address() + stage;
      math.load(a_tile, a_tile + b_offset, substep, fragments[substep % 2]);
      if (const int share = (substep + substeps - first_copy) % substeps; steps_ahead > 0 && share < shares)
        start(share);
    };
    land(stage);
    prepare(0);
#pragma unroll 1
    for (; steps > 0; --steps) {
#pragma unroll
      for (int substep = 0; substep < substeps; ++substep) {
        if (substep == substeps - 1) {
          stage = stage_after(stage);
          land(stage);
        }
        prepare((substep + 1) % substeps);
        math.multiply(fragments[substep % 2], sums);
      }
      if constexpr (requires { math.end_step(sums); }) math.end_step(sums);
    }
    if constexpr (async) {
      commit_copies();  // a lean kernel has started a share of one more step, and only groups can be waited for
      wait_for_copies<0>();
    }
    __syncthreads();
  }

  KREG_DEVICE int conjugates() const { return loader_.conjugates(); }

 private:
  static constexpr bool async = Config.copies_async(compiled_arch);
  static constexpr int stages = Config.stages_on(compiled_arch);
  static constexpr int substeps = Config.substeps();
  static constexpr uint32_t stage_bytes = Config.stage_bytes();
  static constexpr uint32_t b_offset = Config.a().bytes();
  // Copies that cp.async cannot make wait in registers, unless they are too many.
  static constexpr int steps_ahead = async ? stages - 1 : Config.a().passes() + Config.b().passes() <= 32 ? 1 : 0;
  // The substep with whose loads a step's copies start. Their stage is free as soon as the next one has landed, but
  // only lean kernels have the registers to start then.
  static constexpr int first_copy = Config.lean ? 0 : 1;
  // The copies are spread over the substeps, unless they must land by the end of the step. SIMT starts them together,
  // because ptxas pads each group with instructions, and there every instruction displaces a multiplication.
  static constexpr int shares = stages > 2 && !Config.gathered() ? substeps - first_copy : 1;
  static_assert(substeps > 0 && substeps % 2 == 0, "the two sets of fragments take turns");

  static KREG_DEVICE uint32_t stage_after(uint32_t stage) {
    return stage == (stages - 1) * stage_bytes ? 0 : stage + stage_bytes;
  }

  // One share of the copies that fill the next stage.
  KREG_DEVICE void start(int share) {
    const uint32_t stage = dynamic_shared_address() + filling_;
    a_.start(loader_.a, stage, share, shares);
    b_.start(loader_.b, stage + b_offset, share, shares);
    if (share < shares - 1) return;
    loader_.a.advance();
    loader_.b.advance();
    if constexpr (async) {
      commit_copies();
      filling_ = stage_after(filling_);
    }
  }

  // Makes the oldest step that was started visible to the block. Every warp has done with the step before it.
  KREG_DEVICE void land(uint32_t stage) {
    const uint32_t a_tile = dynamic_shared_address() + stage;
    if constexpr (async) {
      wait_for_copies<stages - 2>();
    } else if constexpr (steps_ahead == 0) {
      __syncthreads();
      a_.copy_step(loader_.a, a_tile);
      b_.copy_step(loader_.b, a_tile + b_offset);
    } else {
      if constexpr (stages == 1) __syncthreads();
      a_.deposit(loader_.a, a_tile);
      b_.deposit(loader_.b, a_tile + b_offset);
    }
    __syncthreads();
  }

  Loader loader_;
  Copies<Config.a(), async> a_;
  Copies<Config.b(), async> b_;
  uint32_t filling_ = 0;  // the stage of the next cp.async
};

}  // namespace kreg
