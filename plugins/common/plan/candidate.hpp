#pragma once

#include "common/plan/workspace.hpp"
#include "common/sdk/launch.hpp"

namespace kreg {

inline kreg_candidate make_candidate(const Kernel& kernel, const kreg_device& device, int64_t variant,
                                     const LaunchShape& shape, const WorkspaceLayout& workspace, double estimated_us) {
  return {.kernel = kernel.info.name,
          .variant = variant,
          .workspace_bytes = workspace.bytes(),
          .estimated_us = estimated_us,
          .built = kernel.built_for(device),
          .threads = shape.threads,
          .blocks = shape.blocks,
          .shared_bytes = shape.shared_bytes};
}

}  // namespace kreg
