// Which GPUs a kernel counts as built for.
#include "common/sdk/table.hpp"

#include <doctest/doctest.h>

#include <vector>

namespace kreg::test {
namespace {

using Archs = std::vector<int>;

Archs served_by(const Archs& machine_archs, int ptx_arch) {
  Shard shard{nullptr, machine_archs, ptx_arch};
  const Kernel kernel{{}, &shard};
  Archs served;
  for (const int arch : {75, 80, 86, 87, 89, 90, 100, 101, 103, 110, 120, 121}) {
    if (kernel.built_for({.kind = KREG_DEVICE_CUDA, .arch = arch})) served.push_back(arch);
  }
  return served;
}

TEST_CASE("machine code serves the rest of its major version, but a Tegra takes only its own or PTX") {
  CHECK((served_by({80, 90}, 0) == Archs{80, 86, 89, 90}));
  CHECK((served_by({87}, 0) == Archs{87}));
  CHECK((served_by({100, 120}, 0) == Archs{100, 103, 120, 121}));
  CHECK((served_by({80, 90}, 80) == Archs{80, 86, 87, 89, 90, 100, 101, 103, 110, 120, 121}));
}

}  // namespace
}  // namespace kreg::test
