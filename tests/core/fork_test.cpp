// A child can use kreg, whatever the other threads of its parent were doing when it was forked.
#include <fcntl.h>
#include <kreg/tuning.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <thread>

#include "sandbox.hpp"

namespace kreg::test {
namespace {

// A sanitizer's own allocator can be locked in the child of a busy process.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool is_sanitized = true;
#else
constexpr bool is_sanitized = false;
#endif

constexpr Problem gemm{.m = 1, .n = 1, .k = 1};

pid_t start_child(const std::function<void()>& work) {
  const pid_t child = fork();
  if (child != 0) return child;
  std::signal(SIGALRM, SIG_DFL);
  alarm(20);
  try {
    work();
  } catch (...) {
    _exit(1);
  }
  _exit(0);
}

bool succeeds(pid_t child) {
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

struct Forking : Sandbox {
  Forking() { add_plugin("fake"); }

  void run(const Registry& registry) const {
    alignas(16) std::array<float, 12> memory{};
    registry.gemm(gemm, Device::cpu(), {.a = memory.data(), .b = &memory[4], .out = &memory[8]});
  }

  // Each child does once what another thread of its parent does without a pause.
  static void fork_during(const std::function<void()>& work) {
    const std::jthread busy([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) work();
    });
    for (int child = 0; child < 50; ++child) REQUIRE(succeeds(start_child(work)));
  }

  std::string record = write("out/seen.toml", "");
};

TEST_CASE_FIXTURE(Forking, "a child runs while its parent uses the cache, records, loads and tunes" *
                               doctest::skip(is_sanitized)) {
  const Registry plain = open();
  fork_during([&] { run(plain); });

  const Registry recording = open({.record = record.c_str()});
  fork_during([&] { run(recording); });
  CHECK(Workload::open({record}).size() == 1);

  fork_during([&] { run(Registry::open({folder(), folder() / "hiding"})); });

  const std::string tuning = folder() / "out/tuned.toml";
  fork_during([&] { check(kreg_tuning_store(tuning.c_str(), nullptr)); });
}

TEST_CASE_FIXTURE(Forking, "a thread that waits for a record's lock holds up neither fork nor the child") {
  const Registry registry = open({.record = record.c_str()});
  run(registry);
  const auto descriptors_of_record = [&] {
    int count = 0;
    std::error_code closed;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
      if (std::filesystem::read_symlink(entry, closed) == record) ++count;
    }
    return count;
  };
  const int lock = ::open(record.c_str(), O_RDONLY);
  REQUIRE(flock(lock, LOCK_EX) == 0);
  std::jthread waiting([&] { run(registry); });
  while (descriptors_of_record() < 2) std::this_thread::yield();

  // A copy of the thread's descriptor would keep its lock alive, were the parent killed while it held that.
  const pid_t child = start_child([&] {
    if (descriptors_of_record() != 1) _exit(1);
    run(registry);
  });
  flock(lock, LOCK_UN);
  close(lock);
  CHECK(succeeds(child));
  waiting.join();
  CHECK(Workload::open({record})[0].count == 3);
}

}  // namespace
}  // namespace kreg::test
