// The memory through which ranks talk, for host and device.
//
// A rank works in lanes: blocks on a GPU, one thread on the CPU. A lane talks only to the lanes of the same index.
// Every rank has a window that all ranks can reach, with one part for each lane: Control, packets, then slots.
// Signals and data are written into the window of the rank that reads them, since reads across PCIe are slow.
#pragma once

#include <kreg/problem.h>

#include <cstddef>

#include "common/arithmetic.hpp"

#ifdef __CUDA_ARCH__
#define KREG_UNROLL _Pragma("unroll")
#define KREG_NO_UNROLL _Pragma("unroll 1")
#else
#define KREG_UNROLL
#define KREG_NO_UNROLL
#endif

// Code that a lane runs, on whichever side includes it.
#ifdef __CUDACC__
#define KREG_LANE KREG_DEVICE
#else
#define KREG_LANE inline
#endif

namespace kreg::collectives {

inline constexpr int max_ranks = 16;
inline constexpr int max_lanes = 32;
inline constexpr int max_channels = 2 * max_ranks;

// All that the ranks of a call must agree on, in one word that is never zero.
struct Signature {
  static constexpr int64_t max_elements = (int64_t{1} << 47) - 1;

  uint64_t bits;

  static constexpr Signature of(kreg_op op, kreg_type type, kreg_reduction reduction, int root, int64_t elements) {
    return {static_cast<uint64_t>(elements) << 16 |
            static_cast<uint64_t>(op | type << 4 | reduction << 9 | root << 12)};
  }
  [[nodiscard]] constexpr kreg_op op() const { return static_cast<kreg_op>(bits & 15); }
  [[nodiscard]] constexpr kreg_type type() const { return static_cast<kreg_type>(bits >> 4 & 31); }
  [[nodiscard]] constexpr kreg_reduction reduction() const { return static_cast<kreg_reduction>(bits >> 9 & 7); }
  [[nodiscard]] constexpr int root() const { return static_cast<int>(bits >> 12 & 15); }
  [[nodiscard]] constexpr int64_t elements() const { return static_cast<int64_t>(bits >> 16); }
};

// Eight bytes of data that show their own arrival, so they need no fence. Only eight bytes are sure to arrive at once,
// hence each half carries the tag of the call.
struct alignas(16) Packet {
  static constexpr int payload = 8;

  uint64_t low, high;

  KREG_HOST_DEVICE static Packet of(uint64_t word, uint32_t tag) {
    return {uint64_t{tag} << 32 | (word & UINT32_MAX), uint64_t{tag} << 32 | word >> 32};
  }
  [[nodiscard]] KREG_HOST_DEVICE bool has(uint32_t tag) const { return low >> 32 == tag && high >> 32 == tag; }
  [[nodiscard]] KREG_HOST_DEVICE uint64_t word() const { return high << 32 | (low & UINT32_MAX); }
};

// What a rank tells each peer at the start of a collective.
struct Greeting {
  // Set in `signature` if the two addresses are ones that the peer can use.
  static constexpr uint64_t exposed = uint64_t{1} << 63;

  Packet signature, scalar, send, recv;
};

// Asks a sender for a piece.
struct alignas(32) Request {
  uint64_t number;  // written last
  uint64_t signature;
  uint64_t address;  // of the receiver's buffer; 0 if the piece is to go into its slots
};

// Each array has an entry for each peer. Consecutive collectives take turns at greetings and packets: a peer is at most
// one call ahead, since it needs this rank's greeting to finish a call.
struct alignas(4096) Control {
  Greeting greetings[2][max_ranks];
  uint64_t barriers[max_ranks];
  uint64_t deliveries[max_ranks];
  Request requests[max_ranks];
};

// The same on every rank.
struct WindowShape {
  int ranks;
  int lanes;
  int packets;     // for each lane, turn and peer
  int slot_bytes;  // each lane and peer has two: for contributions, and for results

  [[nodiscard]] KREG_HOST_DEVICE int slots_offset(int writer) const {
    return static_cast<int>(sizeof(Control) + sizeof(Packet) * 2 * ranks * packets) + 2 * writer * slot_bytes;
  }
  [[nodiscard]] KREG_HOST_DEVICE int lane_bytes() const { return slots_offset(ranks); }
  [[nodiscard]] size_t window_bytes() const { return static_cast<size_t>(lanes) * lane_bytes(); }
};

// How far a channel of an exchange has come.
struct Position {
  int transfer;
  int64_t done;  // bytes of the lane's share
};

// A rank's own counts. They live where its lanes run, so that a replayed graph carries on from them.
struct RankState {
  struct Lane {
    uint64_t clock;  // twice the collectives done; odd during a call, and for good after a failed one
    uint64_t barriers;
    uint64_t sent[max_ranks];
    uint64_t received[max_ranks];
    // Where an attempt left off.
    int64_t step;
    Position positions[max_channels];
  };

  Lane lanes[max_lanes];
  uint64_t parked;  // a set of lanes
  uint64_t reports;
};

struct Fault {
  enum Kind : uint64_t { none, timeout, mismatch, overlap, absence };

  uint64_t kind;  // written last
  uint64_t peer;
  uint64_t ours;  // signatures
  uint64_t theirs;
};

// In host memory that every rank shares. A GPU has no atomics there, so a lane writes only its rank's entries.
struct Alarm {
  uint64_t raised;
  uint64_t gone;  // the set of ranks that will signal no more
  uint64_t died;  // those of them that did not leave
  uint64_t ticks[max_ranks];
  Fault faults[max_ranks];
  uint64_t stalled_in[max_ranks];  // the signature of a call that has waited long, or 0
  uint64_t holds[max_ranks];       // a lane that gives up stays for as long as this is set
  uint64_t gave_up[max_ranks];
};

// What every lane of a rank knows.
struct Member {
  std::byte* windows[max_ranks];
  RankState* state;
  Alarm* alarm;
  uint64_t timeout_ticks;
  WindowShape geometry;
  int rank;
  bool reads_peers;  // as cheaply as it writes to them; the same on every rank
};

}  // namespace kreg::collectives
