// Describes lowered inputs, but for their addresses, to kernels that count in units.
#pragma once

#include "conv/lowering/lowering.hpp"
#include "conv/params/portable.hpp"

namespace kreg {

UnitImages unit_images(const Images& images, const Part& part);
UnitFilters unit_filters(const Matrices& filters);

// Whether every offset of a window or a tap, padding included, fits a signed count of units.
bool offsets_fit(const Lowering& lowering, const Part& part);

}  // namespace kreg
