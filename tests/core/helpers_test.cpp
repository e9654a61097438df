// The list that takes the helper kernels through the sanitizers is complete. Plans load what they will launch, and the
// mock driver notes the names. A program of its own, since it lists every plugin before main.
#include <doctest/doctest.h>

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
