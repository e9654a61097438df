// What the conformance checks do not reach: single weights to the last bit, and every variant of the joins.
#include <kreg/quantized.h>

#include <cmath>

#include "cases/trial.hpp"
#include "support/family.hpp"

namespace kreg::test {
namespace {

const std::string tiled = "op=gemm b_layout=tiled ";

// An identity for A makes each output one weight, which must be rounded only once. So a code that equals its zero
// gives 0.
void check_single_weights(harness::Rig& rig, const std::string& words, int first_code, int codes, int exponent) {
  const double scale = std::ldexp(187.0 / 256, exponent);
  for_each_trial(rig, tiled + "m=256 k=256 n=32 scale_type=f32 group_size=32 " + words, [&](Trial& trial) {
    const bool has_zeros = trial.problem().group_offset == KREG_GROUP_OFFSET_ZERO;
    const double zero = has_zeros ? 11 : trial.problem().b_zero;
    const auto code = [&](int64_t index) { return static_cast<double>(first_code + (index + index / codes) % codes); };
    const int bits = kreg_type_bits(trial.problem().b_type);
    trial.set(KREG_OPERAND_A, [](At at) { return at[0] == at[1] ? 1 : 0; });
    trial.set(KREG_OPERAND_B, [&](At at) { return code(at[0]); });
    trial.set(KREG_OPERAND_B_GROUP_SCALES, scale);
    if (has_zeros) trial.set(KREG_OPERAND_B_GROUP_OFFSETS, zero);
    trial.expect_exactly([&](At at) { return scale * (code(kreg_tiled_index(bits, 256, at[1], at[0])) - zero); });
  });
}

ON_EACH_DEVICE("each weight is rounded once, with small and large scales") {
  for (const auto& [type, exponent] : {std::pair{"bf16", -60}, {"bf16", 30}, {"f16", -10}, {"f16", 7}}) {
    const std::string words = std::string("type=") + type;
    check_single_weights(rig, words + " b_type=u4 b_zero=0,7,8", 0, 16, exponent);
    check_single_weights(rig, words + " b_type=u4 group_offset=zero", 0, 16, exponent);
    check_single_weights(rig, words + " b_type=s8 b_zero=0,-128,127", -128, 256, exponent);
  }
}

ON_EACH_DEVICE("8-bit weights may reach the end of f16's range") {
  check_single_weights(rig, "type=f16 b_type=s8", -128, 256, 9);
}

TEST_SUITE("gpu") {
  const std::string every_variant = tiled + "plugin=gemm_quantized kernel=* type=f16 b_type=u4 scale_type=f16 ";

  TEST_CASE("ways and slices that share the depth unevenly") {
    check_all_candidates(every_variant + "m=3,27,150 n=400 k=2120 group_size=96 group_offset=zero bias=f16");
  }

  TEST_CASE("gates whose partners lie at any place in a strip") {
    check_all_candidates(every_variant + "m=21 n=64,66,76,94 k=520 gate=halves activation=silu bias=f32");
    check_all_candidates(every_variant + "m=21 n=66 k=520 gate=pairs activation=silu,gelu bias=f32");
  }

  TEST_CASE("gathered experts, in more turns than there are blocks") {
    check_all_candidates(every_variant + "ragged=m batch=70 m=500 a_rows=99 n=1040 k=392 group_size=16 col_scale=true");
  }
}

}  // namespace
}  // namespace kreg::test
