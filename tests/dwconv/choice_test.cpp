// Which kernel dwconv chooses. Needs neither a GPU nor device code.
#include <algorithm>

#include "support/rigs.hpp"

namespace kreg::test {
namespace {

// The plugin's candidates, best first, whether or not they are built.
std::vector<kreg_candidate> candidates(Problem problem, const char* arch) {
  problem.plugin = "dwconv";
  std::vector<kreg_candidate> found;
  for (const Verdict& verdict : built_plugins().explain(problem, Device::find(arch)).verdicts) {
    const bool fits = verdict.declined.empty() || verdict.declined.ends_with("is not in this build");
    if (verdict.candidate && fits) found.push_back(*verdict.candidate);
  }
  std::stable_sort(found.begin(), found.end(),
                   [](const kreg_candidate& a, const kreg_candidate& b) { return a.estimated_us < b.estimated_us; });
  return found;
}

void check_choice(const std::vector<std::string>& problems, const char* arch, const std::string& part_of_name) {
  const Workload workload = Workload::open(problems);
  REQUIRE(workload.size() > 0);
  for (const Workload::Entry& entry : workload) {
    INFO(std::string(arch), ": ", to_words(*entry.problem));
    const std::vector<kreg_candidate> found = candidates(*entry.problem, arch);
    REQUIRE_FALSE(found.empty());
    const std::string kernel = found.front().kernel;
    CHECK_MESSAGE(kernel.find(part_of_name) != std::string::npos, kernel);
    for (const kreg_candidate& candidate : found) {
      CHECK(candidate.shared_bytes <= Device::find(arch).shared_bytes_per_block);
    }
  }
}

TEST_CASE("large filters take the plane kernels") {
  const std::string large = "configs/workloads/dwconv_large.toml";
  for (const char* arch : {"sm_75", "sm_86", "sm_90"}) {
    check_choice({large, "layout=nchw,nhwc"}, arch, "_mma_f16_nchw_");
    check_choice({large, "type=f32"}, arch, "_simt_f32_nchw_");
  }
  check_choice({large, "n=1", "type=bf16"}, "sm_90", "_mma_bf16_nchw_");
}

TEST_CASE("small filters in nhwc take the sliding kernels") {
  check_choice({"configs/workloads/dwconv_small.toml", "type=f16,bf16,f32"}, "sm_90", "_nhwc_");
}

TEST_CASE("large bf16 filters take the plane kernels on sm_75 too") {
  check_choice({"configs/workloads/dwconv_large.toml", "type=bf16"}, "sm_75", "_simt_bf16_nchw_");
}

TEST_CASE("the layers that a kind of kernel is made for take it") {
  const std::string all = "op=dwconv pass=fprop,dgrad,wgrad type=f16,bf16 ";
  check_choice({all + "n=8 c=576 size=65,65 filter=3 dilation=2 pad=2 layout=nhwc"}, "sm_90", "_nhwc_3x3_");
  check_choice({all + "n=8 c=4096 size=2048 filter=4 pad=3 pad_end=0 layout=ncw"}, "sm_90", "_ncw_9");
  check_choice({all + "n=4 c=1024 size=3001 filter=31 pad=15 layout=ncw"}, "sm_90", "_ncw_32");
  check_choice({all + "n=2 c=96 size=28,28 filter=3 dilation=2 pad=2 layout=nchw"}, "sm_90", "_direct");
}

TEST_CASE("a workspace of 32 MiB costs at most half as much time again, and one of 1 MiB still serves") {
  for (const char* name : {"everyday", "small", "large"}) {
    const std::string file = std::string("configs/workloads/dwconv_") + name + ".toml";
    for (const Workload::Entry& entry : Workload::open({file, "layout=nchw,nhwc"})) {
      Problem problem = *entry.problem;
      INFO(to_words(problem));
      const double uncapped_us = candidates(problem, "sm_90").at(0).estimated_us;
      problem.max_workspace = 32 << 20;
      CHECK(candidates(problem, "sm_90").at(0).estimated_us <= 1.5 * uncapped_us);
      problem.max_workspace = 1 << 20;
      CHECK_FALSE(candidates(problem, "sm_90").empty());
    }
  }
}

TEST_CASE("a capped wgrad in NCHW reaches the sliding kernels in pieces") {
  check_choice({"op=dwconv pass=wgrad n=62 c=576 size=28,28 filter=5 stride=2 pad=2 max_workspace=33554432"}, "sm_90",
               "_nhwc_5x5_s2_");
}

TEST_CASE("an image far larger than shared memory is tiled") {
  for (const char* arch : {"sm_75", "sm_90"}) {
    check_choice({"op=dwconv pass=fprop,dgrad,wgrad type=f16,f32 n=1,9 c=3 size=4000,6001 filter=31 pad=15"}, arch,
                 "_nchw_");
  }
}

TEST_CASE("every coverage row runs with no workspace at element alignment") {
  check_choice({"configs/coverage/dwconv.toml", "max_workspace=0", "align=4"}, "sm_75", "dwconv_");
}

TEST_CASE("a conv with one channel a group reaches the same kernels") {
  check_choice({"op=conv n=8 c=96 k=192 groups=96 size=32,32 filter=13 pad=6"}, "sm_90", "_mma_f16_nchw_");
}

TEST_CASE("a large filter on one channel prefers them to every other plugin's") {
  const Problem problem = *Workload::open({"op=conv n=1 c=1 k=1 size=352,352 filter=33"})[0].problem;
  const double estimate = candidates(problem, "sm_90").at(0).estimated_us;
  for (const Verdict& verdict : built_plugins().explain(problem, Device::find("sm_90")).verdicts) {
    if (verdict.candidate) CHECK_MESSAGE(estimate <= verdict.candidate->estimated_us, verdict.candidate->kernel);
  }
}

TEST_CASE("more pixels than a kernel can count are declined, with the reason") {
  Problem problem = *Workload::open({"op=dwconv n=70000 c=1 size=200,200 filter=3"})[0].problem;
  problem.plugin = "dwconv";
  const Explanation explanation = built_plugins().explain(problem, Device::find("sm_90"));
  CHECK(explanation.status == KREG_UNSUPPORTED);
  CHECK(explanation.message.find("under 2^31") != std::string::npos);
}

}  // namespace
}  // namespace kreg::test
