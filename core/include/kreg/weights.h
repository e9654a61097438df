/* Turns the tensors of a checkpoint into the quantised weights that a product takes, and those back into floats.
   docs/quantized.md lists the formats. All memory here is the host's. The rules at the top of kreg.h hold. */
#ifndef KREG_WEIGHTS_H
#define KREG_WEIGHTS_H

#include <kreg/kreg.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KREG_MAX_TENSOR_AXES 4

/* A packed, row-major tensor of little-endian elements of a byte or more, at any address. */
typedef struct kreg_tensor {
  size_t struct_size KREG_DEFAULT(sizeof(kreg_tensor));
  const char* name KREG_DEFAULT(nullptr); /* as its format calls it, without the layer's prefix: "qweight" */
  const void* data KREG_DEFAULT(nullptr);
  size_t bytes KREG_DEFAULT(0); /* at `data`; checked against the type and the shape */
  kreg_type type KREG_DEFAULT(KREG_TYPE_NONE);
  int32_t axes KREG_DEFAULT(0);
  int64_t shape[KREG_MAX_TENSOR_AXES] KREG_DEFAULT({});
} kreg_tensor;

/* One layer as a checkpoint has it. With one more leading axis in its tensors, a stack of experts. */
typedef struct kreg_weights_source {
  size_t struct_size KREG_DEFAULT(sizeof(kreg_weights_source));
  const char* format KREG_DEFAULT(nullptr); /* such as "gptq" or "q4_k", in either case. "float" quantises */
  const kreg_tensor* tensors KREG_DEFAULT(nullptr);
  size_t tensor_count KREG_DEFAULT(0);

  /* Each may be left at 0 where the tensors settle it. Where they do, it must agree with them. */
  int64_t n KREG_DEFAULT(0); /* the layer's outputs */
  int64_t k KREG_DEFAULT(0); /* its inputs */
  int64_t group_size KREG_DEFAULT(0);
  kreg_type b_type KREG_DEFAULT(KREG_TYPE_NONE);

  /* Rounds the scales and minimums to this type. By default, an import loses nothing. */
  kreg_type scale_type KREG_DEFAULT(KREG_TYPE_NONE);
} kreg_weights_source;

/* Quantised weights, under the names of a product's keys and operands. A host may save these fields and their memory,
   and later fill in such a struct itself. */
typedef struct kreg_weights {
  size_t struct_size KREG_DEFAULT(sizeof(kreg_weights));
  int64_t batch KREG_DEFAULT(1);
  int64_t n KREG_DEFAULT(0);
  int64_t k KREG_DEFAULT(0);
  int64_t group_size KREG_DEFAULT(0);
  kreg_type b_type KREG_DEFAULT(KREG_TYPE_NONE);
  kreg_type scale_type KREG_DEFAULT(KREG_TYPE_NONE);
  kreg_group_offset group_offset KREG_DEFAULT(KREG_GROUP_OFFSET_NONE);
  int32_t b_zero KREG_DEFAULT(0);

  const void* b KREG_DEFAULT(nullptr);
  size_t b_bytes KREG_DEFAULT(0);
  const void* b_group_scales KREG_DEFAULT(nullptr);
  size_t b_group_scales_bytes KREG_DEFAULT(0);
  const void* b_group_offsets KREG_DEFAULT(nullptr); /* null if `group_offset` is none */
  size_t b_group_offsets_bytes KREG_DEFAULT(0);

  /* Null, or batch * n factors of whole columns, such as NVFP4's global scale. */
  const float* col_scale KREG_DEFAULT(nullptr);
  /* Null, or k indices. The codes were then sorted by group, and the caller must pass as a's column i the input's
     column order[i]. */
  const int32_t* order KREG_DEFAULT(nullptr);

  kreg_bool stacked KREG_DEFAULT(0); /* the source had an axis for `batch`, even if that is 1 */
} kreg_weights;

/* Checks every name, type and size, and then converts. The result keeps nothing of the source. */
KREG_API kreg_status kreg_weights_import(const kreg_weights_source* source, const kreg_weights** weights);
/* Takes only what kreg_weights_import yielded, or null. */
KREG_API void kreg_weights_destroy(const kreg_weights* weights);

/* Sets the keys of a gemm that describe the weights, `col_scale` among them. `type` and `m` are left to the caller. */
KREG_API kreg_status kreg_weights_set_keys(const kreg_weights* weights, kreg_problem* problem);

/* Writes the weights as [batch][n][k] floats, in the source's order of k. `count` must be their number. */
KREG_API kreg_status kreg_weights_dequantize(const kreg_weights* weights, float* values, size_t count);

#ifdef __cplusplus
}
#endif
#endif
