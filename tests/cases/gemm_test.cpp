// Small inputs that break matrix products. Inputs are all ones unless a case sets them.
#include <cmath>

#include "trial.hpp"

namespace kreg::test {
namespace {

const std::string all_layouts = " a_layout=row,col b_layout=row,col out_layout=row,col";

void expect_everywhere(harness::Rig& rig, const std::string& words, double value) {
  for_each_trial(rig, words, [&](Trial& trial) { trial.expect(value); });
}

ON_EACH_DEVICE("with beta 0 a C full of NaN is not read") {
  for_each_trial(rig, "m=129 n=65 k=8 type=f16,bf16,f32" + all_layouts, [](Trial& trial) {
    trial.operands.c = trial.operands.out;  // which is poisoned with NaNs before each run
    trial.expect(8);
  });
}

ON_EACH_DEVICE("k = 0 with null A and B gives beta * C after another product") {
  for (const std::string type : {"f16", "f32", "s8"}) {
    expect_everywhere(rig, "m=136 n=72 k=64 type=" + type, 64);
    for_each_trial(rig, "m=136 n=72 k=0 beta=3 type=" + type, [](Trial& trial) {
      trial.operands.a = trial.operands.b = nullptr;
      trial.set(KREG_OPERAND_C, [](At at) { return static_cast<double>(at[0] - at[1]); });
      trial.expect([](At at) { return 3.0 * static_cast<double>(at[0] - at[1]); });
    });
  }
}

ON_EACH_DEVICE("a batch of 65537 reaches its last product") {
  expect_everywhere(
      rig, "m=16 n=16 k=8 batch=65537 type=" + std::string(rig.device.kind == KREG_DEVICE_CPU ? "f32" : "f16,f32"), 8);
}

TEST_CASE("2^24 + 1 columns or rows are all written" * doctest::test_suite("gpu")) {
  expect_everywhere(gpu_rig(), "m=1 n=16777217 k=1 type=f16,f32", 1);
  expect_everywhere(gpu_rig(), "m=16777217 n=1 k=1 type=f16,f32", 1);
}

TEST_CASE("a matrix of over 2^31 elements" * doctest::test_suite("gpu")) {
  harness::Rig rig(built_plugins(), Device::cuda());  // its own, which gives the 9 GB back
  expect_everywhere(rig, "m=35783 n=1 k=65133 type=f32 a_layout=row,col", 65133);
}

ON_EACH_DEVICE("each pointer in turn may be off by one element") {
  for (const kreg_operand moved :
       {KREG_OPERAND_A, KREG_OPERAND_B, KREG_OPERAND_C, KREG_OPERAND_OUT, KREG_OPERAND_BIAS}) {
    for_each_trial(rig, "m=64 n=64 k=64 type=f16 bias=f16 beta=1 align=2", [&](Trial& trial) {
      for (harness::StagedOperand& operand : rig.stage) {
        operand.buffer.place(operand.tensor.bytes(), operand.which == moved ? 2 : 256, std::byte{0xff});
      }
      trial.operands = rig.stage.operands();
      trial.set(KREG_OPERAND_A, [](At at) { return at[0] == at[1] ? 2 : 0; });
      trial.set(KREG_OPERAND_B, [](At at) { return static_cast<double>(at[0] - 3 * at[1]); });
      trial.set(KREG_OPERAND_C, [](At at) { return static_cast<double>(at[0]); });
      trial.set(KREG_OPERAND_BIAS, [](At at) { return static_cast<double>(at[0]); });
      trial.expect([](At at) { return static_cast<double>(3 * at[0] - 5 * at[1]); });
    });
  }
}

ON_EACH_DEVICE("f32 is not rounded to tf32") {
  for_each_trial(rig, "m=1,128 n=1,128 k=1,64 type=f32", [](Trial& trial) {
    trial.set(KREG_OPERAND_A, [](At at) { return at[1] == 0 ? 1024.5 : 0; });
    trial.expect(1024.5);
  });
}

ON_EACH_DEVICE("a long fp8 sum is promoted out of the tensor core") {
  expect_everywhere(rig, "m=16 n=16 k=65536 type=e4m3 out_type=f32 b_layout=col", 65536);
}

ON_EACH_DEVICE("e4m3 outputs saturate") {
  for_each_trial(rig, "m=3 n=16 k=16 type=f16,e4m3 out_type=e4m3 b_layout=col", [](Trial& trial) {
    // 464, 1000 and -1000, from terms that e4m3 holds.
    constexpr double terms[3][4] = {{448, 16, 0, 0}, {448, 448, 96, 8}, {-448, -448, -96, -8}};
    trial.set(KREG_OPERAND_A, [&](At at) { return at[1] < 4 ? terms[at[0]][at[1]] : 0; });
    trial.expect([](At at) { return at[0] < 2 ? 448 : -448; });
  });
}

ON_EACH_DEVICE("an s32 result does not pass through f32") {
  for_each_trial(rig, "m=16 n=16 k=1041 type=s8 b_layout=row,col", [](Trial& trial) {
    trial.set(KREG_OPERAND_A, 127);
    trial.set(KREG_OPERAND_B, 127);
    trial.expect(16790289);
  });
}

ON_EACH_DEVICE("s8 outputs saturate in the ragged column too") {
  expect_everywhere(rig, "m=16 n=17 k=200 type=s8,f16 out_type=s8 b_layout=row,col", 127);
}

ON_EACH_DEVICE("s8 outputs round ties to even") {
  for_each_trial(rig, "m=4 n=16 k=16 type=s8,f16,f32 out_type=s8 alpha=0.5 b_layout=col", [](Trial& trial) {
    trial.set(KREG_OPERAND_A, [](At at) { return at[1] == 0 ? std::array{1, 3, 5, -5}.at(at[0]) : 0; });
    trial.expect([](At at) { return std::array{0, 2, 2, -2}.at(at[0]); });
  });
}

ON_EACH_DEVICE("the slices of a split keep the accumulator's type") {
  for_each_trial(rig, "m=64 n=64 k=1024 type=bf16 split_k=2 split_mode=parallel,serial", [](Trial& trial) {
    // 257, which bf16 cannot hold, and -256.
    trial.set(KREG_OPERAND_A, [](At at) { return at[1] < 257 ? 1 : (at[1] >= 768 ? -1 : 0); });
    trial.expect(1);
  });
}

}  // namespace
}  // namespace kreg::test
