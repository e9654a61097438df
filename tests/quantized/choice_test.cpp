// Which kernel gemm_quantized chooses. Needs neither a GPU nor device code.
#include "support/family.hpp"

namespace kreg::test {
namespace {

constexpr const char* layers = "configs/workloads/gemm_quantized.toml";
constexpr const char* experts = "configs/workloads/gemm_quantized_experts.toml";

// Calls `check` with the candidates of each problem.
template <class Check>
void for_each_choice(const std::vector<std::string>& problems, const char* arch, Check check) {
  for (const Workload::Entry& entry : Workload::open(problems)) {
    INFO(std::string(arch), ": ", to_words(*entry.problem));
    const std::vector<kreg_candidate> found = candidates_of("gemm_quantized", *entry.problem, arch);
    REQUIRE_FALSE(found.empty());
    INFO(std::string(found.front().kernel), " variant=", found.front().variant);
    check(found);
  }
}

void check_choice(const std::vector<std::string>& problems, const char* arch, const std::string& end_of_name) {
  for_each_choice(problems, arch,
                  [&](const auto& found) { CHECK(std::string(found.front().kernel).ends_with(end_of_name)); });
}

TEST_CASE("the tile follows the tokens") {
  for (const char* arch : {"sm_75", "sm_80", "sm_86", "sm_90", "sm_120"})
    check_choice({layers, "type=f16 m=1,16"}, arch, "_m16");
  check_choice({layers, "m=2048"}, "sm_90", "wgmma_bf16_m128");
  check_choice({layers, "m=2048"}, "sm_80", "_mma_bf16_m64");
}

TEST_CASE("experts get tiles for their own tokens, not for all") {
  check_choice({experts, "batch=128 m=256"}, "sm_90", "_m16");
  check_choice({experts, "batch=8 m=8192"}, "sm_90", "_m128");
}

TEST_CASE("decoding on Hopper keeps most SMs busy, with no workspace") {
  for_each_choice({layers, "m=1,16,64"}, "sm_90", [](const auto& found) {
    CHECK(found.front().blocks >= 96);
    CHECK(found.front().workspace_bytes == 0);
  });
}

TEST_CASE("blocks that leave SMs to spare cannot share one") {
  const Device device = Device::find("sm_90");
  for_each_choice({layers, "m=1,16 kernel=*"}, "sm_90", [&](const auto& found) {
    for (const kreg_candidate& candidate : found) {
      if (candidate.blocks <= device.processors) CHECK(2 * candidate.shared_bytes >= device.shared_bytes_per_processor);
    }
  });
}

TEST_CASE("every card has room for the largest formats, with no workspace") {
  for (const char* arch : {"sm_75", "sm_86", "sm_90"}) {
    for (const char* format : {"b_type=s8 group_offset=min", "b_type=nf4"}) {
      const std::string words = "type=f16 b_zero=0 scale_type=f32 group_size=16 max_workspace=0 ";
      for_each_choice({layers, words + format}, arch, [&](const auto& found) {
        for (const kreg_candidate& candidate : found)
          CHECK(candidate.shared_bytes <= Device::find(arch).shared_bytes_per_block);
      });
    }
  }
}

TEST_CASE("a rare epilogue takes room for one copy of the sums") {
  for_each_choice({layers, "m=2048 n=4096 out_type=e4m3"}, "sm_90", [](const auto& found) {
    CHECK(found.front().workspace_bytes == size_t{2048} * 4096 * sizeof(float));
  });
}

}  // namespace
}  // namespace kreg::test
