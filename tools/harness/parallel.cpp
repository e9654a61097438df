#include "harness/parallel.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <thread>
#include <vector>

namespace kreg::harness {

void for_slices(size_t count, const std::function<void(size_t, size_t)>& body) {
  constexpr size_t worth_a_thread = size_t{1} << 19;
  static const size_t cores = std::clamp(std::thread::hardware_concurrency(), 1U, 16U);  // more only queue for memory
  const size_t threads = std::clamp<size_t>(count / worth_a_thread, 1, cores);
  const size_t slice = (count / threads + 64) / 64 * 64;

  std::vector<std::jthread> others;
  for (size_t begin = slice; begin < count; begin += slice) {
    others.emplace_back(std::cref(body), begin, std::min(begin + slice, count));
  }
  body(0, std::min(slice, count));
}

bool same_bytes(const std::byte* first, const std::byte* second, size_t count) {
  if (count == 0) return true;
  std::atomic<bool> same = true;
  for_slices(count, [&](size_t begin, size_t end) {
    if (std::memcmp(first + begin, second + begin, end - begin) != 0) same = false;
  });
  return same;
}

}  // namespace kreg::harness
