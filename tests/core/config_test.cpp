// A host's kreg.toml, and the tuning file that it names.
#include <kreg/tuning.h>

#include <thread>

#include "sandbox.hpp"

namespace kreg::test {
namespace {

const Problem gemm{.m = 8, .n = 8, .k = 8};

Registry open_with(const Sandbox& sandbox, std::string_view config) {
  return sandbox.open({.config = sandbox.write("host/kreg.toml", config).c_str()});
}

std::string choice(const Registry& registry, const Problem& problem = gemm, const Device& device = Device::cpu()) {
  const Plan plan = registry.plan(problem, device);
  const kreg_candidate explained = *registry.explain(problem, device).verdicts.at(0).candidate;
  CHECK(plan.kernel() == explained.kernel);
  CHECK(plan.candidate().variant == explained.variant);
  return std::string(plan.kernel()) + "/" + std::to_string(plan.candidate().variant);
}

std::string why_skipped(const Registry& registry, const std::string& name) {
  for (const PluginInfo& plugin : registry.plugins()) {
    if (plugin.name == name) return plugin.skipped;
  }
  return "unlisted";
}

struct Tuned : Sandbox {
  Tuned() { add_plugin("two").candidates = {candidate("fast", 1), candidate("slow", 2), candidate("slow", 3, 4, 64)}; }

  void store(const Problem& problem, const char* kernel, int64_t variant, const Device& device = Device::cpu()) const {
    const kreg_tuning_entry entry{
        .device = &device, .problem = &problem, .plugin = "two", .kernel = kernel, .variant = variant, .us = 1.5};
    check(kreg_tuning_store(path.c_str(), &entry));
  }
  [[nodiscard]] Registry registry() const { return open_with(*this, "tuning = 'tuned.toml'"); }

