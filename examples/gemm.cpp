// A layer of a network on the CPU, through the C++ API: out = relu(a * b + bias).
#include <array>
#include <cstdio>
#include <kreg/kreg.hpp>
#include <vector>

int main() try {
  alignas(16) const std::array<float, 6> a{1, 2, 3, 4, 5, 6};   // 2 x 3
  alignas(16) const std::array<float, 6> b{1, 0, 0, 1, 1, -1};  // 3 x 2
  alignas(16) const std::array<float, 2> bias{10, -1};
  alignas(16) std::array<float, 4> out{};

  const auto registry = kreg::Registry::open();
  const kreg::Problem layer{
      .type = KREG_TYPE_F32, .m = 2, .n = 2, .k = 3, .bias = KREG_TYPE_F32, .activation = KREG_ACTIVATION_RELU};
  const kreg::Operands operands{.a = a.data(), .b = b.data(), .out = out.data(), .bias = bias.data()};

  // Plan once, then run as often as needed.
  const kreg::Plan plan = registry.plan(layer, kreg::Device::cpu());
  std::vector<std::byte> workspace(plan.workspace_bytes());
  plan.run(operands, {workspace.data(), workspace.size()});
  const std::array<float, 4> planned = out;

  // Or leave the plan to the registry's cache.
  out = {};
  registry.gemm(layer, kreg::Device::cpu(), operands, {workspace.data(), workspace.size()});

  std::printf("%s: %g %g / %g %g\n", plan.candidate().kernel, out[0], out[1], out[2], out[3]);
  return out == planned && out == std::array<float, 4>{14, 0, 20, 0} ? 0 : 1;
} catch (const kreg::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
