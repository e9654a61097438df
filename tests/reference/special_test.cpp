// Quantised weights, block scales, gates and experts, on numbers worked out by hand.
#include <kreg/quantized.h>

#include <cmath>

#include "run.hpp"

namespace kreg::test {
namespace {

// `codes` is n x k.
U8 tiled(int bits, int64_t k, const U8& codes) {
  const int64_t n = std::ssize(codes) / k;
  U8 bytes(kreg_tiled_bytes(bits, n, k));
  for (int64_t i = 0; i < n * k; ++i) {
    const int64_t bit = kreg_tiled_index(bits, k, i / k, i % k) * bits;
    bytes[bit / 8] |= codes[i] << bit % 8;
  }
  return bytes;
}

ON_EACH_DEVICE("each code stands for its value") {
  const auto values = [&](const std::string& type, int bits, const U8& codes) {
    const std::string words = "type=f32 m=1 k=1 b_layout=tiled scale_type=f32 b_type=" + type;
    return oracle.out<F32>(
        words + " n=" + std::to_string(codes.size()),
        {.a = F32{1}, .b = tiled(bits, 1, codes), .later = {{KREG_OPERAND_B_GROUP_SCALES, F32(codes.size(), 1)}}});
  };
  CHECK(values("u4 b_zero=8", 4, {0, 8, 15}) == F32{-8, 0, 7});
  CHECK(values("s8", 8, {0x80, 0xff, 0x7f}) == F32{-128, -1, 127});
  CHECK(values("e4m3", 8, {0x01, 0x38, 0xfe}) == F32{0x1p-9, 1, -448});
  CHECK(values("e2m1", 4, {0, 1, 2, 3, 4, 5, 6, 7, 9, 15}) == F32{0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.5, -6});
  CHECK(values("nf4", 4, {0, 1, 7, 8, 15}) == F32{-1, -0.6961928009986877F, 0, 0.07958029955625534F, 1});
}

ON_EACH_DEVICE("each group has its scale and its offset, and the last may be short") {
  // The first group's codes are 1 and 2, in the two columns, and the second's single ones are 3 and 4.
  U8 codes(2 * 17, 1);
  std::fill(codes.begin() + 17, codes.end(), 2);
  codes[16] = 3;
  codes[33] = 4;
  const auto product = [&](const std::string& words, const Bytes& scales, const Bytes& offsets) {
    return oracle.out<F32>("type=f32 m=1 n=2 k=17 b_layout=tiled b_type=u4 group_size=16 " + words,
                           {.a = F32(17, 1),
                            .b = tiled(4, 17, codes),
                            .later = {{KREG_OPERAND_B_GROUP_SCALES, scales}, {KREG_OPERAND_B_GROUP_OFFSETS, offsets}}});
  };
  const F32 scales{1, 2, 100, 1000};
  CHECK(product("scale_type=f32", scales, {}) == F32{16 + 300, 64 + 4000});
  CHECK(product("scale_type=f32 group_offset=zero", scales, U8{0, 1, 2, 5}) == F32{16 + 100, 32 - 1000});
  CHECK(product("scale_type=f32 group_offset=min", scales, F32{1, 0, 0, -7}) == F32{32 + 300, 64 + 3993});
  CHECK(product("scale_type=e8m0", U8{127, 126, 130, 128}, {}) == F32{16 + 24, 16 + 8});
}

ON_EACH_DEVICE("block scales lie along the rows of a, and along n or k of b") {
  constexpr uint8_t one = 0x38;
  const auto corners = [&](const std::string& columns, const F32& b_scales) {
    const F32 out = oracle.out<F32>(
        "type=e4m3 out_type=f32 m=2 n=129 k=129 scale_type=f32 group_columns=" + columns,
        {.a = U8(2 * 129, one),
         .b = U8(129 * 129, one),
         .later = {{KREG_OPERAND_A_GROUP_SCALES, F32{1, 2, 3, 5}}, {KREG_OPERAND_B_GROUP_SCALES, b_scales}}});
    return F32{out[0], out[128], out[129], out[257]};
  };
  const F32 expected{128 + 30, 12800 + 3000, 256 + 50, 25600 + 5000};
  CHECK(corners("128", {1, 10, 100, 1000}) == expected);
  F32 by_column(2 * 129, 1);
  by_column[128] = 100;
  by_column[129] = 10;
  by_column[257] = 1000;
  CHECK(corners("1", by_column) == expected);
}

ON_EACH_DEVICE("a gate is activated after its scales and bias, and multiplies its partner") {
  const auto silu = [](double x) { return x / (1 + std::exp(-x)); };
  const Inputs inputs{.a = F32{2}, .b = F32{1, 2, 3, 4}, .bias = F32{0, -5, 1, 0}, .col_scale = F32{1, 1, 1, 0.5}};
  const std::string words = "type=f32 m=1 n=4 k=1 activation=silu bias=f32 col_scale=true gate=";
  CHECK(oracle.out<F32>(words + "halves", inputs) == F32{float(silu(2) * 7), float(silu(-1) * 4)});
  CHECK(oracle.out<F32>(words + "pairs", inputs) == F32{float(silu(2) * -1), float(silu(7) * 4)});
}

ON_EACH_DEVICE("each expert has its rows, weights and bias, and the rows past the last end are not written") {
  const auto product = [&](const S32& ends) {
    return oracle.out<F32>("type=f32 m=4 n=1 k=1 batch=3 ragged=m bias=f32", {.a = F32{1, 2, 3, 4},
                                                                              .b = F32{10, 100, 1000},
                                                                              .out = F32(4, -1),
                                                                              .bias = F32{1, 2, 3},
                                                                              .later = {{KREG_OPERAND_ENDS, ends}}});
  };
  CHECK(product({1, 1, 3}) == F32{11, 2003, 3003, -1});
  CHECK(product({2, 1, 99}) == F32{11, 21, 3003, 4003});
  CHECK(product({-5, 3, INT32_MIN}) == F32{102, 202, 302, -1});
}

ON_EACH_DEVICE("an index picks the rows of a, within their range") {
  CHECK(oracle.out<F32>("type=f32 m=4 n=1 k=1 ragged=m a_rows=3 row_scale=true",
                        {.a = F32{1, 2, 3},
                         .b = F32{10},
                         .row_scale = F32{1, 1, 1, 2},
                         .later = {{KREG_OPERAND_ENDS, S32{4}}, {KREG_OPERAND_ROW_INDEX, S32{1, -1, 3, 1}}}}) ==
        F32{20, 10, 30, 40});
}

ON_EACH_DEVICE("with ragged=k an empty expert gives zeros, and what follows the last end does not count") {
  CHECK(oracle.out<F32>("type=f32 m=1 n=1 k=4 batch=3 ragged=k", {.a = F32{1, 2, 3, not_a_number},
                                                                  .b = F32{10, 100, 1000, inf},
                                                                  .out = F32(3, -1),
                                                                  .later = {{KREG_OPERAND_ENDS, S32{2, 2, 3}}}}) ==
        F32{210, 0, 3000});
}

}  // namespace
}  // namespace kreg::test
