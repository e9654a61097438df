#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace kreg::cpu {

// Throws std::bad_alloc unless this thread gets that much scratch, with which it can do every task itself.
void reserve_scratch(size_t bytes);

// Calls work(task, scratch) for every task, on at most `threads` of OpenMP's, and returns when all are done. A thread
// keeps its scratch from call to call, so that only its first allocates.
void run_tasks(int64_t tasks, int threads, size_t scratch_bytes, const std::function<void(int64_t, std::byte*)>& work);

}  // namespace kreg::cpu
