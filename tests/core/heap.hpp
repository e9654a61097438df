// Replaces operator new for the whole program, the core included, to count blocks and to fail on demand.
#pragma once

#include <cstdint>

namespace kreg::test {

int64_t live_heap_blocks();

// While it lives, this thread gets `granted` more blocks, and then std::bad_alloc once.
class Shortage {
 public:
  explicit Shortage(int64_t granted);
  Shortage(const Shortage&) = delete;
  Shortage& operator=(const Shortage&) = delete;
  ~Shortage();

  [[nodiscard]] static bool has_struck();
};

}  // namespace kreg::test
