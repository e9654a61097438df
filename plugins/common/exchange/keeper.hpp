// What a team does with a lane that has run out of patience.
//
// A block that spins holds an SM, which the peer that it waits for may need: for the product before its call, or for
// another communicator's call. So such a lane is parked, and its block exits. The first block to park stays as the
// keeper, and attempts all the parked lanes in turn until they have finished. A call that waits long thus holds one SM,
// and no lane depends on another's being resident.
//
// Between attempts the keeper also looks for a reason to give up: the alarm, a peer that has gone, or the timeout.
#pragma once

#include "common/exchange/lane.hpp"

namespace kreg::collectives {

// Shared by a team, whose first thread writes all but the attempt.
struct KeeperScratch {
  Attempt attempt;
  uint64_t since;  // the tick at which this wait began, plus one; 0 if none has
  uint64_t gone;   // the ranks that had gone before the attempt began, whose last signals it has therefore seen
  bool keeps_parked;
  bool gives_up;
  int next;
};

template <class Team>
class Keeper {
 public:
  KREG_LANE Keeper(const Member& member, KeeperScratch& scratch) : member_(member), scratch_(scratch) {}

  // `protocol_for(lane)` makes a protocol, which has
  //   attempt()    returns the same Outcome on every thread
  //   may_park()   false once it has called peers_are_running, since the keeper must hold the next kernel back
  //   retract()    withdraws what would let a late peer reach the caller's buffers
  template <class ProtocolFor>
  KREG_LANE void run(int index, int patience, ProtocolFor protocol_for) const {
    KREG_NO_UNROLL
    for (bool resumed = false; index != nobody; resumed = true) {
      auto protocol = protocol_for(
          Lane<Team>(member_, index, resumed, resumed ? Team::polls_between_checks : patience, scratch_.attempt));
      const Outcome outcome = protocol.attempt();
      if (outcome == Outcome::finished && !resumed) return;
      Team::sync();
      if (Team::index() == 0) {
        if (!resumed) scratch_.gone = 0;
        if (!resumed || outcome != Outcome::stalled) scratch_.since = 0;
        scratch_.gives_up = outcome != Outcome::finished && must_give_up();
        const bool over = outcome == Outcome::finished || scratch_.gives_up;
        scratch_.next = resumed ? next_lane(index, over) : over ? nobody : park(index, protocol.may_park());
        if (outcome == Outcome::finished) Team::store(&member_.alarm->stalled_in[member_.rank], 0);
      }
      Team::sync();
      if (scratch_.gives_up) {
        protocol.retract();
        if (Team::index() == 0) Team::store(&member_.alarm->gave_up[member_.rank], 1);
        while (Team::index() == 0 && Team::load(&member_.alarm->holds[member_.rank]) != 0) {
        }
      }
      index = scratch_.next;
    }
  }

 private:
  static constexpr int nobody = Lane<Team>::nobody;

  // This and next_lane return the lane to attempt next.
  [[nodiscard]] KREG_LANE int park(int index, bool may_park) const {
    scratch_.keeps_parked = may_park;
    if (!may_park) return index;
    Team::fence();  // PARK_RELEASE
    return Team::fetch_add(&member_.state->parked, uint64_t{1} << index) == 0 ? index : nobody;
  }

  // The keeper leaves in the step that empties the set, so the next lane to park finds it empty and takes over.
  [[nodiscard]] KREG_LANE int next_lane(int index, bool over) const {
    if (!scratch_.keeps_parked) return over ? nobody : index;
    const uint64_t ended = over ? uint64_t{1} << index : 0;
    const uint64_t parked = Team::fetch_add(&member_.state->parked, 0 - ended) - ended;
    if (parked == 0) return nobody;
    Team::fence();  // PARK_ACQUIRE
    do {
      index = (index + 1) % max_lanes;
    } while ((parked >> index & 1) == 0);
    return index;
  }

  [[nodiscard]] KREG_LANE bool must_give_up() const {
    Alarm& alarm = *member_.alarm;
    const uint64_t now = Team::load(&alarm.ticks[member_.rank]) + 1;
    if (scratch_.since == 0) scratch_.since = now;
    const int peer = most_to_blame();
    if (peer != nobody) {
      const uint64_t signature = scratch_.attempt.awaited[peer];
      Team::store(&alarm.stalled_in[member_.rank], signature);
      if (has_gone(peer) || now - scratch_.since > member_.timeout_ticks) {
        report<Team>(member_, {has_gone(peer) ? Fault::absence : Fault::timeout, static_cast<uint64_t>(peer), signature,
                               Team::load(&alarm.stalled_in[peer])});
      }
    }
    scratch_.gone = Team::load_acquire(&alarm.gone);
    return Team::load(&alarm.raised) != 0;
  }

  [[nodiscard]] KREG_LANE bool has_gone(int peer) const { return (scratch_.gone >> peer & 1) != 0; }

  // Of the awaited peers, one that has gone, or else the first.
  [[nodiscard]] KREG_LANE int most_to_blame() const {
    int blamed = nobody;
    KREG_NO_UNROLL
    for (int peer = 0; peer < member_.geometry.ranks; ++peer) {
      if (scratch_.attempt.awaited[peer] != 0 && (blamed == nobody || has_gone(peer))) blamed = peer;
    }
    return blamed;
  }

  const Member& member_;
  KeeperScratch& scratch_;
};

}  // namespace kreg::collectives
