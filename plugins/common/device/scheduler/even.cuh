// The scheduler of a product whose tiles the host knows. Each producer and each consumer warp has its own scheduler:
//
//   struct Scheduler {
//     using Params = ...;                     // a Schedule, perhaps with more
//     static constexpr bool by_warps;         // all lanes must make each call
//     static constexpr bool has_empty_turns;  // of no steps, whose sums are zeros
//     explicit Scheduler(const Params&);
//     bool reach(uint32_t turn);              // whether that turn exists; never an earlier one than before
//     auto work(uint32_t turn) const;         // a Work, perhaps with more, for the turn that was last reached
//     static bool has_row(work, int row);     // false only if the output lacks that row of the tile, and all after it
//     static auto place(work, WarpPlace);     // a WarpPlace, perhaps with more, from that among evenly spaced tiles
//   };
#pragma once

#include "common/device/scheduler/schedule.hpp"

namespace kreg {

template <bool MayShareTail>
class EvenScheduler {
 public:
  using Params = Schedule;
  static constexpr bool by_warps = false;
  static constexpr bool has_empty_turns = false;

  KREG_DEVICE explicit EvenScheduler(const Schedule& schedule) : schedule_(schedule) {}

  KREG_DEVICE bool reach(uint32_t turn) const {
    return turn < static_cast<uint32_t>(MayShareTail ? schedule_.end_with_tail(blockIdx.x) : schedule_.turns());
  }
  KREG_DEVICE Work work(uint32_t turn) const {
    return MayShareTail ? schedule_.work_with_tail(turn) : schedule_.work(turn);
  }

  static KREG_DEVICE bool has_row(const Work& /*work*/, int /*row*/) { return true; }
  static KREG_DEVICE auto place(const Work& /*work*/, const auto& even) { return even; }

 private:
  const Schedule& schedule_;
};

}  // namespace kreg
