// What the GPU plugins load and launch, as the mock driver sees it. A program of its own, since it lists every plugin
// before main.
#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <bit>
#include <kreg/kreg.hpp>

#include "mocked_driver.hpp"

namespace kreg::test {
namespace {

const std::set<std::string>& families() {
  static const std::set<std::string> names{"gemm_simt", "gemm_tensorop", "conv", "dwconv", "reference"};
  return names;
}

bool is_full_hopper_build() {
  std::set<std::string> present;
  const Registry registry = Registry::open();
  for (const KernelInfo& kernel : registry.kernels()) {
    if (!families().contains(kernel.plugin) || kernel.min_arch > 90) continue;
    if (kernel.max_arch != 0 && kernel.max_arch < 90) continue;
    if (kernel.built == 0) return false;
    present.insert(kernel.plugin);
  }
  return present == families();
}

bool is_built(std::string_view name) {
  const Registry registry = Registry::open();
  return std::ranges::any_of(registry.kernels(),
                             [&](const KernelInfo& kernel) { return kernel.name == name && kernel.built != 0; });
}

// Made up, since the mock never reads it.
void* address(uintptr_t gibibytes) { return std::bit_cast<void*>(gibibytes << 30); }

std::vector<MockLaunch> launches_of(const Plan& plan, void* stream = nullptr) {
  mock.launches.clear();
  plan.run({.a = address(4), .b = address(8), .out = address(12), .b_group_scales = address(14)},
           {address(16), plan.workspace_bytes()}, stream);
  return mock.launches;
}

Plan plan_of(const std::string& words, int gpu = 0) {
  return Registry::open().plan(*Workload::open({words})[0].problem, Device::cuda(gpu));
}

// These come in clusters of more than two on a typical H100.
constexpr std::array clustered{"type=bf16 m=16 n=512 k=4096 b_layout=col",
                               "op=conv layout=nhwc n=1 c=512 k=512 size=7,7 filter=3 pad=1"};

TEST_CASE("the choice passes over clusters that the driver has no room for" * doctest::skip(!is_full_hopper_build())) {
  mock.primaries[1].resident_clusters = 1;
  for (const std::string words : clustered) {
    const Plan roomy = plan_of(words, 0);
    REQUIRE(launches_of(roomy).at(0).cluster > 2);
    CHECK(launches_of(plan_of(words, 1)).at(0).cluster <= 2);

    const std::string pins =
        std::string(" kernel=") + roomy.candidate().kernel + " variant=" + std::to_string(roomy.candidate().variant);
    CHECK(launches_of(plan_of(words + pins, 1)).at(0).cluster == launches_of(roomy).at(0).cluster);
  }
}

TEST_CASE("a stream whose partition holds no large cluster gets clusters of two" *
          doctest::skip(!is_full_hopper_build())) {
  static MockContext partition{.device = 0, .resident_clusters = 0};
  void* stream = &partition;
  mock.stream_contexts[stream] = &partition;
  for (const char* words : clustered) {
    const Plan plan = plan_of(words);
    CHECK(launches_of(plan, stream).at(0).cluster == 2);
    CHECK(launches_of(plan).at(0).cluster > 2);
  }
}

TEST_CASE("a driver whose graphs lack dependent launches gets none" * doctest::skip(!is_full_hopper_build())) {
  for (const auto& [version, dependent] : {std::pair{12020, false}, {12030, true}, {13000, true}}) {
    mock.version = version;
    CHECK(launches_of(plan_of("m=256 n=256 k=256")).at(0).dependent == dependent);
  }
}

TEST_CASE("quantised weights that are read once leave L2 first, as far as the driver's window reaches" *
          doctest::skip(!is_built("quantized_sm80_mma_f16_m16"))) {
  const auto launch_of = [](const std::string& sizes) {
    const char* words = "type=f16 b_type=u4 b_layout=tiled scale_type=f16 kernel=quantized_sm80_mma_f16_m16 k=4096 ";
    return launches_of(plan_of(words + sizes)).at(0);
  };
  CHECK(launch_of("m=16 n=4096").streamed == address(8));
  CHECK(launch_of("m=16 n=4096").streamed_bytes == 8 << 20);
  CHECK(launch_of("m=16 n=131072").streamed_bytes == 128 << 20);
  CHECK(launch_of("m=17 n=4096").streamed_bytes == 0);
}

TEST_CASE("an image that an old driver cannot load names the driver needed" * doctest::skip(!is_full_hopper_build())) {
  mock.version = 11080;
  mock.loads_images = false;
  CHECK_THROWS_WITH((void)plan_of("type=b1 m=256 n=256 k=2048 b_layout=col"),
                    doctest::Contains("needs a driver for CUDA 1"));
  mock.version = MockDriver().version;
  mock.loads_images = true;
}

TEST_CASE("a dgrad takes a few launches at any stride" * doctest::skip(!is_full_hopper_build())) {
  for (const char* words : {"size=4096,4096 filter=1 stride=4096", "size=4096,4096 filter=512 stride=256 groups=2",
                            "size=200,200,200 filter=3 stride=100 type=u8 in_zero=3"}) {
    CHECK(launches_of(plan_of(std::string("op=conv pass=dgrad n=1 c=8 k=8 ") + words)).size() <= 5);
  }
}

// That list takes the helper kernels through the sanitizers. Plans load what they will launch.
TEST_CASE("the helpers' coverage list reaches every helper" * doctest::skip(!is_full_hopper_build())) {
  const Registry registry = Registry::open();
  for (const Workload::Entry& entry : Workload::open({"configs/coverage/helpers.toml"})) {
    INFO(std::string(entry.name));
    CHECK_NOTHROW((void)registry.plan(*entry.problem, Device::cuda(0)));
  }

  for (const KernelInfo& kernel : registry.kernels()) {
    if (!families().contains(kernel.plugin) || kernel.serves != nullptr) continue;
    CHECK_MESSAGE(mock.loaded_kernels.contains(kernel.name), std::string(kernel.name));
  }
}

}  // namespace
}  // namespace kreg::test
