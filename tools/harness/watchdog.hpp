// Knows which kernel is running, so that a hang or a fault can be laid at its door.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>

#include "harness/contender.hpp"

namespace kreg::harness {

class Watchdog {
 public:
  using Alarm = std::function<void(const KernelName&)>;

  // When one watch outlasts `seconds`, another thread calls `alarm` and ends the process with status 1, which is the
  // only way to stop a kernel. With 0 seconds that never happens.
  Watchdog(double seconds, Alarm alarm);
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog();

  class Watch {
   public:
    Watch(Watchdog& watchdog, const KernelName& kernel);
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch();

   private:
    Watchdog& watchdog_;
  };

  // The kernel of the latest watch.
  [[nodiscard]] const KernelName& suspect() const { return suspect_; }

 private:
  using Clock = std::chrono::steady_clock;

  void patrol();

  std::chrono::duration<double> patience_;
  Alarm alarm_;
  std::mutex mutex_;
  std::condition_variable dismissed_signal_;
  bool dismissed_ = false;
  std::optional<Clock::time_point> watching_since_;
  KernelName suspect_;
  std::thread thread_;
};

}  // namespace kreg::harness
