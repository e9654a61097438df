// The host's time since construction.
#pragma once

#include <chrono>

namespace kreg::harness {

class Stopwatch {
 public:
  [[nodiscard]] double us() const { return std::chrono::duration<double, std::micro>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

}  // namespace kreg::harness
