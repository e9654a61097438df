// Validation of one rank's call.
#pragma once

#include <kreg/communicator.h>

#include "src/registry/plugin.hpp"

namespace kreg::core {

// Throws unless the call is valid and the provider knows all that it uses. Resets the fields that it does not use,
// and returns its problem.
kreg_problem settle_call(kreg_call& call, int rank, int size, const Provider& provider);

}  // namespace kreg::core
