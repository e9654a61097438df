#include "harness/watchdog.hpp"

#include <cstdio>
#include <cstdlib>

namespace kreg::harness {

Watchdog::Watchdog(double seconds, Alarm alarm) : patience_(seconds), alarm_(std::move(alarm)) {
  if (seconds > 0) thread_ = std::thread(&Watchdog::patrol, this);
}

Watchdog::~Watchdog() {
  {
    const std::lock_guard lock(mutex_);
    dismissed_ = true;
  }
  dismissed_signal_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void Watchdog::patrol() {
  std::unique_lock lock(mutex_);
  while (!dismissed_signal_.wait_for(lock, std::chrono::milliseconds(100), [&] { return dismissed_; })) {
    if (!watching_since_ || Clock::now() - *watching_since_ < patience_) continue;
    alarm_(suspect_);
    std::fflush(nullptr);
    std::_Exit(1);  // destructors would wait for the kernel
  }
}

Watchdog::Watch::Watch(Watchdog& watchdog, const KernelName& kernel) : watchdog_(watchdog) {
  const std::lock_guard lock(watchdog_.mutex_);
  watchdog_.suspect_ = kernel;
  watchdog_.watching_since_ = Clock::now();
}

Watchdog::Watch::~Watch() {
  const std::lock_guard lock(watchdog_.mutex_);
  watchdog_.watching_since_.reset();
}

}  // namespace kreg::harness
