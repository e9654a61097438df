// One lane of one rank: its addresses, its waits and how it fails.
//
// The protocols are written once, over a Team: the threads that run a lane. A Team has these static members:
//   size(), index()                    its threads
//   sync(), all(bool)                  barriers among them; the second returns the conjunction
//   load, store                        of a word or a Packet that other ranks see, unordered
//   load_acquire, store_release, fence, increment
//   now_ns(), pause(polls), polls_between_checks
//   peers_are_running()                a hint that this call can no longer be starved
//   copy(Segment), copy_each(count, most_bytes, segment_of)
#pragma once

#include "common/exchange/work.hpp"

namespace kreg::collectives {

// How long one wait has lasted.
struct Patience {
  uint64_t since_ns;
  uint64_t polls;
};

template <class Team>
class Lane {
 public:
  KREG_LANE Lane(const Member& member, int index) : member_(member), index_(index) {}

  [[nodiscard]] KREG_LANE int index() const { return index_; }
  [[nodiscard]] KREG_LANE int rank() const { return member_.rank; }
  [[nodiscard]] KREG_LANE int ranks() const { return member_.geometry.ranks; }
  [[nodiscard]] KREG_LANE int slot_bytes() const { return member_.geometry.slot_bytes; }
  [[nodiscard]] KREG_LANE RankState::Lane& state() const { return member_.state->lanes[index_]; }

  [[nodiscard]] KREG_LANE Control& control(int owner) const { return *reinterpret_cast<Control*>(part(owner)); }
  [[nodiscard]] KREG_LANE Packet* packets(int owner, int turn, int source) const {
    return reinterpret_cast<Packet*>(part(owner) + sizeof(Control)) +
           (turn * ranks() + source) * member_.geometry.packets;
  }
  [[nodiscard]] KREG_LANE std::byte* slot(int owner, int peer) const {
    return part(owner) + (member_.geometry.slots_offset() + peer * slot_bytes());
  }

  // Claims the lane for a call, and gives the team its clock. False if another call holds it or has failed in it.
  KREG_LANE bool enter(uint64_t& clock) const {
    if (Team::index() == 0) {
      clock = Team::increment(&state().clock);
      if (clock % 2 != 0) {
        Team::store(&state().clock, clock);
        report(Fault::overlap, rank(), 0, 0);
      }
    }
    Team::sync();
    return clock % 2 == 0;
  }
  KREG_LANE void leave(uint64_t clock) const {
    if (Team::index() == 0) Team::store(&state().clock, clock);
  }

  // Call after each poll that found nothing. False once the wait is to be given up.
  KREG_LANE bool endure(Patience& patience, int peer, uint64_t signature) const {
    Team::pause(++patience.polls);
    if (patience.polls % Team::polls_between_checks != 0) return true;
    Alarm& alarm = *member_.alarm;
    if (Team::load(&alarm.raised) != 0) return false;
    Team::store(&alarm.stalled_in[rank()], signature);
    const uint64_t now = Team::now_ns();
    if (patience.polls == Team::polls_between_checks) patience.since_ns = now;
    if (static_cast<int64_t>(now - patience.since_ns) < static_cast<int64_t>(member_.timeout_ns)) return true;
    report(Fault::timeout, peer, signature, Team::load(&alarm.stalled_in[peer]));
    return false;
  }
  // Call when a wait has been rewarded.
  KREG_LANE void relieve(Patience& patience) const {
    if (patience.polls >= Team::polls_between_checks) Team::store(&member_.alarm->stalled_in[rank()], 0);
    patience.polls = 0;
  }

  // Polls until `missing` names no rank.
  template <class Missing>
  KREG_LANE bool wait(uint64_t signature, Missing missing) const {
    Patience patience{};
    for (int peer = missing(); peer != nobody; peer = missing()) {
      if (!endure(patience, peer, signature)) return false;
    }
    relieve(patience);
    return true;
  }

  KREG_LANE bool agree(int peer, uint64_t ours, uint64_t theirs) const {
    if (ours != theirs) report(Fault::mismatch, peer, ours, theirs);
    return ours == theirs;
  }

  static constexpr int nobody = -1;

 private:
  [[nodiscard]] KREG_LANE std::byte* part(int owner) const {
    return member_.windows[owner] + index_ * member_.geometry.lane_bytes();
  }

  // Only the first fault counts: later ones are its consequences.
  KREG_LANE void report(Fault::Kind kind, int peer, uint64_t ours, uint64_t theirs) const {
    Alarm& alarm = *member_.alarm;
    if (Team::load(&alarm.raised) != 0 || Team::increment(&member_.state->reports) != 0) return;
    Fault& fault = alarm.faults[rank()];
    Team::store(&fault.peer, peer);
    Team::store(&fault.ours, ours);
    Team::store(&fault.theirs, theirs);
    Team::store_release(&fault.kind, kind);
    Team::store_release(&alarm.raised, 1);
  }

  const Member& member_;
  int index_;
};

}  // namespace kreg::collectives
