#include "src/support/fork.hpp"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

namespace kreg::core {

struct MutexList {
  std::mutex guard;
  std::vector<ForkSafeMutex*> mutexes;
};

namespace {

constexpr std::chrono::seconds longest_delay{2};
constexpr std::chrono::microseconds poll_interval{100};

// Never destroyed: a host's static destructors may still close a registry.
MutexList& all = *new MutexList;

std::atomic<int> delays = 0;
std::atomic<bool> is_forking = false;

void before_fork() {
  all.guard.lock();
  is_forking = true;
  const auto deadline = std::chrono::steady_clock::now() + longest_delay;
  while (delays > 0 && std::chrono::steady_clock::now() < deadline) std::this_thread::sleep_for(poll_interval);
  for (ForkSafeMutex* mutex : all.mutexes) mutex->lock();
}

void after_fork() {
  for (ForkSafeMutex* mutex : all.mutexes) mutex->unlock();
  is_forking = false;
  all.guard.unlock();
}

[[maybe_unused]] const int watches_forks = pthread_atfork(before_fork, after_fork, [] {
  delays = 0;
  after_fork();
});

}  // namespace

ForkSafeMutex::ForkSafeMutex() : list_(all) {
  const std::lock_guard lock(list_.guard);
  list_.mutexes.push_back(this);
}

ForkSafeMutex::~ForkSafeMutex() {
  const std::lock_guard lock(list_.guard);
  std::erase(list_.mutexes, this);
}

// A fork that has begun goes first, or busy threads could keep it waiting.
ForkDelay::ForkDelay() {
  for (++delays; is_forking; ++delays) {
    --delays;
    while (is_forking) std::this_thread::sleep_for(poll_interval);
  }
}

ForkDelay::~ForkDelay() { --delays; }

}  // namespace kreg::core
