// A forked child has only the thread that forked, so whatever another thread held at that moment stays held for ever.
#pragma once

#include <mutex>

namespace kreg::core {

struct MutexList;

// fork() waits for it, so a child finds it free and what it guards whole. Its holder must wait for no other lock.
class ForkSafeMutex : public std::mutex {
 public:
  ForkSafeMutex();
  ~ForkSafeMutex();

 private:
  MutexList& list_;  // a process may hold two copies of the core, and close with one what it opened with the other
};

// Makes fork() wait while code runs whose locks are not ours: the loader's, the driver's, a local static's. The wait
// is bounded, since that code may itself be waiting for the thread that forks.
class ForkDelay {
 public:
  ForkDelay();
  ForkDelay(const ForkDelay&) = delete;
  ForkDelay& operator=(const ForkDelay&) = delete;
  ~ForkDelay();
};

}  // namespace kreg::core
