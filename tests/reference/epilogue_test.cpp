// Each part of the epilogue, alone and with the others. Values are worked out in the comments, or name their source.
#include <cmath>

#include "run.hpp"

namespace kreg::test {
namespace {

// The sums are 1 2 3 / -2 -4 -6.
const std::string outer_product = "op=gemm type=f32 m=2 n=3 k=1 ";
const F32 a{1, -2};
const F32 b{1, 2, 3};
const F32 c{10, 20, 30, 40, 50, 60};

ON_EACH_DEVICE("each part of the epilogue acts alone") {
  const auto out = [&](const char* words, Inputs inputs) {
    inputs.a = a;
    inputs.b = b;
    return oracle.out<F32>(outer_product + words, inputs);
  };
  CHECK(out("alpha=0.5", {}) == F32{0.5, 1, 1.5, -1, -2, -3});
  CHECK(out("out_scale=3", {}) == F32{3, 6, 9, -6, -12, -18});
  CHECK(out("row_scale=true", {.row_scale = F32{2, 10}}) == F32{2, 4, 6, -20, -40, -60});
  CHECK(out("col_scale=true", {.col_scale = F32{2, 10, -1}}) == F32{2, 20, -3, -4, -40, 6});
  CHECK(out("bias=f32", {.bias = F32{10, 20, 30}}) == F32{11, 22, 33, 8, 16, 24});
  CHECK(out("bias=s32 bias_scale=0.5", {.bias = S32{2, -4, 1}}) == F32{2, 0, 3.5, -1, -6, -5.5});
  CHECK(out("bias=f16", {.bias = U16{0x3c00, 0xc000, 0x3800}}) == F32{2, 0, 3.5, -1, -6, -5.5});
  CHECK(out("beta=2", {.c = c}) == F32{21, 42, 63, 78, 96, 114});
  CHECK(out("beta=2", {.out = c, .in_place = true}) == F32{21, 42, 63, 78, 96, 114});
  CHECK(out("beta=1 c_type=s8 c_zero=10", {.c = S8{10, 11, 9, 0, -10, 20}}) == F32{1, 3, 2, -12, -24, 4});
  CHECK(out("mask=true", {.mask = F32{1, 0, -1, not_a_number, 1e-30F, inf}}) == F32{1, 0, 0, 0, -4, -6});
}

ON_EACH_DEVICE("the activations that clamp or leak") {
  const auto out = [&](const char* words) {
    return oracle.out<F32>(outer_product + words, {.a = F32{3, -1.5}, .b = F32{0.5, 2, 3}});
  };
  CHECK(out("activation=relu6") == F32{1.5, 6, 6, 0, 0, 0});
  CHECK(out("activation=leaky_relu slope=0.5") == F32{1.5, 6, 9, -0.375, -1.5, -2.25});
  CHECK(out("activation=hardsigmoid") == F32{0.75, 1, 1, 0.375, 0, 0});
}

ON_EACH_DEVICE("a late residual follows the activation and the mask, and the pre-activation precedes them") {
  const Outputs outputs = oracle.run(
      outer_product +
          "activation=hardsigmoid mask=true beta=1 residual_last=true pre_activation=true alpha=1.5 out_scale=2",
      {.a = a, .b = b, .c = c, .mask = F32{1, 0, 1, 1, 0, 1}});
  CHECK(outputs.pre_activation.as<F32>() == F32{1.5, 3, 4.5, -3, -6, -9});
  CHECK(outputs.out.as<F32>() == F32{21.5, 40, 62, 80, 100, 120});
}

ON_EACH_DEVICE("each derivative is the slope of its activation") {
  constexpr double step = 1e-6;
  for (const std::string name :
       {"relu", "hswish", "gelu", "gelu_tanh", "silu", "relu6", "leaky_relu slope=0.1", "sigmoid", "hardsigmoid"}) {
    for (const double x : {-4.0, -1.25, 0.5, 2.5, 7.0}) {
      CAPTURE(name);
      CAPTURE(x);
      const F64 around = oracle.out<F64>("op=gemm type=f64 m=1 n=2 k=1 activation=" + name,
                                         {.a = F64{1}, .b = F64{x - step, x + step}});
      const F64 slope = oracle.out<F64>("op=gemm type=f64 m=1 n=1 k=1 derivative=" + name,
                                        {.a = F64{1}, .b = F64{1}, .mask = F64{x}});
      CHECK(std::abs(slope[0] - (around[1] - around[0]) / (2 * step)) < 1e-8);
    }
  }
}

ON_EACH_DEVICE("device scalars multiply the host's, and a zero hides what it multiplies") {
  const std::string words = outer_product + "device_scalars=true alpha=2 beta=1";
  CHECK(oracle.out<F32>(words, {.a = a, .b = b, .c = c}) == F32{12, 24, 36, 36, 42, 48});
  // 3 times the sums and half of C, negated
  CHECK(oracle.out<F32>(words, {.a = a,
                                .b = b,
                                .c = c,
                                .device_scalars = {{KREG_OPERAND_DEVICE_ALPHA, F32{3}},
                                                   {KREG_OPERAND_A_SCALE, F32{4}},
                                                   {KREG_OPERAND_B_SCALE, F32{0.125}},
                                                   {KREG_OPERAND_DEVICE_BETA, F32{2}},
                                                   {KREG_OPERAND_C_SCALE, F32{0.25}},
                                                   {KREG_OPERAND_D_SCALE, F32{-1}}}}) ==
        F32{-8, -16, -24, -14, -13, -12});
  CHECK(oracle.out<F32>(
            words,
            {.a = F32{inf, not_a_number}, .b = b, .c = c, .device_scalars = {{KREG_OPERAND_DEVICE_ALPHA, F32{0}}}}) ==
        c);
  CHECK(
      oracle.out<F32>(
          words, {.a = a, .b = b, .c = F32(6, not_a_number), .device_scalars = {{KREG_OPERAND_DEVICE_BETA, F32{0}}}}) ==
      F32{2, 4, 6, -4, -8, -12});
}

ON_EACH_DEVICE("the parts of the epilogue act in order") {
  // alpha and the scales   2    2   -6  /  -8  -8  24
  // half the bias          3    0   -3  /  -7 -10  27
  // a quarter of C         5.5  5  4.5  /   3 2.5 -13
  const Outputs outputs = oracle.run(outer_product +
                                         "alpha=2 row_scale=true col_scale=true bias=f32 bias_scale=0.5 beta=0.25 "
                                         "activation=relu mask=true column_sums=true out_scale=-2",
                                     {.a = a,
                                      .b = b,
                                      .c = F32{10, 20, 30, 40, 50, -160},
                                      .bias = F32{2, -4, 6},
                                      .row_scale = F32{1, 2},
                                      .col_scale = F32{1, 0.5, -1},
                                      .mask = F32{1, 0, 1, 1, 1, 1}});
  CHECK(outputs.out.as<F32>() == F32{-11, 0, -9, -6, -5, 0});
  CHECK(outputs.column_sums.as<F32>() == F32{8.5, 2.5, 4.5});
}

ON_EACH_DEVICE("the vectors follow rows and columns in a column-major output") {
  CHECK(oracle.out<F32>(
            outer_product + "out_layout=col row_scale=true bias=f32 mask=true",
            {.a = a, .b = b, .bias = F32{10, 20, 30}, .row_scale = F32{1, 2}, .mask = F32{1, 0, 1, 1, 1, 1}}) ==
        F32{11, 0, 22, 12, 33, 18});
}

ON_EACH_DEVICE("activations") {
  const auto activate = [&](const std::string& activation, const F64& values) {
    return oracle.out<F64>("op=gemm type=f64 n=1 k=1 m=" + std::to_string(values.size()) + " activation=" + activation,
                           {.a = values, .b = F64{1}});
  };
  CHECK(activate("relu", {-1, 0.5, -inf, inf}) == F64{0, 0.5, 0, inf});
  CHECK(activate("hswish", {-6, -1.5, 1.5, 4}) == F64{0, -0.375, 1.125, 4});

  // From mpmath, at 40 digits.
  const auto check_near = [&](const char* activation, const F64& expected) {
    CAPTURE(activation);
    const F64 got = activate(activation, {-6, -1, 0.5, 4});
    for (size_t i = 0; i < got.size(); ++i) CHECK(got[i] == doctest::Approx(expected[i]).scale(0).epsilon(1e-13));
  };
  check_near("gelu", {-5.9195258702261885e-09, -0.15865525393145705, 0.34573123063700656, 3.9998733150326675});
  check_near("gelu_tanh", {-8.439646700762297e-11, -0.1588080093917233, 0.34571400982514394, 3.9999297540518075});
  check_near("silu", {-0.014835738939808645, -0.2689414213699951, 0.3112296656009273, 3.928055160151634});

  for (const char* activation : {"relu", "hswish", "gelu", "gelu_tanh", "silu"}) {
    CAPTURE(activation);
    CHECK(std::isnan(activate(activation, {not_a_number}).front()));
  }
}

ON_EACH_DEVICE("column sums are per batch and head, and come before conversion") {
  const Outputs narrow = oracle.run("op=gemm type=s8 out_type=s8 m=2 n=2 k=1 batch=2 heads=2 column_sums=true",
                                    {.a = S8{100, 100, 1, 2, 3, 4, 5, 6}, .b = S8{1, 2, 1, 2, 1, -1, 10, 0}});
  CHECK(narrow.column_sums.as<F32>() == F32{200, 400, 3, 6, 7, -7, 110, 0});

  const Outputs wide = oracle.run("op=gemm type=f64 m=2 n=1 k=1 column_sums=true", {.a = F64{1, 0x1p-40}, .b = F64{1}});
  CHECK(wide.column_sums.as<F64>() == F64{1 + 0x1p-40});
}

ON_EACH_DEVICE("zero points are taken off the inputs") {
  // (130 - 128) * (5 - 3) + (0 - 128) * (-4 - 3)
  CHECK(oracle.out<S32>("op=gemm type=u8 b_type=s8 m=1 n=1 k=2 a_zero=128 b_zero=3",
                        {.a = U8{130, 0}, .b = S8{5, -4}}) == S32{900});
}

ON_EACH_DEVICE("an s32 output with whole scalars is exact and wraps") {
  // 3 * (2^30 + 1) + 5 - 2 * 7 = 3 * 2^30 - 6, which is -2^30 - 6 in 32 bits.
  const Inputs inputs{.a = S32{(1 << 30) + 1}, .b = S32{1}, .c = S32{7}, .bias = S32{5}};
  const std::string words = "op=gemm type=s32 m=1 n=1 k=1 alpha=3 bias=s32 ";
  CHECK(oracle.out<S32>(words + "beta=-2", inputs) == S32{-(1 << 30) - 6});
  CHECK(oracle.out<S32>(words + "beta=-2.5", inputs) == S32{INT32_MAX});
}

ON_EACH_DEVICE("what a zero scalar or an empty sum multiplies is not read") {
  CHECK(oracle.out<F32>(outer_product, {.a = a, .b = b, .out = F32(6, not_a_number), .in_place = true}) ==
        F32{1, 2, 3, -2, -4, -6});
  CHECK(oracle.out<F32>(outer_product + "alpha=0 beta=1", {.c = c}) == c);
  CHECK(oracle.out<F32>("op=gemm type=f32 m=2 n=3 k=0 beta=1", {.c = c}) == c);
}

ON_EACH_DEVICE("a run's scalars replace the problem's") {
  const Scalars scalars{.alpha = 3, .beta = -1};
  CHECK(oracle.out<F32>(outer_product + "alpha=2 beta=2", {.a = a, .b = b, .c = c, .scalars = &scalars}) ==
        F32{-7, -14, -21, -46, -62, -78});
}

}  // namespace
}  // namespace kreg::test
