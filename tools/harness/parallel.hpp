// Work on large host buffers, spread over the cores.
#pragma once

#include <cstddef>
#include <functional>

namespace kreg::harness {

// Calls `body(begin, end)` on slices of [0, count), which start at multiples of 64 and so share no byte of packed
// elements. A small count stays on this thread.
void for_slices(size_t count, const std::function<void(size_t, size_t)>& body);

bool same_bytes(const std::byte* first, const std::byte* second, size_t count);

}  // namespace kreg::harness
