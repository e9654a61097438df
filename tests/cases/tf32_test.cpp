// A kernel rounds tf32 inputs to nearest even, or keeps all of their bits. Along each sum, one factor alternates
// between two numbers whose roundings cancel, so that both ways give the same result and no other way does.
#include <bit>

#include "terms.hpp"

namespace kreg::test {
namespace {

constexpr float step = 0x1p-10F;
using Pair = std::array<float, 2>;

void alternate(Trial& trial, kreg_operand factor, size_t axis, const Pair& pair) {
  trial.set(factor == KREG_OPERAND_A ? KREG_OPERAND_B : KREG_OPERAND_A, 1);
  trial.set_codes(factor, [&](At at) { return std::bit_cast<uint32_t>(pair.at(at[axis] % 2)); });
}

void check_rounding(harness::Rig& rig, const Pair& pair) {
  const double mean = (double{pair[0]} + double{pair[1]}) / 2;
  for_each_trial(rig, "type=tf32 m=1,130 n=72 k=72 a_layout=row,col b_layout=row,col kernel=*", [&](Trial& trial) {
    for (const kreg_operand factor : {KREG_OPERAND_A, KREG_OPERAND_B}) {
      alternate(trial, factor, factor == KREG_OPERAND_A ? 1 : 0, pair);
      trial.expect_exactly([&](At /*at*/) { return 72 * mean; });
    }
  });

  const std::string layer = "op=conv type=tf32 pass=fprop,dgrad,wgrad layout=nchw,nhwc kernel=* n=2 size=6,7 filter=3 ";
  for (const char* words : {"c=64 k=32 pad=1", "c=4 k=16 stride=2"}) {
    for_each_trial(rig, layer + words, [&](Trial& trial) {
      const kreg_pass pass = trial.problem().pass;
      const Terms terms(trial.problem());
      for (const kreg_operand factor : {KREG_OPERAND_A, KREG_OPERAND_B}) {
        const bool sums_channels = pass == KREG_PASS_FPROP || (pass == KREG_PASS_DGRAD && factor == KREG_OPERAND_A);
        alternate(trial, factor, sums_channels ? 1 : 0, pair);
        trial.expect_exactly([&](At at) { return terms.count(at) * mean; });
      }
    });
  }
}

ON_EACH_DEVICE("tf32 inputs just under a step are not truncated") {
  check_rounding(rig, {1 + step - step / 8, 1 + step / 8});
}

ON_EACH_DEVICE("tf32 inputs round ties to even") { check_rounding(rig, {1 + step / 2, 1 + 3 * step / 2}); }

}  // namespace
}  // namespace kreg::test
