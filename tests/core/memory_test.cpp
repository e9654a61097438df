// The core's memory stays bounded, all comes back, and its lack is an error like any other.
#include <kreg/tuning.h>

#include <array>

#include "heap.hpp"
#include "sandbox.hpp"

namespace kreg::test {
namespace {

constexpr Problem small_gemm{.m = 2, .n = 2, .k = 2};

// A host that uses every kind of file.
struct Host {
  Host() {
    script.keys += " lda";
    static_cast<void>(sandbox.open());  // writes the manifests that hide the built plugins
    const kreg_tuning_entry winner{.device = &cpu, .problem = &small_gemm, .plugin = "fake", .kernel = "fake_kernel"};
    check(kreg_tuning_store((sandbox.folder() / "files/tuning.toml").c_str(), &winner));
  }

  [[nodiscard]] kreg_registry_options options() const { return {.config = config.c_str(), .record = record.c_str()}; }

  Sandbox sandbox;
  Script& script = sandbox.add_plugin("fake");
  Device cpu = Device::cpu();
  std::string config = sandbox.write("files/kreg.toml", "paths = ['..', '../hiding']\ntuning = 'tuning.toml'");
  std::string workload = sandbox.write("files/workload.toml", "problem = [{ m = [1, 2], n = 3, k = 4 }]");
  std::string record = sandbox.folder() / "files/record.toml";
  alignas(16) char memory[3][16]{};
  Operands operands{.a = memory[0], .b = memory[1], .out = memory[2]};
};

auto open_descriptors() { return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}); }

// Fails each allocation of `call` in turn, until it needs no more. `recover` follows every try.
void starve(const std::function<kreg_status()>& call, const std::function<void()>& recover) {
  bool struck = true;
  for (int64_t granted = 0; struck; ++granted) {
    kreg_status status = KREG_OK;
    {
      const Shortage shortage(granted);
      status = call();
      struck = Shortage::has_struck();
    }
    INFO("after ", granted, " allocations: ", std::string(kreg_last_error()));
    REQUIRE((status == KREG_OK || (struck && status == KREG_OUT_OF_MEMORY)));
    REQUIRE((struck || granted > 0));
    recover();
  }
}

TEST_CASE_FIXTURE(Host, "a million shapes leave the cache bounded") {
  const Registry registry = sandbox.open();
  const auto run_shapes = [&](int64_t first, int64_t end) {
    for (int64_t lda = first; lda < end; ++lda) registry.gemm({.m = 1, .n = 1, .k = 1, .lda = lda}, cpu, operands);
  };
  run_shapes(1, 5000);
  const int64_t when_full = live_heap_blocks();
  run_shapes(5000, 1'000'001);
  const int64_t at_last = live_heap_blocks();
  CHECK(at_last == when_full);
  CHECK(script.plans == 1'000'000);
}

TEST_CASE_FIXTURE(Host, "a thousand registries leave nothing behind") {
  const auto cycle = [&] {
    const Registry registry = Registry::open({}, options());
    registry.plan(small_gemm, cpu).run(operands);
    registry.gemm(small_gemm, cpu, operands);
  };
  cycle();
  const auto descriptors = open_descriptors();
  const int64_t before = live_heap_blocks();
  for (int i = 0; i < 1000; ++i) cycle();
  const int64_t after = live_heap_blocks();
  CHECK(after == before);
  CHECK(open_descriptors() == descriptors);
  CHECK(script.live_plans == 0);
}

TEST_CASE_FIXTURE(Host, "a registry that opens in spite of a failed allocation is whole") {
  const kreg_registry_options given = options();
  kreg_registry* handle = nullptr;
  starve([&] { return kreg_registry_open(&given, &handle); },
         [&] {
           if (handle != nullptr) CHECK(Registry(handle).explain(small_gemm, cpu).verdicts.at(0).tuned);
         });
}

TEST_CASE_FIXTURE(Host, "a workload that opens in spite of a failed allocation is whole") {
  const std::array items{workload.c_str(), "type=f16,f32"};
  kreg_workload* handle = nullptr;
  starve([&] { return kreg_workload_open(items.data(), items.size(), &handle); },
         [&] {
           if (handle != nullptr) CHECK(kreg_workload_size(handle) == 4);
           kreg_workload_close(handle);
         });
}

// Each try has a new registry, so that loading the plugin is starved too.
TEST_CASE_FIXTURE(Host, "a registry stays usable after any allocation of a run fails") {
  Registry registry = Registry::open({}, options());
  kreg_status status = KREG_OK;
  starve(
      [&] { return status = kreg_registry_run(registry.handle(), &small_gemm, &cpu, &operands, nullptr, 0, nullptr); },
      [&] {
        CHECK(script.runs.exchange(0) == (status == KREG_OK ? 1 : 0));
        registry.gemm(small_gemm, cpu, operands);
        CHECK(script.runs.exchange(0) == 1);
        registry = Registry::open({}, options());
        CHECK(script.live_plans == 0);
      });
  CHECK(Workload::open({record}).size() == 1);
}

TEST_CASE_FIXTURE(Host, "running a plan allocates nothing") {
  const Plan plan = sandbox.open().plan(small_gemm, cpu);
  const Shortage shortage(0);
  plan.run(operands);
  CHECK_FALSE(Shortage::has_struck());
}

}  // namespace
}  // namespace kreg::test
