// One launch of a Hopper kernel: the tensor maps that a lowering needs, and the limits that they set.
#pragma once

#include "common/device/stages/wgmma_config.hpp"
#include "conv/plan/plan.hpp"

namespace kreg {

// Null if TMA can gather the part's windows, else why not.
const char* im2col_objection(const Part& part);

// A gather's depth is padded to a multiple of this. Only steps that come last in a tile can be short, which they do not
// where a tap's k-blocks follow each other.
inline int depth_grain(const WgmmaConfig& config, const Lowering& lowering) {
  return lowering.plain_rows && lowering.matrices.taps > 1 ? config.tile.k : config.atom_depth();
}

struct WgmmaLaunch {
  const WgmmaConfig& config;
  Variant variant;
  Schedule schedule;
  Launch launch;
};

PartProduct gather_product(const WgmmaLaunch& launch, const Lowering& lowering, const Part& part);
PartProduct wgrad_product(const WgmmaLaunch& launch, const Lowering& lowering, const Part& part);

}  // namespace kreg
