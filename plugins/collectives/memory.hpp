// Memory as the current context addresses it. Each Mapping is released in that context.
#pragma once

#include <functional>
#include <optional>

#include "common/exchange/context.hpp"
#include "common/exchange/system.hpp"

namespace kreg::collectives {

// Zeroed by the time this returns.
Mapping allocate_zeros(size_t bytes);

// Lets the GPU reach host memory, which the result keeps mapped.
Mapping pin(const Mapping& host, size_t bytes);

// Ranks of one process keep each other's windows alive, since a kernel may still signal a peer that has left.
void lend(const Mapping& window);
// Null once every holder has left.
Mapping borrow(const std::byte* window);

// CUDA forbids freeing memory that another process has open, and a rank that leaves waits for nobody. So its window
// stays until this or a later call finds it unused.
void retire(Mapping window, std::function<bool()> is_unused);

// A device address, as another process can open it.
struct Export {
  CUipcMemHandle allocation;
  size_t offset;
};

// Nothing for memory that CUDA IPC cannot share, such as a pool's or managed memory.
std::optional<Export> export_memory(const std::byte* address);
// Null if this GPU cannot reach it.
Mapping import_memory(const Export& exported);

// Whether this context can reach what cuMemAlloc gives the other, which is of this process.
bool enable_access(CUcontext other);

}  // namespace kreg::collectives
