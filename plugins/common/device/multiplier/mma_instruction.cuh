// One product of 16 x 8 sums over 32 bytes of depth, from whatever mma.sync shapes the architecture has.
#pragma once

#include "common/device/ptx/ptx.cuh"
#include "common/types.hpp"

namespace kreg {

// Of the four words of A, odd ones are the lower eight rows and the last two the second half of the depth.
using Words = Vector<uint32_t, 4>;

// An instruction's name must be a string literal, so these are macros.
#define KREG_MMA_16X8(name, sum)                                                        \
  asm("mma.sync.aligned." name " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : sum(sums[0]), sum(sums[1]), sum(sums[2]), sum(sums[3])                          \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
#define KREG_MMA_8X8(name) \
  asm("mma.sync.aligned." name " {%0,%1}, {%2}, {%3}, {%0,%1};" : "+r"(sums[0]), "+r"(sums[1]) : "r"(a), "r"(b))

KREG_DEVICE void mma_f16(float* sums, const Words& a, const uint32_t* b) {
#if __CUDA_ARCH__ >= 800
  KREG_MMA_16X8("m16n8k16.row.col.f32.f16.f16.f32", "+f");
#else
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(b[half]));
  }
#endif
}

// The same into two pairs of f16 sums.
KREG_DEVICE void mma_half_sums(uint32_t* pairs, const Words& a, const uint32_t* b) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0,%1}, {%2,%3,%4,%5}, {%6,%7}, {%0,%1};"
      : "+r"(pairs[0]), "+r"(pairs[1])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#else
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    asm("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0,%1}, {%2,%3}, {%4}, {%0,%1};"
        : "+r"(pairs[0]), "+r"(pairs[1])
        : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(b[half]));
  }
#endif
}

// Bytes 2 * half and 2 * half + 1 of a word, as two f16, exactly.
template <kreg_type Type>
KREG_DEVICE uint32_t fp8_pair_to_f16(uint32_t word, int half) {
  const uint32_t high_bytes = __byte_perm(word, 0, half == 0 ? 0x1404 : 0x3424);
  if constexpr (Type == KREG_TYPE_E5M2) {
    return high_bytes;
  } else {
    // One bit further down, an e4m3 is an f16 that is 2^8 too small. Only its NaN carries into the exponent's top bit.
    const uint32_t magnitudes = high_bytes >> 1 & 0x3f803f80;
    uint32_t pair = (high_bytes & 0x80008000) | magnitudes | ((magnitudes + 0x00800080) & 0x40004000);
    asm("mul.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(0x5c005c00));
    return pair;
  }
}

template <kreg_type A, kreg_type B>
KREG_DEVICE void mma_fp8(float* whole_sums, const Words& a, const uint32_t* b) {
#if __CUDA_ARCH__ >= 890
  // The tensor cores' own fp8 sums are short, so they start from zero each time.
  constexpr bool a_e4m3 = A == KREG_TYPE_E4M3;
  constexpr bool b_e4m3 = B == KREG_TYPE_E4M3;
  float sums[4] = {};
  if constexpr (a_e4m3 && b_e4m3) KREG_MMA_16X8("m16n8k32.row.col.f32.e4m3.e4m3.f32", "+f");
  if constexpr (a_e4m3 && !b_e4m3) KREG_MMA_16X8("m16n8k32.row.col.f32.e4m3.e5m2.f32", "+f");
  if constexpr (!a_e4m3 && b_e4m3) KREG_MMA_16X8("m16n8k32.row.col.f32.e5m2.e4m3.f32", "+f");
  if constexpr (!a_e4m3 && !b_e4m3) KREG_MMA_16X8("m16n8k32.row.col.f32.e5m2.e5m2.f32", "+f");
#pragma unroll
  for (int i = 0; i < 4; ++i) whole_sums[i] += sums[i];
#else
  // This shuffles the depth, but in the same way for both operands.
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const uint32_t upper = a[2 * half];
    const uint32_t lower = a[2 * half + 1];
    const Words wide_a{{fp8_pair_to_f16<A>(upper, 0), fp8_pair_to_f16<A>(lower, 0), fp8_pair_to_f16<A>(upper, 1),
                        fp8_pair_to_f16<A>(lower, 1)}};
    const uint32_t wide_b[] = {fp8_pair_to_f16<B>(b[half], 0), fp8_pair_to_f16<B>(b[half], 1)};
    mma_f16(whole_sums, wide_a, wide_b);
  }
#endif
}

KREG_DEVICE void add_hamming_distances(int32_t* sums, uint32_t a, uint32_t b) {
  KREG_MMA_8X8("m8n8k128.row.col.s32.b1.b1.s32.xor.popc");
}

