// The constants of configs/costs, as kreg_compute_interface shows them to the core. gen/costs.py defines these.
#pragma once

namespace kreg {

// NOLINTBEGIN(modernize-avoid-c-arrays): their sizes would recompile every plugin for each new constant
extern const char cost_names[];
extern const double built_in_costs[];
// NOLINTEND(modernize-avoid-c-arrays)

void use_costs(const double* values);

}  // namespace kreg
