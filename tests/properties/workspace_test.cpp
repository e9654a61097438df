// Products under a cap on the workspace. All but the last case need neither a GPU nor device code.
#include <algorithm>
#include <optional>
#include <utility>

#include "harness/checker.hpp"
#include "random_problems.hpp"
#include "support/rigs.hpp"

namespace kreg::test {
namespace {

constexpr int64_t mebibyte = 1 << 20;

// As if every kernel were built.
std::optional<kreg_candidate> choice(const Problem& problem, const kreg_device& device) {
  std::optional<kreg_candidate> best;
  for (const Verdict& verdict : built_plugins().explain(problem, device).verdicts) {
    if (!verdict.candidate || !verdict.plugin.starts_with("gemm_")) continue;
    const kreg_candidate& each = *verdict.candidate;
    const bool fits =
        problem.max_workspace == KREG_AUTO || std::cmp_less_equal(each.workspace_bytes, problem.max_workspace);
    if (fits && (!best || each.estimated_us < best->estimated_us)) best = each;
  }
  return best;
}

bool has_plugin(std::string_view name) {
  const auto verdicts =
      built_plugins().explain({.op = KREG_OP_GEMM, .m = 1, .n = 1, .k = 1}, Device::find("sm_90")).verdicts;
  return std::ranges::any_of(verdicts, [&](const Verdict& verdict) { return verdict.plugin == name; });
}

// A random problem's types, layouts and epilogue, packed, with sides of up to 2^side_bits.
Problem enlarged_problem(Dice& dice, int side_bits, int depth_bits) {
  const auto size = [&](int bits) { return dice.between(1, int64_t{1} << dice.between(bits / 2, bits)); };
  const Problem defaults;
  Problem problem = random_problem(KREG_OP_GEMM, dice);
  for (const auto stride :
       {&Problem::lda, &Problem::ldb, &Problem::ldc, &Problem::ldo, &Problem::a_head_stride, &Problem::b_head_stride,
        &Problem::c_head_stride, &Problem::out_head_stride, &Problem::a_batch_stride, &Problem::b_batch_stride,
        &Problem::c_batch_stride, &Problem::out_batch_stride, &Problem::a_plane_stride, &Problem::b_plane_stride,
        &Problem::c_plane_stride, &Problem::out_plane_stride, &Problem::max_workspace}) {
    problem.*stride = defaults.*stride;
  }
  problem.m = size(side_bits);
  problem.n = size(side_bits);
  problem.k = size(depth_bits);
  problem.batch = dice.one_in(2) ? 1 : size(side_bits / 3);
  problem.heads = dice.one_in(2) ? 1 : size(side_bits / 4);
  problem.column_sums = 0;
  return problem;
}

TEST_CASE("every product that has a plan has one within 1 MiB, column sums aside") {
  if (!has_plugin("gemm_simt") && !has_plugin("gemm_tensorop")) return;
  Dice dice(doctest::getContextOptions()->rand_seed);
  for (int drawn = 0; drawn < 600; ++drawn) {
    Problem problem = enlarged_problem(dice, 14, 18);
    const char* arch = dice.pick({"sm_75", "sm_86", "sm_90", "sm_90"});
    problem.plugin = dice.pick<const char*>({nullptr, nullptr, "gemm_simt", "gemm_tensorop"});
    if ((problem.plugin != nullptr && !has_plugin(problem.plugin)) || !choice(problem, Device::find(arch))) continue;
    problem.max_workspace = mebibyte;
    CHECK_MESSAGE(choice(problem, Device::find(arch)), to_words(problem), " on ", std::string(arch));
  }
}

TEST_CASE("a cap of 32 MiB adds at most half to an estimate") {
  if (!has_plugin("gemm_tensorop")) return;
  const kreg_device h100 = Device::find("sm_90");
  kreg_device h200 = h100;
  h200.clock_mhz = 1980, h200.l2_bytes = 60 * mebibyte, h200.memory_bytes_per_us = 4814304;
  for (const Workload::Entry& entry : Workload::open({"configs/workloads/gemm_everyday.toml"})) {
    for (const kreg_device& device : {h100, h200}) {
      Problem problem = *entry.problem;
      problem.max_workspace = KREG_AUTO;
      const std::optional<kreg_candidate> free = choice(problem, device);
      problem.max_workspace = 32 * mebibyte;
      if (free)
        CHECK_MESSAGE(choice(problem, device).value().estimated_us <= 1.5 * free->estimated_us, to_words(problem));
    }
  }
}

TEST_CASE("random products in pieces" * doctest::test_suite("gpu")) {
  harness::Rig& rig = gpu_rig();
  harness::Checker checker(rig);
  Dice dice(doctest::getContextOptions()->rand_seed);
  for (int checked = 0, drawn = 0; checked < 150 && drawn < 3000; ++drawn) {
    Problem problem = enlarged_problem(dice, 8, 11);
    problem.kernel = dice.pick({"*", "*_tn_*"});
    problem.max_workspace = dice.between(mebibyte / 32, mebibyte / 4);
    problem = resolve(problem);
    std::vector<harness::Contender> contenders =
        line_up(rig.registry, problem, rig.device, harness::Field::choice).contenders;
    constexpr int64_t in_pieces = 190;
    if (contenders.empty() || contenders.front().name.variant != in_pieces) continue;
    INFO(to_words(problem));
    try {
      checker.check(problem, contenders, harness::Scrutiny::close);
    } catch (const Error& error) {
      // Some mixes of types saturate on any data, and the harness refuses to judge those.
      REQUIRE(std::string(error.what()).starts_with("no sound check"));
    }
    CHECK_MESSAGE(contenders.front().failure.empty(), contenders.front().name.kernel, ": ", contenders.front().failure);
    ++checked;
  }
}

}  // namespace
}  // namespace kreg::test
