// Small inputs that break convolutions. Inputs are all ones unless a case sets them.
#include <cmath>

#include "trial.hpp"

namespace kreg::test {
namespace {

// Runs the words as a conv and as a dwconv, with one channel and with a vector's worth. `terms` is how many channels
// meet in each output.
void for_each_convolution(harness::Rig& rig, const std::string& words,
                          const std::function<void(Trial&, double terms)>& body) {
  const std::string common = " n=2 layout=nchw,nhwc " + words;
  for_each_trial(rig, "op=conv c=1 k=1" + common, [&](Trial& trial) { body(trial, 1); });
  for_each_trial(rig, "op=conv c=16 k=16" + common, [&](Trial& trial) { body(trial, 16); });
  for_each_trial(rig, "op=dwconv c=1,16" + common, [&](Trial& trial) { body(trial, 1); });
}

// The outer product of a line with itself, over the image.
Values outer(const std::vector<double>& line, double scale) {
  return [=](At at) { return scale * line.at(at[2]) * line.at(at[3]); };
}

void check_output_size(harness::Rig& rig, int64_t height, int64_t width) {
  const harness::Tensor& out = rig.stage[KREG_OPERAND_OUT].tensor;
  CHECK(out.axes().at(2).extent == height);
  CHECK(out.axes().at(3).extent == width);
  CHECK(out.count() == out.slots());
}

ON_EACH_DEVICE("dilation shortens the output") {
  for_each_convolution(rig, "size=8,8 filter=3 dilation=2 type=f16,f32", [&](Trial& trial, double terms) {
    check_output_size(rig, 4, 4);
    trial.expect(9 * terms);
  });
}

ON_EACH_DEVICE("a strided dgrad reaches the rows that the output size rounds away") {
  for_each_convolution(rig, "pass=dgrad size=4,4 filter=3 stride=2 pad=1 type=f16,f32", [](Trial& trial, double terms) {
    trial.expect(outer({1, 2, 1, 1}, terms));
  });
}

ON_EACH_DEVICE("a strided dgrad writes zeros between its taps") {
  for_each_convolution(rig, "pass=dgrad size=6,6 filter=1 stride=2 type=f16,f32", [](Trial& trial, double terms) {
    trial.expect(outer({1, 0, 1, 0, 1, 0}, terms));
  });
}

TEST_CASE("65537 images" * doctest::test_suite("gpu")) {
  for_each_trial(gpu_rig(), "op=conv n=65537 c=4 k=1 size=32,32 filter=16 stride=3 type=f16,f32 layout=nchw,nhwc",
                 [](Trial& trial) { trial.expect(1024); });
}

ON_EACH_DEVICE("padding counts as the input's zero point") {
  for_each_convolution(rig, "size=5,6 filter=3 pad=1 type=u8 w_type=s8,u8 in_zero=128",
                       [](Trial& trial, double /*terms*/) {
                         trial.set(KREG_OPERAND_A, 128);
                         trial.expect(0);
                       });
}

ON_EACH_DEVICE("padding at the end only") {
  for_each_convolution(rig, "size=3,3 filter=2 pad=0 pad_end=1 type=f16,f32", [](Trial& trial, double terms) {
    trial.expect(outer({2, 2, 1}, terms));
  });
}

ON_EACH_DEVICE("uneven padding with a stride") {
  for_each_convolution(rig, "size=16,16 filter=5 stride=2 pad=1 pad_end=2 type=f16,f32",
                       [&](Trial& trial, double terms) {
                         check_output_size(rig, 8, 8);
                         trial.expect(outer({4, 5, 5, 5, 5, 5, 5, 3}, terms));
                       });
}

ON_EACH_DEVICE("a depthwise filter that is not square keeps its axes apart") {
  const auto pixel = [](int64_t c, int64_t h, int64_t w) {
    return static_cast<double>((c * 31 + h * h * 7 + w * w * w) % 13 - 6);
  };
  const auto tap = [](int64_t c, int64_t r) { return static_cast<double>((c + r * r * 3) % 7 - 3); };
  for_each_trial(rig, "op=dwconv n=2 c=3,16 size=5,9 filter=3,1 type=f16,bf16,f32 layout=nchw,nhwc", [&](Trial& trial) {
    trial.set(KREG_OPERAND_A, [&](At at) { return pixel(at[0] + at[1], at[2], at[3]); });
    trial.set(KREG_OPERAND_B, [&](At at) { return tap(at[0], at[2]); });
    check_output_size(rig, 3, 9);
    trial.expect([&](At at) {
      double sum = 0;
      for (int64_t r = 0; r < 3; ++r) sum += pixel(at[0] + at[1], at[2] + r, at[3]) * tap(at[1], r);
      return sum;
    });
  });
}

ON_EACH_DEVICE("an Inf or a NaN spoils only the outputs that see it") {
  const auto taps_inside = [](int64_t i) {
    return static_cast<double>(std::min<int64_t>(i, 3) + 1 + std::min<int64_t>(31 - i, 3));
  };
  const auto within = [](At at, int64_t reach) {
    return at[0] == 1 && at[1] == 2 && std::abs(at[2] - 16) <= reach && std::abs(at[3] - 15) <= reach;
  };
  for (const double spoiler : {INFINITY, NAN}) {
    for_each_trial(rig,
                   "op=dwconv pass=fprop,dgrad n=3 c=8 size=32,32 filter=7 pad=3 type=f16,bf16,f32 layout=nchw,nhwc",
                   [&](Trial& trial) {
                     trial.set(KREG_OPERAND_A, [&](At at) { return within(at, 0) ? spoiler : 1; });
                     trial.expect([&](At at) { return within(at, 3) ? NAN : taps_inside(at[2]) * taps_inside(at[3]); });
                   });
  }
}

}  // namespace
}  // namespace kreg::test
