#pragma once

#include <cstdint>
#include <functional>

namespace kreg::reference {

// Calls `task` with each index below `count`, on at most `threads` threads, the caller's among them.
void parallel_for(int64_t count, int threads, const std::function<void(int64_t)>& task);

}  // namespace kreg::reference