  std::string path = write("host/tuned.toml", "");
};

TEST_CASE("a config enables, disables and orders plugins") {
  const Sandbox sandbox;
  sandbox.add_plugin("quick");
  sandbox.add_plugin("slow").candidates[0].estimated_us = 9;
  sandbox.add_plugin("shy", std::string(gemm_on_cpu) + "on_request = ['cpu']").candidates[0].estimated_us = 0.5;
  CHECK(choice(open_with(sandbox, "")) == "quick_kernel/0");
  CHECK(choice(open_with(sandbox, "enable = ['Shy']")) == "shy_kernel/0");
  CHECK(choice(open_with(sandbox, "order = ['slow', 'quick']")) == "slow_kernel/0");
  CHECK(choice(open_with(sandbox, "order = ['shy', 'slow']")) == "slow_kernel/0");

  const Registry without = open_with(sandbox, "\ndisable = 'quick'");
  CHECK(choice(without) == "slow_kernel/0");
  CHECK_HOLDS(failure([&] { choice(without, problem("m=8 n=8 k=8 plugin=quick")); }, KREG_UNSUPPORTED), "kreg.toml:2");
  CHECK_HOLDS(why_skipped(open_with(sandbox, "disable = ['quikc']"), "quikc"), "not found; did you mean quick?");
}

TEST_CASE("a config's paths start at its own folder, and KREG_CONFIG names it") {
  const Sandbox sandbox;
  sandbox.add_plugin("near");
  setenv("KREG_CONFIG", sandbox.write("kreg.toml", "paths = ['.']").c_str(), 1);
  const Registry named = Registry::open();
  const Registry declined = Registry::open({}, {.config = ""});
  unsetenv("KREG_CONFIG");
  CHECK(named.paths().front() == sandbox.folder());
  CHECK(why_skipped(named, "near").empty());
  CHECK(why_skipped(named, "kreg") == "unlisted");
  CHECK(why_skipped(declined, "near") == "unlisted");
}

TEST_CASE("a bad config or tuning file is refused") {
  const Tuned tuned;
  const auto refusal = [&](const std::string& config) { return failure([&] { open_with(tuned, config); }); };
  CHECK_HOLDS(refusal("version = 2"), "kreg.toml:1: version: 2 is newer");
  CHECK_HOLDS(refusal("disabled = ['a']"), "did you mean disable?");
  CHECK_HOLDS(refusal("enable = ['a']\ndisable = ['a']"), "names a, which is disabled");
  CHECK_HOLDS(refusal("order = 'a, b'"), "order: expected one name");
  CHECK_HOLDS(refusal("tuning = 'absent.toml'"), "absent.toml: No such file");
  CHECK_HOLDS(refusal(R"(tuning = "tuned.toml\u0000.old")"), "tuning: holds a NUL");
  for (const auto& [text, message] : {std::pair{"version = 2", "2 is newer"},
                                      {"problem = []", "problem: unknown key"},
                                      {"[[device]]\nname = 'a'", "kind: must be given"}}) {
    tuned.write("host/tuned.toml", text);
    CHECK_HOLDS(refusal("tuning = 'tuned.toml'"), message);
    CHECK_HOLDS(failure([&] { tuned.store(gemm, "slow", 0); }), message);
    CHECK(tuned.read("host/tuned.toml") == text);
  }
}

TEST_CASE("a tuned entry beats the estimates, on its own model and problem") {
  const Tuned tuned;
  tuned.store(problem("m=8 n=8 k=8 alpha=3"), "slow", 4);
  const Registry registry = tuned.registry();
  CHECK(choice(registry, problem("m=8 n=8 k=8 alpha=7")) == "slow/4");
  CHECK(registry.explain(problem("m=8 n=8 k=8 alpha=7"), Device::cpu()).verdicts.at(0).tuned);
  CHECK(choice(registry, problem("m=8 n=8 k=8 alpha=7 max_workspace=64")) == "slow/4");
  CHECK(choice(registry, problem("m=8 n=8 k=8 alpha=7 max_workspace=63")) == "fast/0");
  CHECK(choice(registry, problem("m=8 n=8 k=8 alpha=7 kernel=fast")) == "fast/0");
  CHECK(choice(registry, problem("m=9 n=8 k=8 alpha=7")) == "fast/0");
  CHECK(choice(registry, gemm) == "fast/0");
  Device other = Device::cpu();
  ++other.processors;
  CHECK(choice(registry, problem("m=8 n=8 k=8 alpha=7"), other) == "fast/0");
}

TEST_CASE("an entry tuned under pins serves only those pins") {
  const Tuned tuned;
  const Problem pinned{.m = 8, .n = 8, .k = 8, .kernel = "SL*"};
  tuned.store(pinned, "slow", 4);
  CHECK(choice(tuned.registry()) == "fast/0");

  tuned.store(gemm, "slow", 0);
  tuned.store(pinned, "slow", 4);
  const Registry registry = tuned.registry();
  CHECK(choice(registry) == "slow/0");
  CHECK(choice(registry, pinned) == "slow/4");
  CHECK(choice(registry, problem("m=8 n=8 k=8 kernel=sl* max_workspace=64")) == "slow/4");
  CHECK(choice(registry, problem("m=8 n=8 k=8 plugin=two max_workspace=64")) == "slow/0");
}

TEST_CASE("a winner's name that would spoil the tuning file is refused") {
  const Tuned tuned;
  CHECK_HOLDS(failure([&] { tuned.store(gemm, "a\xff", 0); }), "kernel: expected one name");
  CHECK(choice(tuned.registry()) == "fast/0");
}

TEST_CASE("a tuned entry beats the config's order, unless its kernel is gone") {
  const Tuned tuned;
  tuned.add_plugin("first");
  const char* config = "order = ['first']\ntuning = 'tuned.toml'";
  tuned.store(gemm, "slow", 0);
  CHECK(choice(open_with(tuned, config)) == "slow/0");
  tuned.store(gemm, "gone", 0);
  CHECK(choice(open_with(tuned, config)) == "first_kernel/0");
}

TEST_CASE("entries merge, while readers see only whole files") {
  const Tuned tuned;
  constexpr int writers = 4;
  constexpr int each = 5;
  tuned.store(gemm, "slow", 0, Device::find("sm_80"));
  std::vector<std::jthread> threads;
  for (int writer = 1; writer <= writers; ++writer) {
    threads.emplace_back([&, writer] {
      for (int i = 1; i <= each; ++i) {
        tuned.store({.m = writer, .n = i, .k = 1}, "slow", 0);
        CHECK(kreg_registry_tuned_device(Registry::open({}, {.tuning = tuned.path.c_str()}).handle(), 1) != nullptr);
      }
    });
  }
  threads.clear();

  const Registry registry = tuned.registry();
  for (int i = 0; i < writers * each; ++i) {
    CHECK(choice(registry, {.m = 1 + i / each, .n = 1 + i % each, .k = 1}) == "slow/0");
  }
  const kreg_device& first = *kreg_registry_tuned_device(registry.handle(), 0);
  CHECK(first.arch == 80);
  CHECK(first.l2_bytes == Device::find("sm_80").l2_bytes);
  CHECK(kreg_registry_tuned_device(registry.handle(), 2) == nullptr);
}

TEST_CASE("a trimmed build says what to add, and can still be asked about every kernel") {
  const Sandbox sandbox;
  sandbox.add_plugin("gpu", gemm_on_gpu).candidates[0].built = 0;
  const Device hopper = Device::find("sm_90");
  CHECK_HOLDS(sandbox.open().explain(gemm, hopper).message,
              "build with gpu_kernel in -Dkernels and 90 in -Dcuda_archs");
  CHECK(sandbox.open({.untrimmed = 1}).explain(gemm, hopper).status == KREG_OK);
}

}  // namespace
}  // namespace kreg::test
