#pragma once

#include <cstddef>

#include "common/arithmetic.hpp"

namespace kreg {

// Deals out slices of the caller's workspace.
class WorkspaceLayout {
 public:
  // Returns the slice's offset. Slices keep a cache line's alignment, if the workspace has it.
  size_t take(int64_t bytes) {
    const size_t offset = bytes_;
    bytes_ += round_up(static_cast<size_t>(bytes), 128U);
    return offset;
  }

  [[nodiscard]] size_t bytes() const { return bytes_; }

 private:
  size_t bytes_ = 0;
};

}  // namespace kreg
