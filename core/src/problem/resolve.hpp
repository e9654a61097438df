// Validation, and the derivation of every key that was left out.
#pragma once

#include "src/ops/resolved.hpp"
#include "src/problem/keys.hpp"

namespace kreg::core {

// Throws a KeyFailure if `op` is no operation.
const Operation& operation_of(kreg_op op);

// Throws a KeyFailure for an invalid problem. A resolved problem resolves to itself.
Resolved resolve(const kreg_problem& problem);

}  // namespace kreg::core
