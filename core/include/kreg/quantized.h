/* The `tiled` layout, in which quantised weights keep their codes. It is a stored format, and will not change.

   The weights have n columns and a depth of k. n is padded to a multiple of 16 and k to a multiple of 64, with codes of
   0. A strip is 16 columns at all depths, and the strips follow each other. A strip is a run of 512-byte blocks, each
   64 deep with 4-bit codes and 32 deep with 8-bit ones. A block has 16 bytes for each thread of a warp, in the order in
   which tensor cores take an operand from registers: thread 4 * pair + quad has the columns 2 * pair and 2 * pair + 1,
   and of each 16 of depth those at 8 * half + 2 * quad + odd. Neighbours in depth lie 16 bits apart.

   As a permutation of the padded codes [n][k], where two 4-bit codes share a byte and the first is the low nibble:

     4 bits   [strip][pair 8][side 2] [block][step 4][half 2][quad 4][odd 2]
           -> [strip][block][pair][quad][step][odd][half][side]
     8 bits   [strip][pair 8][side 2] [block][step 2][half 2][quad 4][odd 2]
           -> [strip][block][pair][quad][step][half][odd][side] */
#ifndef KREG_QUANTIZED_H
#define KREG_QUANTIZED_H

#include <kreg/problem.h>

#define KREG_TILED_COLUMNS 16 /* of a strip */
#define KREG_TILED_DEPTH 64   /* k is padded to a multiple of this */
#define KREG_TILED_BLOCK_BYTES 512

#if defined(__CUDACC__)
#define KREG_INLINE __host__ __device__ constexpr
#elif defined(__cplusplus)
#define KREG_INLINE constexpr
#else
#define KREG_INLINE static inline
#endif

/* n and k with their padding. */
KREG_INLINE int64_t kreg_tiled_columns(int64_t n) {
  return (n + KREG_TILED_COLUMNS - 1) / KREG_TILED_COLUMNS * KREG_TILED_COLUMNS;
}
KREG_INLINE int64_t kreg_tiled_depth(int64_t k) {
  return (k + KREG_TILED_DEPTH - 1) / KREG_TILED_DEPTH * KREG_TILED_DEPTH;
}

/* The size of one matrix whose codes have 4 or 8 `bits`. */
KREG_INLINE int64_t kreg_tiled_bytes(int bits, int64_t n, int64_t k) {
  return kreg_tiled_columns(n) / 8 * kreg_tiled_depth(k) * bits;
}

/* How many codes lie before the one at `column` and `depth`, in a matrix that is k deep. */
KREG_INLINE int64_t kreg_tiled_index(int bits, int64_t k, int64_t column, int64_t depth) {
  const int64_t thread_codes = 128 / bits, block_depth = 2 * thread_codes;
  const int64_t strip = column / KREG_TILED_COLUMNS, pair = column / 2 % 8, side = column % 2;
  const int64_t block = depth / block_depth, step = depth % block_depth / 16;
  const int64_t half = depth / 8 % 2, quad = depth / 2 % 4, odd = depth % 2;
  const int64_t in_step = (bits == 4 ? 4 * odd + 2 * half : 4 * half + 2 * odd) + side;
  return (strip * kreg_tiled_depth(k) + block * block_depth) * KREG_TILED_COLUMNS + (4 * pair + quad) * thread_codes +
         8 * step + in_step;
}

/* What a code of e2m1 or nf4, from 0 to 15, stands for. nf4's values are quantiles of the normal distribution. */
KREG_INLINE float kreg_table_value(kreg_type type, int code) {
  const float e2m1[] = {0.0F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 4.0F, 6.0F};
  const float nf4[] = {-1.0F,         -0.696192801F, -0.525073051F, -0.394917488F, -0.284441382F, -0.18477343F,
                       -0.091050036F, 0.0F,          0.0795803F,    0.160930201F,  0.246112302F,  0.337915242F,
                       0.440709829F,  0.562617004F,  0.722956836F,  1.0F};
  if (type == KREG_TYPE_NF4) return nf4[code];
  return code < 8 ? e2m1[code] : -e2m1[code - 8];
}

#undef KREG_INLINE

#endif
