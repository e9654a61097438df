// Where gemm's elements lie: literal cases, and three nested loops over the documented layouts.
#include "run.hpp"

namespace kreg::test {
namespace {

int64_t place(kreg_layout layout, int64_t ld, int64_t r, int64_t c) {
  switch (layout) {
    case KREG_LAYOUT_ROW: return r * ld + c;
    case KREG_LAYOUT_COL: return c * ld + r;
    case KREG_LAYOUT_ROW32: return r / 32 * ld + c * 32 + r % 32;
    case KREG_LAYOUT_COL32: return c / 32 * ld + r * 32 + c % 32;
    case KREG_LAYOUT_ROW64: return r / 64 * ld + c * 64 + r % 64;
    default: return c / 64 * ld + r * 64 + c % 64;
  }
}

// For f32 with beta = 1. The output starts as scattered values too, which its gaps must keep.
void check_against_loops(const Oracle& oracle, const Problem& p) {
  INFO(to_words(p));
  const auto values = [&](kreg_operand operand) {
    return scattered_values(operand_bytes(p, operand) / sizeof(float), operand);
  };
  const F32 a = values(KREG_OPERAND_A);
  const F32 b = values(KREG_OPERAND_B);
  const F32 c = values(KREG_OPERAND_C);
  F32 out = values(KREG_OPERAND_OUT);
  const F32 got = oracle.out<F32>(p, {.a = a, .b = b, .c = c, .out = out});

  for (int64_t matrix = 0; matrix < p.batch * p.heads; ++matrix) {
    const auto start = [&](int64_t batch_stride, int64_t head_stride) {
      return matrix / p.heads * batch_stride + matrix % p.heads * head_stride;
    };
    const float* a_matrix = &a.at(start(p.a_batch_stride, p.a_head_stride));
    const float* b_matrix = &b.at(start(p.b_batch_stride, p.b_head_stride));
    for (int64_t i = 0; i < p.m; ++i) {
      for (int64_t j = 0; j < p.n; ++j) {
        float sum = c.at(start(p.c_batch_stride, p.c_head_stride) + place(p.out_layout, p.ldc, i, j));
        for (int64_t l = 0; l < p.k; ++l) {
          sum += a_matrix[place(p.a_layout, p.lda, i, l)] * b_matrix[place(p.b_layout, p.ldb, l, j)];
        }
        out.at(start(p.out_batch_stride, p.out_head_stride) + place(p.out_layout, p.ldo, i, j)) = sum;
      }
    }
  }
  CHECK(got == out);
}

ON_EACH_DEVICE("1 2 3 / 4 5 6 times 7 8 / 9 10 / 11 12") {
  const std::string words = "op=gemm type=f32 m=2 n=2 k=3 ";
  CHECK(oracle.out<F32>(words, {.a = F32{1, 2, 3, 4, 5, 6}, .b = F32{7, 8, 9, 10, 11, 12}}) == F32{58, 64, 139, 154});
  CHECK(oracle.out<F32>(words + "a_layout=col b_layout=col out_layout=col",
                        {.a = F32{1, 4, 2, 5, 3, 6}, .b = F32{7, 9, 11, 8, 10, 12}}) == F32{58, 139, 64, 154});
}

ON_EACH_DEVICE("gemm's layouts, strides and batches") {
  for (const std::string words : {
           "m=5 n=7 k=3 a_layout=row,col b_layout=row,col out_layout=row,col lda=9 ldb=10 ldc=8 ldo=11",
           "m=130 n=131 k=35",
           "m=3 n=2 k=2100",
           "m=70 n=2 k=67 a_layout=row32,col32,row64,col64",
           "m=2 n=70 k=67 b_layout=row32,col32,row64,col64",
           "m=70 n=67 k=2 out_layout=row32,col32,row64,col64",
           "m=3 n=4 k=5 batch=2 heads=3",
           ("m=3 n=4 k=5 batch=2 heads=3 lda=15 a_head_stride=5 a_batch_stride=50 b_head_stride=0 b_batch_stride=21 "
            "c_head_stride=13 c_batch_stride=0 ldo=12 out_head_stride=4 out_batch_stride=40"),
       }) {
    for (const Problem& problem : problems_of("op=gemm type=f32 beta=1 " + words)) check_against_loops(oracle, problem);
  }
}

// (1+2i 3-i) times (2-i i / 4+3i -2). The results are NumPy's.
ON_EACH_DEVICE("complex products") {
  const std::string words = "op=gemm m=1 n=2 k=2 type=";
  Inputs inputs{.a = F32{1, 2, 3, -1}, .b = F32{2, -1, 0, 1, 4, 3, -2, 0}};
  CHECK(oracle.out<F32>(words + "cf32", inputs) == F32{19, 8, -8, 3});
  CHECK(oracle.out<F32>(words + "cf32 conj_a=true", inputs) == F32{9, 8, -4, -1});
  CHECK(oracle.out<F32>(words + "cf32 conj_b=true", inputs) == F32{9, -8, -4, 1});
  CHECK(oracle.out<F32>(words + "cf32 conj_a=true conj_b=true", inputs) == F32{19, -8, -8, -3});

  const std::string scalars = " alpha=2 alpha_imag=1 beta=0.5 beta_imag=-2";
  inputs.c = F32{1, 1, 2, -3};
  CHECK(oracle.out<F32>(words + "cf32" + scalars, inputs) == F32{32.5, 33.5, -24, -7.5});
  CHECK(
      oracle.out<F64>(words + "cf64 planar=true a_plane_stride=3 c_plane_stride=4 out_plane_stride=3" + scalars,
                      {.a = F64{1, 3, 99, 2, -1}, .b = F64{2, 0, 4, -2, -1, 1, 3, 0}, .c = F64{1, 2, 99, 99, 1, -3}}) ==
      F64{32.5, -24, 0, 33.5, -7.5});

  // (1+2i)(3-i) = 5+5i
  CHECK(oracle.out<U16>("op=gemm m=1 n=1 k=1 type=cf16", {.a = U16{0x3c00, 0x4000}, .b = U16{0x4200, 0xbc00}}) ==
        U16{0x4500, 0x4500});
}

}  // namespace
}  // namespace kreg::test
