// The kernels that pick their way of loading and storing by the operands' strides and alignment. The conformance checks
// have too few matrices to give a block of a tiny kernel more than one.
#include "dice.hpp"
#include "harness/checker.hpp"
#include "support/rigs.hpp"

namespace kreg::test {
namespace {

// A third of them are whole units of 16 bytes.
int64_t side(Dice& dice, int64_t most) {
  return dice.one_in(3) ? 8 * dice.between(1, most / 8) : dice.between(1, most);
}

// Layouts, gaps, alignment and a lean epilogue, for a problem that has its type and sizes.
Problem with_storage(Problem problem, Dice& dice) {
  const bool packed = dice.one_in(2);
  const auto gap = [&] { return packed ? 0 : dice.pick<int64_t>({0, 0, 0, 1, 8, 64}); };
  const auto lay = [&](int64_t rows, int64_t columns, kreg_layout& layout, int64_t& ld, int64_t& head, int64_t& batch) {
    layout = dice.pick({KREG_LAYOUT_ROW, KREG_LAYOUT_COL});
    if (layout == KREG_LAYOUT_COL) std::swap(rows, columns);
    ld = columns + gap();
    head = rows * ld + gap();
    batch = head * problem.heads;
  };
  Problem& p = problem;
  lay(p.m, p.k, p.a_layout, p.lda, p.a_head_stride, p.a_batch_stride);
  lay(p.k, p.n, p.b_layout, p.ldb, p.b_head_stride, p.b_batch_stride);
  lay(p.m, p.n, p.out_layout, p.ldo, p.out_head_stride, p.out_batch_stride);
  if (dice.one_in(6)) p.b_head_stride = p.b_batch_stride = 0;
  if (dice.one_in(4)) p.align = 1;
  if (dice.one_in(3)) p.beta = -2;
  if (p.type == KREG_TYPE_CF32) return resolve(p);
  if (p.type == KREG_TYPE_BF16 && dice.one_in(2)) p.out_type = KREG_TYPE_F32;
  if (dice.one_in(3)) p.bias = resolve(p).out_type;
  if (dice.one_in(4)) p.activation = dice.pick({KREG_ACTIVATION_RELU, KREG_ACTIVATION_SILU});
  return resolve(p);
}

void check_all_kernels(harness::Rig& rig, harness::Checker& checker, const Problem& problem) {
  INFO(to_words(problem));
  std::vector<harness::Contender> contenders =
      line_up(rig.registry, problem, rig.device, harness::Field::all_kernels).contenders;
  if (contenders.empty()) return;  // a trimmed build, or an older GPU
  checker.check(problem, contenders);
  for (const harness::Contender& each : contenders)
    CHECK_MESSAGE(each.failure.empty(), each.name.kernel, " variant=", each.name.variant, ": ", each.failure);
}

TEST_CASE("random batches of tiny matrices" * doctest::test_suite("gpu")) {
  harness::Rig& rig = gpu_rig();
  harness::Checker checker(rig);
  Dice dice(doctest::getContextOptions()->rand_seed);
  for (int drawn = 0; drawn < 90; ++drawn) {
    const int64_t most = dice.pick({8, 8, 8, 16, 24});
    Problem problem{.m = side(dice, most), .n = side(dice, most), .k = side(dice, most), .kernel = "*_tiny"};
    problem.type = dice.pick({KREG_TYPE_F16, KREG_TYPE_BF16, KREG_TYPE_F32, KREG_TYPE_F64, KREG_TYPE_CF32});
    problem.batch = dice.between(1000, 1200000 / (most * most) + 1000);
    problem.heads = dice.pick({1, 1, 2});
    if (dice.one_in(3)) std::swap(problem.batch, problem.heads);
    check_all_kernels(rig, checker, with_storage(problem, dice));
  }
}

TEST_CASE("random products on the direct kernels" * doctest::test_suite("gpu")) {
  harness::Rig& rig = gpu_rig();
  harness::Checker checker(rig);
  Dice dice(doctest::getContextOptions()->rand_seed);
  for (int drawn = 0; drawn < 60; ++drawn) {
    const bool deep = dice.one_in(4);
    Problem problem{.m = side(dice, deep ? 40 : 200),
                    .n = side(dice, deep ? 40 : 200),
                    .k = side(dice, deep ? 40000 : dice.pick({200, 1200})),
                    .kernel = "*_direct"};
    problem.type = dice.pick({KREG_TYPE_F16, KREG_TYPE_BF16, KREG_TYPE_TF32, KREG_TYPE_F32, KREG_TYPE_F64});
    problem.batch = dice.pick({1, 1, 3});
    check_all_kernels(rig, checker, with_storage(problem, dice));
  }
}

TEST_CASE("random products on the narrow kernels" * doctest::test_suite("gpu")) {
  harness::Rig& rig = gpu_rig();
  harness::Checker checker(rig);
  Dice dice(doctest::getContextOptions()->rand_seed);
  for (int drawn = 0; drawn < 150; ++drawn) {
    const auto any_side = [&](int64_t most) { return dice.one_in(3) ? 2 * side(dice, most / 2) : side(dice, most); };
    Problem problem{.m = any_side(dice.pick({32, 200})),
                    .n = any_side(dice.pick({32, 200})),
                    .k = any_side(dice.pick({40, 512})),
                    .kernel = "*_narrow"};
    problem.type = dice.pick({KREG_TYPE_F16, KREG_TYPE_BF16, KREG_TYPE_TF32});
    problem.batch = dice.pick({1, 3, 50});
    problem.heads = dice.pick({1, 1, 2});
    check_all_kernels(rig, checker, with_storage(problem, dice));
  }
}

}  // namespace
}  // namespace kreg::test
