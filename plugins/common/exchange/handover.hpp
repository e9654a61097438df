// Passes a descriptor from rank 0 to the other ranks, over a socket in the abstract namespace, which leaves no file.
// Each side deals only with a process of its own user.
#pragma once

#include <kreg/communicator.h>

#include "common/exchange/system.hpp"

namespace kreg::collectives {

void make_handover_id(kreg_communicator_id& id);

// Returns when `takers` have been served, or at the deadline.
void hand_out(const kreg_communicator_id& id, const Descriptor& gift, int takers, Clock::time_point deadline);

// Empty if nobody has handed it out by the deadline.
Descriptor take_handout(const kreg_communicator_id& id, Clock::time_point deadline);

}  // namespace kreg::collectives
