// Recording the problems that a host plans.
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <map>
#include <thread>

#include "sandbox.hpp"

namespace kreg::test {
namespace {

using Counts = std::map<std::string, int64_t>;

struct Recording : Sandbox {
  Recording() { add_plugin("fake"); }

  [[nodiscard]] Counts counts() const {
    Counts counts;
    for (const Workload::Entry& entry : Workload::open({path})) {
      CHECK(counts.emplace(to_words(*entry.problem), entry.count).second);
    }
    return counts;
  }

  std::string path = write("out/seen.toml", "");
  [[nodiscard]] Registry registry() const { return open({.record = path.c_str()}); }
};

void plan_rows(const Registry& registry, int64_t m) {
  static_cast<void>(registry.plan({.m = m, .n = 1, .k = 1}, Device::cpu()));
}

std::string rows(int m) { return "op=gemm type=f16 m=" + std::to_string(m) + " n=1 k=1"; }

TEST_CASE("a record holds each distinct problem with its count, served or not") {
  const Recording recording;
  const Registry registry = recording.registry();
  const std::string conv = "op=conv type=s8 n=1 c=4 k=4 size=5,6 filter=3 bias=f32 col_scale=true kernel=a\"b\\*";
  failure([&] { static_cast<void>(registry.plan(problem(conv), Device::cpu())); }, KREG_UNSUPPORTED);
  failure([&] { plan_rows(registry, -2); });
  plan_rows(registry, 1);
  plan_rows(recording.registry(), 1);
  alignas(16) std::array<float, 12> memory{};
  for (const double alpha : {0.25, 0.75, 1.5}) {
    registry.gemm({.m = 1, .n = 1, .k = 1, .alpha = alpha}, Device::cpu(),
                  {.a = memory.data(), .b = &memory[4], .out = &memory[8]});
  }
  CHECK(recording.counts() ==
        Counts{{to_words(problem(conv)), 1}, {rows(1), 2}, {rows(1) + " alpha=0.5 max_workspace=0", 3}});
}

TEST_CASE("a pin that would not read back is refused, and leaves the record sound") {
  const Recording recording;
  const Registry registry = recording.registry();
  const std::string longest(256, '*');
  for (const std::string& pin : std::vector<std::string>{"a b", "a,b", "a\tb", "a\x01", "a\xff", longest + "*"}) {
    CAPTURE(pin);
    for (const auto& [key, field] : {std::pair{"plugin", &Problem::plugin}, {"kernel", &Problem::kernel}}) {
      Problem pinned{.m = 1, .n = 1, .k = 1};
      pinned.*field = pin.c_str();
      CHECK_HOLDS(failure([&] { static_cast<void>(registry.plan(pinned, Device::cpu())); }),
                  key + std::string(": expected one name"));
    }
  }
  static_cast<void>(registry.plan({.m = 1, .n = 1, .k = 1, .kernel = longest.c_str()}, Device::cpu()));
  CHECK(recording.counts() == Counts{{rows(1) + " kernel=" + longest, 1}});
}

TEST_CASE("threads and processes share a record, and being killed loses nothing") {
  const Recording recording;
  const Registry registry = recording.registry();
  constexpr int processes = 3;
  constexpr int threads = 3;
  constexpr int problems = 40;
  for (int process = 0; process < processes; ++process) {
    if (fork() != 0) continue;
    for (std::jthread& thread : std::array<std::jthread, threads>()) {
      thread = std::jthread([&] {
        for (int m = 1; m <= problems; ++m) plan_rows(registry, m);
      });
    }
    raise(SIGKILL);
  }
  for (int process = 0, status = 0; process < processes; ++process) {
    wait(&status);
    CHECK(WTERMSIG(status) == SIGKILL);
  }
  Counts expected;
  for (int m = 1; m <= problems; ++m) expected[rows(m)] = int64_t{processes} * threads;
  CHECK(recording.counts() == expected);
}

TEST_CASE("a record outlasts a write that was cut short, and its own removal") {
  const Recording recording;
  const Registry registry = recording.registry();
  plan_rows(registry, 1);
  plan_rows(registry, 2222222);
  std::filesystem::resize_file(recording.path, std::filesystem::file_size(recording.path) - 4);
  plan_rows(recording.registry(), 3);
  CHECK(recording.counts() == Counts{{rows(1), 1}, {rows(3), 1}});

  std::filesystem::remove(recording.path);
  plan_rows(registry, 1);
  CHECK(recording.counts() == Counts{{rows(1), 1}});
}

TEST_CASE("KREG_RECORD names the file, which must be new or a record") {
  const Recording recording;
  setenv("KREG_RECORD", recording.path.c_str(), 1);
  const Registry registry = recording.open();
  unsetenv("KREG_RECORD");
  plan_rows(registry, 5);
  CHECK(recording.counts() == Counts{{rows(5), 1}});

  recording.write("out/seen.toml", "precious");
  CHECK_HOLDS(failure([&] { static_cast<void>(recording.registry()); }), "was not made by recording");
  plan_rows(registry, 5);
  CHECK(recording.read("out/seen.toml") == "precious");
  const std::string nowhere = recording.folder() / "absent/seen.toml";
  CHECK_HOLDS(failure([&] { Registry::open({}, {.record = nowhere.c_str()}); }), "seen.toml: No such file");
}

}  // namespace
}  // namespace kreg::test
