// Llama-3-8B's QKV projection of 4096 tokens in bf16, on the GPU, in a host that uses the CUDA runtime.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdio>
#include <kreg/kreg.hpp>
#include <memory>
#include <vector>

namespace {

constexpr uint16_t bf16_one = 0x3f80;
constexpr uint16_t bf16_4096 = 0x4580;
constexpr int exit_skipped = 77;

void check_cuda(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

// Holds `count` ones.
auto device_buffer(size_t count) {
  const std::vector<uint16_t> ones(count, bf16_one);
  void* data = nullptr;
  check_cuda(cudaMalloc(&data, count * sizeof(uint16_t)));
  std::unique_ptr<void, decltype(&cudaFree)> buffer(data, cudaFree);
  check_cuda(cudaMemcpy(data, ones.data(), count * sizeof(uint16_t), cudaMemcpyHostToDevice));
  return buffer;
}

}  // namespace

int main() try {
  if (kreg::Device::find().kind != KREG_DEVICE_CUDA) {
    std::puts("No GPU: skipped.");
    return exit_skipped;
  }
  const kreg::Problem qkv{.type = KREG_TYPE_BF16, .m = 4096, .n = 6144, .k = 4096, .b_layout = KREG_LAYOUT_COL};
  const kreg::Plan plan = kreg::Registry::open().plan(qkv, kreg::Device::cuda(0));

  const auto tokens = device_buffer(qkv.m * qkv.k);
  const auto weights = device_buffer(qkv.n * qkv.k);
  const auto out = device_buffer(qkv.m * qkv.n);
  const auto workspace = device_buffer(plan.workspace_bytes() / sizeof(uint16_t) + 1);
  cudaStream_t stream = nullptr;
  plan.run({.a = tokens.get(), .b = weights.get(), .out = out.get()}, {workspace.get(), plan.workspace_bytes()},
           stream);

  std::vector<uint16_t> result(qkv.m * qkv.n);
  check_cuda(cudaMemcpy(result.data(), out.get(), result.size() * sizeof(uint16_t), cudaMemcpyDeviceToHost));
  const bool right = std::all_of(result.begin(), result.end(), [](uint16_t sum) { return sum == bf16_4096; });
  std::printf("%s: %s\n", plan.candidate().kernel, right ? "every sum is 4096" : "WRONG");
  return right ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
