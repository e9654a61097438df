#include "reference/host/parallel.hpp"

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

namespace kreg::reference {

void parallel_for(int64_t count, int threads, const std::function<void(int64_t)>& task) {
  std::atomic<int64_t> next = 0;
  const auto work = [&] {
    for (int64_t index = next++; index < count; index = next++) task(index);
  };
  // Futures carry a helper's exception here, and wait for it if this thread throws. One whose thread cannot start
  // is deferred, and finds nothing left to do.
  std::vector<std::future<void>> helpers;
  for (int64_t started = 1; started < std::min<int64_t>(threads, count); ++started) {
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, work));
  }
  work();
  for (auto& helper : helpers) helper.get();
}

}  // namespace kreg::reference
