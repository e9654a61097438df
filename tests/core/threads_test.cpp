// Many threads on one registry, from before its plugins are loaded. Most telling under scripts/sanitize.
#include <latch>
#include <thread>

#include "sandbox.hpp"

namespace kreg::test {
namespace {

constexpr int thread_count = 16;

void on_every_thread(const std::function<void(int thread)>& work) {
  std::latch start(thread_count);
  std::vector<std::jthread> threads;
  threads.reserve(thread_count);
  for (int thread = 0; thread < thread_count; ++thread) {
    threads.emplace_back([&, thread] {
      start.arrive_and_wait();
      CHECK_NOTHROW(work(thread));
    });
  }
}

// Its plugin writes the run's alpha to the output, which shows whose run it was.
struct Echo {
  Echo() {
    script.keys += " lda";
    script.on_run = [](const Operands& operands) { *static_cast<double*>(operands.out) = operands.scalars->alpha; };
  }

  // Counts, since doctest's assertions would order the threads and hide their races.
  void expect(double alpha, const std::function<void(const Operands&)>& run) {
    alignas(16) static constexpr double input = 0;
    alignas(16) double out = 0;
    const Scalars scalars{.alpha = alpha};
    run({.a = &input, .b = &input, .out = &out, .scalars = &scalars});
    if (out != alpha) ++wrong;
  }

  static Problem shape(int64_t lda) { return {.m = 1, .n = 1, .k = 1, .lda = lda, .alpha = 2}; }

  Sandbox sandbox;
  Script& script = sandbox.add_plugin("fake");
  Device cpu = Device::cpu();
  std::atomic<int> wrong = 0;
};

TEST_CASE_FIXTURE(Echo, "threads plan, explain and run at once, and fail apart") {
  sandbox.add_manifest("absent");
  const Registry registry = sandbox.open();
  constexpr int rounds = 100;  // in all, more shapes than the cache holds
  on_every_thread([&](int thread) {
    const double alpha = thread + 2;
    for (int round = 1; round <= rounds; ++round) {
      const Problem own = shape(thread * rounds + round);
      expect(alpha, [&](const Operands& operands) { registry.plan(own, cpu).run(operands); });
      expect(alpha, [&](const Operands& operands) { registry.gemm(own, cpu, operands); });
      expect(alpha, [&](const Operands& operands) { registry.gemm(shape(round), cpu, operands); });
      if (registry.explain(own, cpu).status != KREG_OK || registry.plugins().size() < 2) ++wrong;

      const Problem bad{.m = -2 - thread};
      if (kreg_registry_explain(registry.handle(), &bad, &cpu, nullptr, nullptr) != KREG_INVALID) ++wrong;
      if (!std::string_view(kreg_last_error()).ends_with(std::to_string(bad.m))) ++wrong;
    }
  });
  CHECK(wrong == 0);
  CHECK(script.runs == 3 * thread_count * rounds);
}

TEST_CASE_FIXTURE(Echo, "threads share a plan that has outlived its registry") {
  const Plan plan = sandbox.open().plan(shape(1), cpu);
  on_every_thread([&](int thread) {
    for (int round = 0; round < 1000; ++round)
      expect(thread + 2, [&](const Operands& operands) { plan.run(operands); });
  });
  CHECK(wrong == 0);
}

TEST_CASE_FIXTURE(Echo, "threads that record at once lose no count") {
  const std::string record = sandbox.folder() / "record";
  const Registry registry = sandbox.open({.record = record.c_str()});
  constexpr int shapes = 10;
  on_every_thread([&](int /*thread*/) {
    for (int lda = 1; lda <= shapes; ++lda) static_cast<void>(registry.plan(shape(lda), cpu));
  });
  const Workload recorded = Workload::open({record});
  CHECK(recorded.size() == shapes);
  for (const Workload::Entry& entry : recorded) CHECK(entry.count == thread_count);
}

}  // namespace
}  // namespace kreg::test
