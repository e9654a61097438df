/* What to compute: one struct whose fields are the keys of docs/operations.md, under the same names. */
#ifndef KREG_PROBLEM_H
#define KREG_PROBLEM_H

#include <stddef.h>
#include <stdint.h>

/* Structs start with their size. They grow only past their earlier size, by fields that default to zero, so any mix
   of releases agrees on what they share. Enumerations gain values only at the end.

   C++ gets a struct's defaults from its declaration. C gets them from kreg_problem_init, kreg_scalars_init and
   kreg_call_init, and starts any other struct as zeros with its struct_size. */

/* These two macros and KREG_API serve kreg's own declarations, and are no part of the API. */
#ifdef __cplusplus
#define KREG_DEFAULT(...) = __VA_ARGS__
#define KREG_INT32 : int32_t
extern "C" {
#else
#define KREG_DEFAULT(...)
#define KREG_INT32
#endif

/* In an integer key: derive the value from the other keys. */
#define KREG_AUTO (-1)
#define KREG_MAX_AXES 3

typedef enum kreg_op KREG_INT32 {
  KREG_OP_GEMM,
  KREG_OP_CONV,
  KREG_OP_DWCONV,
  /* The collectives, which run on a communicator: see communicator.h. */
  KREG_OP_ALL_REDUCE,
  KREG_OP_REDUCE,
  KREG_OP_REDUCE_SCATTER,
  KREG_OP_ALL_GATHER,
  KREG_OP_BROADCAST,
  KREG_OP_SENDRECV
} kreg_op;

typedef enum kreg_type KREG_INT32 {
  KREG_TYPE_NONE, /* not given: derived, or absent for `bias` */
  KREG_TYPE_F16,
  KREG_TYPE_BF16,
  KREG_TYPE_TF32,
  KREG_TYPE_F32,
  KREG_TYPE_F64,
  KREG_TYPE_E4M3,
  KREG_TYPE_E5M2,
  KREG_TYPE_CF16,
  KREG_TYPE_CF32,
  KREG_TYPE_CF64,
  KREG_TYPE_S8,
  KREG_TYPE_U8,
  KREG_TYPE_S4,
  KREG_TYPE_U4,
  KREG_TYPE_B1,
  KREG_TYPE_S32,
  KREG_TYPE_U32,
  KREG_TYPE_S64,
  KREG_TYPE_U64,
  /* Only for quantised weights: two kinds of 4-bit code, and a scale that is a power of two. */
  KREG_TYPE_E2M1,
  KREG_TYPE_NF4,
  KREG_TYPE_E8M0
} kreg_type;

/* The tensor layouts serve one to three spatial axes: NCHW is also ncw and ncdhw. */
typedef enum kreg_layout KREG_INT32 {
  KREG_LAYOUT_NONE, /* not given: derived */
  KREG_LAYOUT_ROW,
  KREG_LAYOUT_COL,
  KREG_LAYOUT_ROW32,
  KREG_LAYOUT_COL32,
  KREG_LAYOUT_ROW64,
  KREG_LAYOUT_COL64,
  KREG_LAYOUT_NCHW,
  KREG_LAYOUT_NHWC,
  KREG_LAYOUT_NCHW4,
  KREG_LAYOUT_NCHW32,
  KREG_LAYOUT_NCHW64,
  KREG_LAYOUT_TILED /* of quantised weights: see quantized.h */
} kreg_layout;

typedef enum kreg_activation KREG_INT32 {
  KREG_ACTIVATION_NONE,
  KREG_ACTIVATION_RELU,
  KREG_ACTIVATION_HSWISH,
  KREG_ACTIVATION_GELU,
  KREG_ACTIVATION_GELU_TANH,
  KREG_ACTIVATION_SILU,
  KREG_ACTIVATION_RELU6,
  KREG_ACTIVATION_LEAKY_RELU,
  KREG_ACTIVATION_SIGMOID,
  KREG_ACTIVATION_HARDSIGMOID
} kreg_activation;

typedef enum kreg_reduction KREG_INT32 {
  KREG_REDUCTION_SUM,
  KREG_REDUCTION_PROD,
  KREG_REDUCTION_MIN,
  KREG_REDUCTION_MAX,
  KREG_REDUCTION_AVG,
  KREG_REDUCTION_PREMULSUM /* each rank scales its input by its own scalar */
} kreg_reduction;

typedef enum kreg_bit_op KREG_INT32 { KREG_BIT_OP_XOR, KREG_BIT_OP_AND } kreg_bit_op;
typedef enum kreg_split_mode KREG_INT32 { KREG_SPLIT_MODE_PARALLEL, KREG_SPLIT_MODE_SERIAL } kreg_split_mode;
typedef enum kreg_pass KREG_INT32 { KREG_PASS_FPROP, KREG_PASS_DGRAD, KREG_PASS_WGRAD } kreg_pass;
typedef enum kreg_mode KREG_INT32 { KREG_MODE_CROSS, KREG_MODE_CONVOLUTION } kreg_mode;

/* What each group of quantised weights has beside its scale. */
typedef enum kreg_group_offset KREG_INT32 {
  KREG_GROUP_OFFSET_NONE,
  KREG_GROUP_OFFSET_ZERO, /* a u8 that is taken from each code */
  KREG_GROUP_OFFSET_MIN   /* a number of the scale's type that is added to each weight */
} kreg_group_offset;

/* The side of a grouped product that `ends` cuts into a range for each batch. */
typedef enum kreg_ragged KREG_INT32 { KREG_RAGGED_NONE, KREG_RAGGED_M, KREG_RAGGED_K } kreg_ragged;

/* Which columns of a gated product are the gates: the first half, or the first of each pair. */
typedef enum kreg_gate KREG_INT32 { KREG_GATE_NONE, KREG_GATE_HALVES, KREG_GATE_PAIRS } kreg_gate;

typedef int32_t kreg_bool; /* 0 or 1 */

/* A key that does not belong to `op` must keep its default. Strides and leading dimensions count elements.
   The struct borrows the strings `plugin` and `kernel`, and so does every copy of it. */
typedef struct kreg_problem {
  size_t struct_size KREG_DEFAULT(sizeof(kreg_problem));
  kreg_op op KREG_DEFAULT(KREG_OP_GEMM);
  kreg_pass pass KREG_DEFAULT(KREG_PASS_FPROP);

  kreg_type type KREG_DEFAULT(KREG_TYPE_F16);
  kreg_type b_type KREG_DEFAULT(KREG_TYPE_NONE); /* `w_type` in the text of a convolution */
  kreg_type out_type KREG_DEFAULT(KREG_TYPE_NONE);
  kreg_type c_type KREG_DEFAULT(KREG_TYPE_NONE);
  kreg_type acc_type KREG_DEFAULT(KREG_TYPE_NONE);
  kreg_bool fast_accum KREG_DEFAULT(0);

  /* gemm: out is m x n, summed over k. conv: n images, c input and k output channels. */
  int64_t m KREG_DEFAULT(KREG_AUTO);
  int64_t n KREG_DEFAULT(KREG_AUTO);
  int64_t c KREG_DEFAULT(KREG_AUTO);
  int64_t k KREG_DEFAULT(KREG_AUTO);
  int64_t batch KREG_DEFAULT(1);
  int64_t heads KREG_DEFAULT(1);

  kreg_layout a_layout KREG_DEFAULT(KREG_LAYOUT_ROW);
  kreg_layout b_layout KREG_DEFAULT(KREG_LAYOUT_ROW);
  kreg_layout layout KREG_DEFAULT(KREG_LAYOUT_NCHW);
  kreg_layout out_layout KREG_DEFAULT(KREG_LAYOUT_NONE);

  /* conv and dwconv: the first `axes` entries count, outermost first, and none stands for the others: {1} is {1, 0, 0}.
     A later entry is refused unless it is 0, its default, or 1 in `size` and `filter`. */
  int32_t axes KREG_DEFAULT(2);
  kreg_mode mode KREG_DEFAULT(KREG_MODE_CROSS);
  int64_t size[KREG_MAX_AXES] KREG_DEFAULT({KREG_AUTO, KREG_AUTO, KREG_AUTO});
  int64_t filter[KREG_MAX_AXES] KREG_DEFAULT({KREG_AUTO, KREG_AUTO, KREG_AUTO});
  int64_t stride[KREG_MAX_AXES] KREG_DEFAULT({1, 1, 1});
  int64_t pad[KREG_MAX_AXES] KREG_DEFAULT({0, 0, 0});
  int64_t pad_end[KREG_MAX_AXES] KREG_DEFAULT({KREG_AUTO, KREG_AUTO, KREG_AUTO});
  int64_t dilation[KREG_MAX_AXES] KREG_DEFAULT({1, 1, 1});
  int64_t groups KREG_DEFAULT(KREG_AUTO);
  int64_t multiplier KREG_DEFAULT(1);

  /* gemm storage; packed unless given. The mask and the pre-activation are stored as the output is. */
  int64_t lda KREG_DEFAULT(KREG_AUTO);
  int64_t ldb KREG_DEFAULT(KREG_AUTO);
  int64_t ldc KREG_DEFAULT(KREG_AUTO);
  int64_t ldo KREG_DEFAULT(KREG_AUTO);
  int64_t a_batch_stride KREG_DEFAULT(KREG_AUTO);
  int64_t b_batch_stride KREG_DEFAULT(KREG_AUTO);
  int64_t c_batch_stride KREG_DEFAULT(KREG_AUTO);
  int64_t out_batch_stride KREG_DEFAULT(KREG_AUTO);
  int64_t a_head_stride KREG_DEFAULT(KREG_AUTO);
  int64_t b_head_stride KREG_DEFAULT(KREG_AUTO);
  int64_t c_head_stride KREG_DEFAULT(KREG_AUTO);
  int64_t out_head_stride KREG_DEFAULT(KREG_AUTO);
  /* With `planar`, every stride of the problem counts real numbers. */
  int64_t a_plane_stride KREG_DEFAULT(KREG_AUTO);
  int64_t b_plane_stride KREG_DEFAULT(KREG_AUTO);
  int64_t c_plane_stride KREG_DEFAULT(KREG_AUTO);
  int64_t out_plane_stride KREG_DEFAULT(KREG_AUTO);
  kreg_bool planar KREG_DEFAULT(0);
  kreg_bool conj_a KREG_DEFAULT(0);
  kreg_bool conj_b KREG_DEFAULT(0);
  kreg_bit_op bit_op KREG_DEFAULT(KREG_BIT_OP_XOR);

  /* The epilogue. Its numbers are the defaults of kreg_scalars. */
  double alpha KREG_DEFAULT(1);
  double alpha_imag KREG_DEFAULT(0);
  double beta KREG_DEFAULT(0);
  double beta_imag KREG_DEFAULT(0);
  double bias_scale KREG_DEFAULT(1);
  double out_scale KREG_DEFAULT(1);
  int32_t a_zero KREG_DEFAULT(0); /* `in_zero` in the text of a convolution */
  int32_t b_zero KREG_DEFAULT(0); /* `w_zero` in the text of a convolution */
  int32_t c_zero KREG_DEFAULT(0);
  int32_t out_zero KREG_DEFAULT(0);
  kreg_type bias KREG_DEFAULT(KREG_TYPE_NONE);
  kreg_activation activation KREG_DEFAULT(KREG_ACTIVATION_NONE);
  kreg_bool row_scale KREG_DEFAULT(0);
  kreg_bool col_scale KREG_DEFAULT(0);
  kreg_bool mask KREG_DEFAULT(0);
  kreg_bool column_sums KREG_DEFAULT(0);

  /* What steers the choice of kernel. `plugin`, `kernel` and `variant` pin it. The first two take at most 256 printable
     ASCII characters, without spaces or commas; null or "" is no pin. */
  int32_t align KREG_DEFAULT(16); /* bytes: what the caller promises of every operand's address */
  kreg_split_mode split_mode KREG_DEFAULT(KREG_SPLIT_MODE_PARALLEL);
  int64_t split_k KREG_DEFAULT(KREG_AUTO);
  int64_t max_workspace KREG_DEFAULT(KREG_AUTO); /* bytes; KREG_AUTO: no cap */
  const char* plugin KREG_DEFAULT(nullptr);
  const char* kernel KREG_DEFAULT(nullptr); /* a glob */
  int64_t variant KREG_DEFAULT(KREG_AUTO);

  /* Collectives. `elements` counts one rank's: those sent for all_gather, those received for reduce_scatter. */
  int64_t ranks KREG_DEFAULT(KREG_AUTO);
  int64_t elements KREG_DEFAULT(KREG_AUTO);
  int64_t root KREG_DEFAULT(0);
  kreg_reduction reduction KREG_DEFAULT(KREG_REDUCTION_SUM);
  kreg_bool in_place KREG_DEFAULT(0);
  double scalar KREG_DEFAULT(1); /* of premulsum */

  /* Not 0: b holds what kreg_plan_prepare_weights wrote for a candidate with this w_format, aligned to 16 bytes. */
  int64_t w_format KREG_DEFAULT(0);

  /* More of the epilogue. */
  double slope KREG_DEFAULT(0); /* of leaky_relu, below 0 */
  /* A backward pass: multiplies by this activation's derivative at the operand `mask`. */
  kreg_activation derivative KREG_DEFAULT(KREG_ACTIVATION_NONE);
  kreg_bool residual_last KREG_DEFAULT(0);  /* C is added after the activation and the mask */
  kreg_bool pre_activation KREG_DEFAULT(0); /* what enters the activation is a second output */
  kreg_bool device_scalars KREG_DEFAULT(0); /* the operands from device_alpha to d_scale are read */

  /* gemm: a, b, c and out are each an array of `batch` pointers, on the plan's device. `align` applies neither to the
     arrays nor to their pointers. */
  kreg_bool pointer_arrays KREG_DEFAULT(0);

  /* gemm with a `scale_type`: each `group_size` of k by `group_columns` of n in b has a scale. With an 8-bit a, so has
     each `group_size` of k in each of its rows. */
  kreg_type scale_type KREG_DEFAULT(KREG_TYPE_NONE);
  int64_t group_size KREG_DEFAULT(0);    /* 0: all of k, or 128 with an 8-bit a */
  int64_t group_columns KREG_DEFAULT(0); /* 0 counts as 1 */
  kreg_group_offset group_offset KREG_DEFAULT(KREG_GROUP_OFFSET_NONE);

  /* gemm: the output has n / 2 columns, each an activated gate times its partner. */
  kreg_gate gate KREG_DEFAULT(KREG_GATE_NONE);

  /* gemm: the batches are experts, each with its own range of m or of k. */
  kreg_ragged ragged KREG_DEFAULT(KREG_RAGGED_NONE);
  int32_t a_rows KREG_DEFAULT(0); /* not 0: a has this many rows, from which `row_index` picks the m */
} kreg_problem;

/* The numbers of one run, in place of all the problem's. One that was planned as 0 or 1 must keep that value. */
typedef struct kreg_scalars {
  size_t struct_size KREG_DEFAULT(sizeof(kreg_scalars));
  double alpha KREG_DEFAULT(1);
  double alpha_imag KREG_DEFAULT(0);
  double beta KREG_DEFAULT(0);
  double beta_imag KREG_DEFAULT(0);
  double bias_scale KREG_DEFAULT(1);
  double out_scale KREG_DEFAULT(1);
  int32_t a_zero KREG_DEFAULT(0);
  int32_t b_zero KREG_DEFAULT(0);
  int32_t c_zero KREG_DEFAULT(0);
  int32_t out_zero KREG_DEFAULT(0);
} kreg_scalars;

/* The memory of one run, on the plan's device. What the problem does not use is ignored.

     pass    a    b    out
     fprop   x    w    y
     dgrad   dy   w    dx
     wgrad   x    dy   dw

   The vectors are shared by all batches and heads, except column_sums, which holds batch * heads * n sums. With
   ragged = m, bias and col_scale hold n for each batch. */
typedef struct kreg_operands {
  size_t struct_size KREG_DEFAULT(sizeof(kreg_operands));
  const void* a KREG_DEFAULT(nullptr);
  const void* b KREG_DEFAULT(nullptr);
  const void* c KREG_DEFAULT(nullptr); /* may be `out` */
  void* out KREG_DEFAULT(nullptr);
  const void* bias KREG_DEFAULT(nullptr);
  const float* row_scale KREG_DEFAULT(nullptr);
  const float* col_scale KREG_DEFAULT(nullptr);
  const void* mask KREG_DEFAULT(nullptr);
  void* column_sums KREG_DEFAULT(nullptr);           /* f32, or f64 in an f64 product */
  const kreg_scalars* scalars KREG_DEFAULT(nullptr); /* on the host; null: the problem's */
  void* pre_activation KREG_DEFAULT(nullptr);

  /* With `device_scalars`, single numbers that the run reads on the device: f32, or f64 in an f64 product. Null counts
     as 1. The first three multiply alpha, the next two beta, and the last out_scale. A complex product, or one with an
     s32 output, reads only device_alpha and device_beta, as cf32, cf64 or s32. */
  const void* device_alpha KREG_DEFAULT(nullptr);
  const void* a_scale KREG_DEFAULT(nullptr);
  const void* b_scale KREG_DEFAULT(nullptr);
  const void* device_beta KREG_DEFAULT(nullptr);
  const void* c_scale KREG_DEFAULT(nullptr);
  const void* d_scale KREG_DEFAULT(nullptr);

  /* With a `scale_type`. Each is packed: a's as [group of k][row], and b's as [batch][group][column]. With 128
     `group_columns`, b's are [batch][block of columns][group]. */
  const void* a_group_scales KREG_DEFAULT(nullptr);
  const void* b_group_scales KREG_DEFAULT(nullptr);
  const void* b_group_offsets KREG_DEFAULT(nullptr);

  const int32_t* ends KREG_DEFAULT(nullptr);      /* with `ragged`: where each batch's range ends */
  const int32_t* row_index KREG_DEFAULT(nullptr); /* with `a_rows` */
} kreg_operands;

/* The pointers of kreg_operands, in order, but for `scalars`. */
typedef enum kreg_operand KREG_INT32 {
  KREG_OPERAND_A,
  KREG_OPERAND_B,
  KREG_OPERAND_C,
  KREG_OPERAND_OUT,
  KREG_OPERAND_BIAS,
  KREG_OPERAND_ROW_SCALE,
  KREG_OPERAND_COL_SCALE,
  KREG_OPERAND_MASK,
  KREG_OPERAND_COLUMN_SUMS,
  KREG_OPERAND_PRE_ACTIVATION,
  KREG_OPERAND_DEVICE_ALPHA,
  KREG_OPERAND_A_SCALE,
  KREG_OPERAND_B_SCALE,
  KREG_OPERAND_DEVICE_BETA,
  KREG_OPERAND_C_SCALE,
  KREG_OPERAND_D_SCALE,
  KREG_OPERAND_A_GROUP_SCALES,
  KREG_OPERAND_B_GROUP_SCALES,
  KREG_OPERAND_B_GROUP_OFFSETS,
  KREG_OPERAND_ENDS,
  KREG_OPERAND_ROW_INDEX
} kreg_operand;

#if defined(__CUDACC__)
#define KREG_INLINE __host__ __device__ constexpr
#elif defined(__cplusplus)
#define KREG_INLINE constexpr
#else
#define KREG_INLINE static inline
#endif

/* Bits that one element takes in memory, both parts of a complex one; 0 for what is not a type. */
KREG_INLINE int kreg_type_bits(kreg_type type) {
  switch (type) {
    case KREG_TYPE_B1: return 1;
    case KREG_TYPE_S4:
    case KREG_TYPE_U4:
    case KREG_TYPE_E2M1:
    case KREG_TYPE_NF4: return 4;
    case KREG_TYPE_E8M0:
    case KREG_TYPE_E4M3:
    case KREG_TYPE_E5M2:
    case KREG_TYPE_S8:
    case KREG_TYPE_U8: return 8;
    case KREG_TYPE_F16:
    case KREG_TYPE_BF16: return 16;
    case KREG_TYPE_TF32:
    case KREG_TYPE_F32:
    case KREG_TYPE_CF16:
    case KREG_TYPE_S32:
    case KREG_TYPE_U32: return 32;
    case KREG_TYPE_F64:
    case KREG_TYPE_CF32:
    case KREG_TYPE_S64:
    case KREG_TYPE_U64: return 64;
    case KREG_TYPE_CF64: return 128;
    default: return 0;
  }
}

/* The size of y along one spatial axis of a resolved convolution. */
KREG_INLINE int64_t kreg_output_size(const kreg_problem* conv, int axis) {
  const int64_t reach = conv->dilation[axis] * (conv->filter[axis] - 1) + 1;
  return (conv->size[axis] + conv->pad[axis] + conv->pad_end[axis] - reach) / conv->stride[axis] + 1;
}

#undef KREG_INLINE

#ifdef __cplusplus
}
#endif
#endif
