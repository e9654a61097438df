#include <dlfcn.h>

#include <cstring>

#include "sandbox.hpp"

namespace kreg::test {
namespace {

TEST_CASE("descriptions need no GPU") {
  const Device hopper = Device::find("SM_90");
  CHECK(hopper.kind == KREG_DEVICE_CUDA);
  CHECK(hopper.ordinal == -1);
  CHECK(hopper.processors == 132);
  CHECK(hopper.shared_bytes_per_block == 232448);
  CHECK(Device::find("sm_75").shared_bytes_per_block == 64 * 1024);
  for (const char* consumer : {"sm_86", "sm_89", "sm_120"}) {
    CHECK(Device::find(consumer).shared_bytes_per_block == 99 * 1024);
  }
  CHECK(Device::cpu().processors >= 1);
}

TEST_CASE("a bad device name says what would do") {
  for (const char* name : {"", "gpu", "cuda:", "cuda:-1", "cuda:0x", "cpu@sm_75"}) {
    CHECK_HOLDS(failure([&] { Device::find(name); }), "expected cpu, cuda, cuda:N");
  }
  CHECK_HOLDS(failure([] { Device::find("sm_70"); }), "expected one of sm_75, sm_80");
  CHECK_FALSE(failure([] { Device::cuda(9999); }, KREG_NO_DEVICE).empty());
}

TEST_CASE("figures that a host leaves at 0 reach a plugin as those of a typical GPU") {
  const Sandbox sandbox;
  kreg_device seen;
  sandbox.add_plugin("fake", gemm_on_gpu).on_offer = [&](const kreg_device& device) { seen = device; };
  const Registry registry = sandbox.open();
  const auto show = [&](int32_t arch, int32_t processors, int32_t clock_mhz) {
    const Device given{
        {.kind = KREG_DEVICE_CUDA, .ordinal = -1, .arch = arch, .processors = processors, .clock_mhz = clock_mhz}};
    CHECK(registry.explain({.m = 1, .n = 1, .k = 1}, given).status == KREG_OK);
  };
  const Device thor = Device::find("sm_110");
  show(110, thor.processors, 0);
  CHECK(std::memcmp(&seen, &thor, offsetof(kreg_device, name)) == 0);

  INFO("half of a chip whose architecture has no description, with a clock of its own");
  show(111, thor.processors / 2, 900);
  CHECK(seen.memory_bytes_per_us == thor.memory_bytes_per_us / 2);
  CHECK(seen.l2_bytes == thor.l2_bytes / 2);
  CHECK(seen.clock_mhz == 900);
}

template <class... Arguments>
int call_driver(const char* name, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), name))(arguments...);
}

TEST_SUITE("gpu") {
  TEST_CASE("a stream of another context on the same GPU is accepted, and its capture goes on") {
    const Device gpu = Device::cuda(0);
    void* context = nullptr;
    void* stream = nullptr;
    REQUIRE(call_driver("cuCtxCreate_v2", &context, 0U, 0) == 0);
    REQUIRE(call_driver("cuStreamCreate", &stream, 1U) == 0);
    REQUIRE(call_driver("cuCtxPopCurrent_v2", &context) == 0);

    const Sandbox sandbox;
    Script& script = sandbox.add_plugin("fake", gemm_on_gpu);
    void* out = nullptr;
    script.on_plan = [&](const Problem&) { CHECK(call_driver("cuMemAlloc_v2", &out, size_t{16}) == 0); };
    const Plan plan = sandbox.open().plan({.m = 1, .n = 1, .k = 0}, gpu);
    const auto in_its_context = [&](const char* name, auto... arguments) {
      CHECK(call_driver("cuCtxPushCurrent_v2", context) == 0);
      CHECK(call_driver(name, arguments...) == 0);
      CHECK(call_driver("cuCtxPopCurrent_v2", &context) == 0);
    };
    plan.run({.out = out}, {}, stream);
    void* graph = nullptr;
    in_its_context("cuStreamBeginCapture_v2", stream, 0);
    plan.run({.out = out}, {}, stream);
    in_its_context("cuStreamEndCapture", stream, &graph);
    CHECK(script.runs == 2);
    CHECK(call_driver("cuGraphDestroy", graph) == 0);
    CHECK(call_driver("cuCtxDestroy_v2", context) == 0);
  }

  TEST_CASE("a real GPU agrees with the description of its architecture") {
    const Device gpu = Device::cuda(0);
    const Device model = Device::find("sm_" + std::to_string(gpu.arch));
    CHECK(gpu.shared_bytes_per_block == model.shared_bytes_per_block);
    CHECK(gpu.shared_bytes_per_processor == model.shared_bytes_per_processor);
    CHECK(gpu.threads_per_processor == model.threads_per_processor);
    CHECK(gpu.clock_mhz > 500);
    CHECK(gpu.memory_bytes_per_us > 50'000);
    CHECK(gpu.memory_bytes_per_us < 50'000'000);
  }

  TEST_CASE("a plugin plans with a context and in relaxed capture mode, and the host keeps neither") {
    const Device gpu = Device::cuda(0);
    void* driver = dlopen("libcuda.so.1", RTLD_NOW);
    const auto has_context = [&] {
      void* context = nullptr;
      reinterpret_cast<int (*)(void**)>(dlsym(driver, "cuCtxGetCurrent"))(&context);
      return context != nullptr;
    };
    const auto capture_mode = [&] {
      const auto exchange = reinterpret_cast<int (*)(int*)>(dlsym(driver, "cuThreadExchangeStreamCaptureMode"));
      int mode = 0;
      exchange(&mode);
      const int current = mode;
      exchange(&mode);
      return current;
    };
    const Sandbox sandbox;
    sandbox.add_plugin("fake", gemm_on_gpu).on_plan = [&](const Problem&) {
      CHECK(has_context());
      CHECK(capture_mode() == 2);
    };
    CHECK(sandbox.open().plan({.m = 1, .n = 1, .k = 1}, gpu).plugin() == "fake");
    CHECK_FALSE(has_context());
    CHECK(capture_mode() == 0);
  }

  TEST_CASE("a real GPU takes its own, managed and pinned memory, and refuses the host's") {
    const Sandbox sandbox;
    Script& script = sandbox.add_plugin("fake", gemm_on_gpu);
    void* own = nullptr;
    void* managed = nullptr;
    void* pinned = nullptr;
    int uses_host_page_tables = 0;
    script.on_plan = [&](const Problem&) {  // where there is a context
      CHECK(call_driver("cuMemAlloc_v2", &own, size_t{16}) == 0);
      CHECK(call_driver("cuMemAllocManaged", &managed, size_t{16}, 1U) == 0);
      CHECK(call_driver("cuMemAllocHost_v2", &pinned, size_t{16}) == 0);
      CHECK(call_driver("cuDeviceGetAttribute", &uses_host_page_tables, 100, 0) == 0);
    };
    const Plan plan = sandbox.open().plan({.m = 1, .n = 1, .k = 1}, Device::cuda(0));
    plan.run({.a = managed, .b = pinned, .out = own});
    alignas(16) const char on_host[16]{};
    if (uses_host_page_tables == 0) {
      CHECK_HOLDS(failure([&] { plan.run({.a = on_host, .b = pinned, .out = own}); }), "a: is not memory that cuda:0");
    }
    CHECK(script.runs == 1);
  }
}

}  // namespace
}  // namespace kreg::test