// Turing's shape: 8 x 8 sums over 16 bytes.
template <kreg_type A, kreg_type B>
KREG_DEVICE void mma_integer_quarter(int32_t* sums, uint32_t a, uint32_t b) {
  if constexpr (A == KREG_TYPE_S8 && B == KREG_TYPE_S8) KREG_MMA_8X8("m8n8k16.row.col.s32.s8.s8.s32");
  if constexpr (A == KREG_TYPE_S8 && B == KREG_TYPE_U8) KREG_MMA_8X8("m8n8k16.row.col.s32.s8.u8.s32");
  if constexpr (A == KREG_TYPE_U8 && B == KREG_TYPE_S8) KREG_MMA_8X8("m8n8k16.row.col.s32.u8.s8.s32");
  if constexpr (A == KREG_TYPE_U8 && B == KREG_TYPE_U8) KREG_MMA_8X8("m8n8k16.row.col.s32.u8.u8.s32");
  if constexpr (A == KREG_TYPE_B1) {
    // Turing has only xor: 2 popc(a & b) = popc(a) + popc(b) - popc(a ^ b). Products share the first two.
    int32_t in_a[2] = {}, in_b[2] = {}, in_one[2] = {};
    add_hamming_distances(in_a, a, 0);
    add_hamming_distances(in_b, 0, b);
    add_hamming_distances(in_one, a, b);
#pragma unroll
    for (int i = 0; i < 2; ++i) sums[i] += (in_a[i] + in_b[i] - in_one[i]) >> 1;
  }
}

template <kreg_type A, kreg_type B>
KREG_DEVICE void mma_integer(int32_t* sums, const Words& a, const uint32_t* b) {
#if __CUDA_ARCH__ >= 800
  if constexpr (A == KREG_TYPE_S8 && B == KREG_TYPE_S8) KREG_MMA_16X8("m16n8k32.row.col.s32.s8.s8.s32", "+r");
  if constexpr (A == KREG_TYPE_S8 && B == KREG_TYPE_U8) KREG_MMA_16X8("m16n8k32.row.col.s32.s8.u8.s32", "+r");
  if constexpr (A == KREG_TYPE_U8 && B == KREG_TYPE_S8) KREG_MMA_16X8("m16n8k32.row.col.s32.u8.s8.s32", "+r");
  if constexpr (A == KREG_TYPE_U8 && B == KREG_TYPE_U8) KREG_MMA_16X8("m16n8k32.row.col.s32.u8.u8.s32", "+r");
  if constexpr (A == KREG_TYPE_B1) KREG_MMA_16X8("m16n8k256.row.col.s32.b1.b1.s32.and.popc", "+r");
#else
#pragma unroll
  for (int i = 0; i < 4; ++i) mma_integer_quarter<A, B>(sums + i % 2 * 2, a[i], b[i / 2]);
#endif
}

// The instruction ignores the bits below tf32's, which would make sums 0.1% small and some NaNs infinite. This rounds
// to nearest, ties to even, as TMA does for wgmma.
KREG_DEVICE uint32_t rounded_for_tf32_mma(uint32_t bits) {
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
  return bits;
#else
  // Adds half a step, or just under half to an even number. Integer arithmetic would need a test for NaN, and runs at
  // half the rate. A subnormal number has no exponent to scale by, and is still cut short.
  const float fraction = fmaf(__uint_as_float(bits & 0x2000), 0x1p113F, 0x1p-11F - 0x1p-23F);
  return __float_as_uint(__fmaf_rz(__uint_as_float(bits & 0xff800000), fraction, __uint_as_float(bits)));
#endif
}

// Adds to four sums the product of four words of A and two of B. bf16 and tf32 need sm_80.
template <kreg_type A, kreg_type B>
KREG_DEVICE void mma(Accumulator<A>* sums, const Words& a, const uint32_t* b) {
  if constexpr (is_integer(A)) {
    mma_integer<A, B>(sums, a, b);
  } else if constexpr (is_fp8(A)) {
    mma_fp8<A, B>(sums, a, b);
  } else if constexpr (A == KREG_TYPE_F16) {
    mma_f16(sums, a, b);
  } else if constexpr (A == KREG_TYPE_BF16) {
    KREG_MMA_16X8("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
  } else {
    static_assert(A == KREG_TYPE_TF32);
    KREG_MMA_16X8("m16n8k8.row.col.f32.tf32.tf32.f32", "+f");
  }
}

#undef KREG_MMA_16X8
#undef KREG_MMA_8X8

// Needs sm_80, whose shape runs at half speed on Hopper.
KREG_DEVICE void mma_f64(double* sums, double upper_a, double lower_a, double b) {
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
      : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
      : "d"(upper_a), "d"(lower_a), "d"(b));
#else
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
        : "+d"(sums[2 * half]), "+d"(sums[2 * half + 1])
        : "d"(half == 0 ? upper_a : lower_a), "d"(b));
  }
#endif
}

}  // namespace kreg
