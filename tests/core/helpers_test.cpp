// The list that takes the helper kernels through the sanitizers is complete. Plans load what they will launch, and the
// mock driver of driver_test.cpp notes the names.
#include <dlfcn.h>
#include <doctest/doctest.h>

#include <kreg/kreg.hpp>

#include "fixtures/mock_driver.hpp"

namespace kreg::test {
namespace {

const std::set<std::string>& families() {
  static const std::set<std::string> names{"gemm_simt", "gemm_tensorop", "conv", "dwconv"};
  return names;
}

bool is_full_hopper_build() {
  std::set<std::string> present;
  bool has_wgmma = false;
  const Registry registry = Registry::open();
  for (const KernelInfo& kernel : registry.kernels()) {
    if (!families().contains(kernel.plugin) || kernel.min_arch > 90) continue;
    if (kernel.max_arch != 0 && kernel.max_arch < 90) continue;
    if (kernel.built == 0) return false;
    present.insert(kernel.plugin);
    has_wgmma = has_wgmma || kernel.min_arch == 90;
  }
  return has_wgmma && present == families();
}

TEST_CASE("the helpers' coverage list reaches every helper" * doctest::skip(!is_full_hopper_build())) {
  const Registry registry = Registry::open();
  for (const Workload::Entry& entry : Workload::open({"configs/coverage/helpers.toml"})) {
    INFO(std::string(entry.name));
    CHECK_NOTHROW((void)registry.plan(*entry.problem, Device::cuda(0)));
  }

  const auto mock =
      reinterpret_cast<decltype(&mock_driver)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), "mock_driver"));
  for (const KernelInfo& kernel : registry.kernels()) {
    if (!families().contains(kernel.plugin) || kernel.serves != nullptr) continue;
    CHECK_MESSAGE(mock()->loaded_kernels.contains(kernel.name), std::string(kernel.name));
  }
}

}  // namespace
}  // namespace kreg::test
