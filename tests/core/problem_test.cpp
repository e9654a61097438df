#include <random>
#include <set>

#include "sandbox.hpp"

namespace kreg::test {
namespace {

struct Refusal {
  const char* words;
  const char* key;
};

void check_refusals(const std::string& base, std::initializer_list<Refusal> refusals) {
  for (const Refusal& refusal : refusals) {
    const std::string words = base + " " + refusal.words;
    CAPTURE(words);
    const std::string message = failure([&] { problem(words); });
    CHECK_MESSAGE(message.starts_with(refusal.key + std::string(": ")), message);
  }
}

size_t bytes(const std::string& words, kreg_operand operand) { return operand_bytes(problem(words), operand); }

TEST_CASE("types are derived as the table of operations says") {
  const auto check = [](kreg_type type, kreg_type accumulator, kreg_type output) {
    const Problem gemm = resolve({.type = type, .m = 1, .n = 1, .k = 1});
    CHECK(gemm.b_type == type);
    CHECK(gemm.acc_type == accumulator);
    CHECK(gemm.out_type == output);
    CHECK(gemm.c_type == output);
  };
  check(KREG_TYPE_BF16, KREG_TYPE_F32, KREG_TYPE_BF16);
  check(KREG_TYPE_TF32, KREG_TYPE_F32, KREG_TYPE_F32);
  check(KREG_TYPE_E5M2, KREG_TYPE_F32, KREG_TYPE_BF16);
  check(KREG_TYPE_CF32, KREG_TYPE_F32, KREG_TYPE_CF32);
  check(KREG_TYPE_CF64, KREG_TYPE_F64, KREG_TYPE_CF64);
  check(KREG_TYPE_U4, KREG_TYPE_S32, KREG_TYPE_S32);
  check(KREG_TYPE_B1, KREG_TYPE_S32, KREG_TYPE_S32);
}

TEST_CASE("storage is packed unless given, and C follows the output") {
  const Problem gemm = problem("m=3 n=5 k=7 batch=2 heads=4 b_layout=col ldo=8");
  CHECK(gemm.lda == 7);
  CHECK(gemm.ldb == 7);
  CHECK(gemm.a_head_stride == 21);
  CHECK(gemm.a_batch_stride == 84);
  CHECK(gemm.out_head_stride == 24);
  CHECK(gemm.ldc == 8);
  CHECK(gemm.c_batch_stride == 96);

  const Problem interleaved = problem("type=s8 m=3 n=5 k=40 a_layout=col32 b_layout=row64");
  CHECK(interleaved.lda == 3 * 32);
  CHECK(interleaved.a_head_stride == 2 * 3 * 32);
  CHECK(interleaved.ldb == 5 * 64);

  CHECK(problem("type=cf32 planar=true m=3 n=5 k=7 batch=2").a_plane_stride == 42);
}

TEST_CASE("an operand's bytes end with its last element") {
  CHECK(bytes("m=3 n=5 k=7 lda=10", KREG_OPERAND_A) == 27 * 2);
  CHECK(bytes("m=3 n=5 k=7 batch=9 b_batch_stride=0", KREG_OPERAND_B) == 35 * 2);
  CHECK(bytes("type=s4 m=3 n=5 k=7", KREG_OPERAND_A) == 11);
  CHECK(bytes("type=b1 m=3 n=5 k=7", KREG_OPERAND_A) == 3);
  CHECK(bytes("type=s8 m=3 n=5 k=40 a_layout=col32", KREG_OPERAND_A) == 96 + 2 * 32 + 8);
  CHECK(bytes("type=cf32 planar=true m=3 n=5 k=7 a_plane_stride=100", KREG_OPERAND_A) == 121 * 4);
  CHECK(bytes("type=f64 m=3 n=5 k=7 batch=2 heads=3 column_sums=true", KREG_OPERAND_COLUMN_SUMS) == 30 * 8);
  CHECK(bytes("type=f32 m=35783 n=1 k=65133", KREG_OPERAND_A) == size_t{35783} * 65133 * 4);

  const std::string conv = "op=conv n=2 c=4 k=6 groups=2 size=8,9 filter=3 dilation=2,1 ";
  CHECK(bytes(conv, KREG_OPERAND_OUT) == 2 * 6 * 4 * 7 * 2);
  CHECK(bytes(conv + "row_scale=true", KREG_OPERAND_ROW_SCALE) == 2 * 4 * 7 * 4);
  CHECK(bytes(conv + "pass=dgrad", KREG_OPERAND_OUT) == 2 * 4 * 8 * 9 * 2);
  CHECK(bytes(conv + "pass=dgrad bias=f32", KREG_OPERAND_BIAS) == 4 * 4);
  CHECK(bytes(conv + "pass=wgrad", KREG_OPERAND_OUT) == 6 * 2 * 9 * 2);
}

TEST_CASE("the table of operands leads to each pointer, and a problem to its type") {
  Operands operands;
  const kreg_operand_info& saved = operand_table().at(KREG_OPERAND_PRE_ACTIVATION);
  set_operand(operands, saved, &operands);
  CHECK(operands.pre_activation == &operands);
  CHECK(std::string(saved.name) == "pre_activation");
  CHECK(saved.written == 1);
  CHECK(kreg_operand_at(operand_table().size()) == nullptr);

  const Problem gemm = problem("type=f64 out_type=f32 m=3 n=5 k=7 derivative=gelu device_scalars=true");
  CHECK(operand_type(gemm, KREG_OPERAND_MASK) == KREG_TYPE_F32);
  CHECK(operand_type(gemm, KREG_OPERAND_D_SCALE) == KREG_TYPE_F64);
  CHECK(operand_type(gemm, KREG_OPERAND_C) == KREG_TYPE_NONE);
}

TEST_CASE("parts of the epilogue that do not go together are refused") {
  check_refusals("m=4 n=8 k=16", {{"activation=leaky_relu", "slope"},
                                  {"activation=relu slope=0.1", "slope"},
                                  {"activation=relu derivative=gelu", "derivative"},
                                  {"out_type=e4m3 pre_activation=true", "pre_activation"},
                                  {"type=s8 alpha=0.5 device_scalars=true", "device_scalars"},
                                  {"type=cf32 residual_last=true", "residual_last"}});
}

TEST_CASE("arrays of pointers stand in for the batch strides") {
  const std::string words = "m=4 n=8 k=16 batch=5 pointer_arrays=true";
  CHECK(bytes(words, KREG_OPERAND_OUT) == 5 * sizeof(void*));
  CHECK(bytes(words, KREG_OPERAND_C) == 0);
  check_refusals(words, {{"a_batch_stride=64", "a_batch_stride"},
                         {"mask=true", "mask"},
                         {"type=s4", "pointer_arrays"},
                         {"heads=2 out_head_stride=0", "out_head_stride"}});
}

TEST_CASE("quantised weights are padded, and their scales are not") {
  const std::string words = "m=3 n=20 k=100 batch=2 b_layout=tiled b_type=u4 scale_type=f16 ";
  CHECK(problem(words).group_size == 100);
  CHECK(problem(words).b_batch_stride == 32 * 128);
  CHECK(bytes(words, KREG_OPERAND_B) == 2 * 32 * 128 / 2);
  CHECK(bytes(words + "group_size=32", KREG_OPERAND_B_GROUP_SCALES) == 2 * 4 * 20 * 2);
  CHECK(bytes(words + "group_size=32 group_offset=zero", KREG_OPERAND_B_GROUP_OFFSETS) == 2 * 4 * 20);
  CHECK(bytes(words + "group_offset=min", KREG_OPERAND_B_GROUP_OFFSETS) == 2 * 20 * 2);
  CHECK(bytes(words, KREG_OPERAND_A_GROUP_SCALES) == 0);
  CHECK(bytes(words + "alpha=0", KREG_OPERAND_B_GROUP_SCALES) == 0);
  check_refusals(words, {{"b_layout=row", "b_type"},
                         {"b_type=s4", "b_type"},
                         {"type=e4m3", "type"},
                         {"scale_type=none", "scale_type"},
                         {"group_size=48", "group_size"},
                         {"group_size=9223372036854775776", "group_size"},
                         {"group_columns=128", "group_columns"},
                         {"b_type=nf4 group_offset=zero", "b_type"},
                         {"b_type=nf4 b_zero=1", "b_zero"},
                         {"scale_type=e8m0 group_offset=min", "scale_type"},
                         {"b_zero=8 group_offset=zero", "b_zero"},
                         {"ldb=4096", "ldb"},
                         {"b_batch_stride=0", "b_batch_stride"},
                         {"heads=2", "heads"},
                         {"ragged=k", "scale_type"},
                         {"m=1 n=1 batch=1 k=9223372036854775807", "k"}});
}

TEST_CASE("block scales have a line for each 128 of k") {
  const std::string words = "type=e4m3 m=3 n=130 k=300 scale_type=f32 ";
  CHECK(bytes(words, KREG_OPERAND_A_GROUP_SCALES) == 3 * 3 * 4);
  CHECK(bytes(words, KREG_OPERAND_B_GROUP_SCALES) == 3 * 130 * 4);
  CHECK(bytes(words + "group_columns=128 ragged=m batch=5", KREG_OPERAND_B_GROUP_SCALES) == 5 * 2 * 3 * 4);
  CHECK(bytes(words + "ragged=m a_rows=7", KREG_OPERAND_A_GROUP_SCALES) == 3 * 7 * 4);
  check_refusals(words, {{"type=f16", "scale_type"},
                         {"scale_type=f16", "scale_type"},
                         {"group_size=32", "group_size"},
                         {"group_columns=64", "group_columns"},
                         {"batch=2", "batch"},
                         {"beta=1", "beta"},
                         {"scale_type=none group_size=128", "group_size"}});
}

TEST_CASE("experts share the ragged matrices, and a gate halves the output") {
  const std::string words = "m=10 n=6 k=7 batch=4 ";
  CHECK(bytes(words + "ragged=m", KREG_OPERAND_A) == 10 * 7 * 2);
  CHECK(bytes(words + "ragged=m a_rows=3", KREG_OPERAND_A) == 3 * 7 * 2);
  CHECK(bytes(words + "ragged=m a_rows=3", KREG_OPERAND_ROW_INDEX) == 10 * 4);
  CHECK(bytes(words + "ragged=m bias=f32", KREG_OPERAND_BIAS) == 4 * 6 * 4);
  CHECK(bytes(words + "ragged=m gate=pairs activation=silu", KREG_OPERAND_OUT) == 10 * 3 * 2);
  CHECK(bytes(words + "ragged=k", KREG_OPERAND_B) == 7 * 6 * 2);
  CHECK(bytes(words + "ragged=k", KREG_OPERAND_OUT) == 4 * 10 * 6 * 2);
  CHECK(bytes(words + "ragged=k", KREG_OPERAND_ENDS) == 4 * 4);
  check_refusals(words, {{"a_rows=3", "a_rows"},
                         {"ragged=m a_batch_stride=70", "a_batch_stride"},
                         {"ragged=m out_layout=col", "out_layout"},
                         {"ragged=m m=2147483648", "m"},
                         {"ragged=m type=s8", "type"},
                         {"ragged=k bias=f32", "bias"},
                         {"gate=halves", "activation"},
                         {"gate=halves activation=silu n=7", "n"},
                         {"gate=halves activation=silu pre_activation=true", "pre_activation"}});
  check_refusals("op=conv n=1 c=8 k=8 size=4 filter=1", {{"gate=pairs", "gate"}, {"type=nf4", "type"}});
}

TEST_CASE("a complex or s32 product has two scalars on the device, of its own kind") {
  for (const auto& [type, factor] :
       {std::pair{"cf16", KREG_TYPE_CF32}, {"cf64", KREG_TYPE_CF64}, {"s8", KREG_TYPE_S32}}) {
    const Problem gemm = problem(std::string("m=4 n=8 k=16 device_scalars=true type=") + type);
    CHECK(operand_type(gemm, KREG_OPERAND_DEVICE_BETA) == factor);
    CHECK(operand_type(gemm, KREG_OPERAND_A_SCALE) == KREG_TYPE_NONE);
  }
}

TEST_CASE("what is not read has no bytes") {
  CHECK(bytes("m=3 n=5 k=7", KREG_OPERAND_C) == 0);
  CHECK(bytes("m=3 n=5 k=7 alpha=0", KREG_OPERAND_A) == 0);
  CHECK(bytes("m=3 n=5 k=0", KREG_OPERAND_B) == 0);
  CHECK(bytes("m=0 n=5 k=7", KREG_OPERAND_B) == 0);
  CHECK(bytes("op=conv pass=wgrad n=0 c=2 k=2 size=4 filter=3", KREG_OPERAND_OUT) == 12 * 2);
}

TEST_CASE("a convolution's derived keys") {
  const Problem conv = problem("op=dwconv n=1 c=8 multiplier=2 size=16 filter=5 stride=2 pad=1 layout=nwc");
  CHECK(conv.axes == 1);
  CHECK(conv.groups == 8);
  CHECK(conv.k == 16);
  CHECK(conv.pad_end[0] == 1);
  CHECK(conv.out_layout == KREG_LAYOUT_NHWC);
  CHECK(kreg_output_size(&conv, 0) == 7);
  CHECK(kreg_output_size(&conv, 1) == 1);
  CHECK(kreg_output_size(&conv, 2) == 1);
}

TEST_CASE("a bad gemm is refused, naming the key") {
  check_refusals("", {{"m=1 n=1", "k"}, {"m=1 k=1", "n"}});
  check_refusals("m=4 n=8 k=16", {{"batch=2 out_batch_stride=0", "out_batch_stride"},
                                  {"heads=2 out_head_stride=8", "out_head_stride"},
                                  {"type=cf32 planar=true out_plane_stride=31", "out_plane_stride"},
                                  {"lda=15", "lda"},
                                  {"b_layout=col ldb=8", "ldb"},
                                  {"ldc=7", "ldc"},
                                  {"out_layout=col32 ldo=127", "ldo"},
                                  {"m=4294967296 n=4294967296", "n"},
                                  {"batch=4611686018427387904", "batch"},
                                  {"lda=4611686018427387904", "lda"},
                                  {"batch=2 b_batch_stride=4611686018427387904", "b_batch_stride"},
                                  {"a_plane_stride=64", "a_plane_stride"},
                                  {"out_layout=nhwc", "out_layout"},
                                  {"align=12", "align"},
                                  {"filter=3", "filter"},
                                  {"pass=dgrad", "pass"}});
}

TEST_CASE("types and epilogues that mean nothing are refused, naming the key") {
  check_refusals("m=4 n=8 k=16", {{"type=u64", "type"},
                                  {"b_type=bf16", "b_type"},
                                  {"type=b1 b_type=s8", "b_type"},
                                  {"type=b1 out_type=b1", "out_type"},
                                  {"out_type=cf32", "out_type"},
                                  {"type=cf32 c_type=f32", "c_type"},
                                  {"type=f32 acc_type=f16", "acc_type"},
                                  {"fast_accum=true", "fast_accum"},
                                  {"bit_op=and", "bit_op"},
                                  {"bias=cf32", "bias"},
                                  {"alpha=nan", "alpha"},
                                  {"beta=-1e39", "beta"},
                                  {"beta_imag=1", "beta_imag"},
                                  {"conj_b=true", "conj_b"},
                                  {"planar=true", "planar"},
                                  {"type=cf32 activation=relu", "activation"},
                                  {"type=f16 out_type=s32 alpha=1e39", "alpha"},
                                  {"type=cf32 out_scale=2", "out_scale"},
                                  {"a_zero=1", "a_zero"},
                                  {"type=b1 a_zero=1", "a_zero"},
                                  {"type=u8 a_zero=-1", "a_zero"},
                                  {"type=u8 b_type=s8 b_zero=128", "b_zero"},
                                  {"type=s8 out_type=u4 out_zero=16", "out_zero"}});
}

TEST_CASE("a factor may exceed f32 where it is not applied in f32") {
  for (const char* type : {"f64", "cf64", "s8"}) {
    CHECK(problem(std::string("m=4 n=8 k=16 alpha=1e39 type=") + type).alpha == 1e39);
  }
}

TEST_CASE("a bad convolution is refused, naming the key") {
  check_refusals("op=conv n=1 c=8 k=8", {{"filter=3", "size"}, {"size=3", "filter"}});
  check_refusals("op=conv n=1 c=8 k=12 size=8,8 filter=3", {{"groups=8", "groups"},
                                                            {"dilation=4", "filter"},
                                                            {"size=8,8,8 pad=1,1", "pad"},
                                                            {"stride=0", "stride"},
                                                            {"size=4294967296,4294967296", "size"},
                                                            {"pad=9223372036854775807", "pad"},
                                                            {"layout=nchw32", "c"},
                                                            {"layout=nchw4 out_layout=nchw32", "k"},
                                                            {"layout=nchw4 groups=4", "groups"},
                                                            {"out_layout=row", "out_layout"},
                                                            {"w_type=f32", "w_type"},
                                                            {"in_zero=3", "in_zero"},
                                                            {"pass=wgrad type=u8 w_type=s8", "w_type"},
                                                            {"pass=wgrad bias=f32", "bias"},
                                                            {"pass=wgrad row_scale=true", "row_scale"},
                                                            {"multiplier=2", "multiplier"},
                                                            {"op=dwconv", "k"},
                                                            {"op=dwconv k=8 groups=4", "groups"},
                                                            {"mask=true", "mask"},
                                                            {"m=4", "m"}});
}

TEST_CASE("strides, padding and dilation have limits") {
  const std::string conv = "op=conv n=1 c=8 k=8 size=4,4,4 filter=1";
  for (const std::string key : {"stride", "pad", "pad_end", "dilation"}) {
    CHECK_NOTHROW(problem(conv + " " + key + "=2147483647,1,1"));
    CHECK_HOLDS(failure([&] { problem(conv + " " + key + "=1,1,2147483648"); }), "to 2147483647, not");
  }
  CHECK_NOTHROW(problem(conv + " stride=2097151"));
  CHECK(failure([&] { problem(conv + " stride=2097152"); }) == "stride: the product over all axes must be under 2^63");
  check_refusals("op=conv n=1 c=1024 k=1 size=1,1024,1024 filter=1",
                 {{"stride=2147483647,1,1", "stride"}, {"dilation=2147483647,1,1", "dilation"}});
  Problem given = problem(conv);
  given.dilation[1] = int64_t{1} << 61;
  CHECK_HOLDS(failure([&] { resolve(given); }), "dilation: must be at most 2147483647");
}

TEST_CASE("a struct is held to the same limits as text") {
  const auto refused = [](const Problem& given) { return failure([&] { resolve(given); }); };
  CHECK_HOLDS(refused({.op = static_cast<kreg_op>(99)}), "op: must be one of");
  CHECK_HOLDS(refused({.type = static_cast<kreg_type>(-5), .m = 1, .n = 1, .k = 1}), "type: must be one of");
  CHECK_HOLDS(refused({.m = -2, .n = 1, .k = 1}), "m: must be at least 0");
  CHECK_HOLDS(refused({.m = 1, .n = 1, .k = 1, .batch = KREG_AUTO}), "batch: must be at least 0");
  CHECK_HOLDS(refused({.op = KREG_OP_CONV, .axes = 4}), "axes: must be at most 3");
}

Problem conv_of_two_axes() { return {.op = KREG_OP_CONV, .n = 1, .c = 1, .k = 1, .size = {8, 8}, .filter = {3, 3}}; }

TEST_CASE("an entry past the axes is refused, naming the key") {
  using Entries = decltype(&Problem::size);
  for (const auto& [key, entries] : {std::pair<std::string, Entries>{"size", &Problem::size},
                                     {"filter", &Problem::filter},
                                     {"stride", &Problem::stride},
                                     {"pad", &Problem::pad},
                                     {"pad_end", &Problem::pad_end},
                                     {"dilation", &Problem::dilation}}) {
    Problem conv = conv_of_two_axes();
    (conv.*entries)[2] = key.starts_with("pad") ? 1 : 2;
    CHECK_HOLDS(failure([&] { resolve(conv); }), key + ": has a value for axis 3, but axes is 2");
  }
  Problem line = conv_of_two_axes();
  line.axes = 1;
  CHECK_HOLDS(failure([&] { resolve(line); }), "size: has a value for axis 2, but axes is 1");
}

TEST_CASE("past the axes, zeros, defaults and resolved entries are neutral") {
  Problem conv = conv_of_two_axes();
  conv.stride[2] = conv.dilation[2] = conv.pad_end[2] = 0;
  const std::string words = "op=conv type=f16 n=1 c=1 k=1 size=8,8 filter=3";
  CHECK(to_words(conv) == words);
  CHECK(to_words(resolve(conv)) == words);
  conv.size[2] = conv.filter[2] = conv.pad_end[2] = KREG_AUTO;
  CHECK(to_words(conv) == words);
}

TEST_CASE("one value in an initialiser is the first axis's, and in text every axis's") {
  const Problem conv =
      resolve({.op = KREG_OP_CONV, .n = 1, .c = 1, .k = 1, .size = {8, 8}, .filter = {3, 3}, .pad = {1}});
  CHECK(to_words(conv).ends_with(" pad=1,0"));
  CHECK(problem("op=conv n=1 c=1 k=1 size=8,8 filter=3 pad=1").pad[1] == 1);
}

TEST_CASE("an edited copy of a workload's problem keeps its derived keys") {
  Problem conv = problem("op=conv n=1 c=1 k=1 size=8 filter=3 pad=1");
  conv.pad[0] = 2;
  CHECK(resolve(conv).pad_end[0] == 1);
  conv.pad_end[0] = KREG_AUTO;
  CHECK(resolve(conv).pad_end[0] == 2);
}

TEST_CASE("outputs are refused exactly when two elements coincide") {
  std::mt19937 random(1);
  const auto up_to = [&](int64_t most) { return static_cast<int64_t>(random() % (most + 1)); };
  int accepted = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    Problem gemm{.m = 1 + up_to(3), .n = 1 + up_to(2), .k = 1, .batch = 1 + up_to(3), .heads = 1 + up_to(2)};
    gemm.ldo = gemm.n + up_to(12);
    gemm.out_head_stride = up_to(24);
    gemm.out_batch_stride = up_to(40);
    const int64_t count = gemm.m * gemm.n * gemm.heads * gemm.batch;
    std::set<int64_t> offsets;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t matrix = i / gemm.n / gemm.m;
      offsets.insert(i % gemm.n + i / gemm.n % gemm.m * gemm.ldo + matrix % gemm.heads * gemm.out_head_stride +
                     matrix / gemm.heads * gemm.out_batch_stride);
    }
    Problem resolved;
    const bool valid = kreg_problem_resolve(&gemm, &resolved) == KREG_OK;
    REQUIRE(valid == (std::ssize(offsets) == count));
    accepted += valid ? 1 : 0;
  }
  CHECK(accepted > 500);
  CHECK(accepted < 2500);
}

}  // namespace
}  // namespace kreg::test
