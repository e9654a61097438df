// Turns a rank's calls into work for its lanes.
#pragma once

#include <kreg/communicator.h>

#include <functional>
#include <span>
#include <vector>

#include "common/exchange/work.hpp"

namespace kreg::collectives {

// The address by which a peer reaches a range of this rank's memory; 0 if it cannot.
using Exposure = std::function<uint64_t(int peer, const void* buffer, int64_t bytes)>;

inline bool lies_within(const void* buffer, int64_t bytes, const void* range, size_t range_bytes) {
  const uintptr_t offset = reinterpret_cast<uintptr_t>(buffer) - reinterpret_cast<uintptr_t>(range);
  return offset <= range_bytes && static_cast<size_t>(bytes) <= range_bytes - offset;
}

template <class Work>
struct Scheduled {
  Work work;
  int lanes;
};

// Throws if the call is beyond what a Signature holds.
void check_limits(const kreg_call& call);

// The lanes and the protocol follow from the signature and the geometry alone, so all ranks choose alike.
Scheduled<Collective> schedule_collective(const Member& member, const kreg_call& call, const Exposure& exposure);

// The sendrecv calls among `calls`: one Exchange unless there are too many for one.
std::vector<Scheduled<Exchange>> schedule_exchanges(const Member& member, std::span<const kreg_call* const> calls,
                                                    const Exposure& exposure);

// The least that all ranks together read and write.
double least_traffic(const kreg_problem& problem);

}  // namespace kreg::collectives
