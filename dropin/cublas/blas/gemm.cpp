// libcublas's matrix products.
#include "blas/types.hpp"
#include "common/queue.hpp"

namespace kreg::cublas {
namespace {

// Every function of the family is a case of cublasGemmStridedBatchedEx or cublasGemmBatchedEx.
struct Gemm {
  Sizes sizes;
  Matrix a, b, c;
  const void* alpha;
  const void* beta;
  cublasComputeType_t compute_type;
  cublasGemmAlgo_t algorithm = CUBLAS_GEMM_DEFAULT;

  void check() const;
  void run(Handle& handle) const;
};

// All of them are served alike. 999 asks for autotuning.
bool is_algorithm(int algorithm) {
  return (algorithm >= CUBLAS_GEMM_DEFAULT && algorithm <= CUBLAS_GEMM_ALGO23) || algorithm == 999 ||
         (algorithm >= CUBLAS_GEMM_DEFAULT_TENSOR_OP && algorithm <= CUBLAS_GEMM_ALGO15_TENSOR_OP);
}

// Programs that were written for cuBLAS 10 name a data type instead.
cublasComputeType_t modernized(cublasComputeType_t type) {
  switch (static_cast<int>(type)) {
    case CUDA_R_16F: return CUBLAS_COMPUTE_16F;
    case CUDA_R_32F:
    case CUDA_C_32F: return CUBLAS_COMPUTE_32F;
    case CUDA_R_64F:
    case CUDA_C_64F: return CUBLAS_COMPUTE_64F;
    case CUDA_R_32I: return CUBLAS_COMPUTE_32I;
    default: return type;
  }
}

template <class Factor>
cublasComputeType_t compute_type_for(const Factor* alpha) {
  return modernized(static_cast<cublasComputeType_t>(type_of(alpha)));
}

bool allows_tf32(cublasMath_t mode) {
  const int base = mode & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
  return base == CUBLAS_TF32_TENSOR_OP_MATH || base == CUBLAS_TENSOR_OP_MATH;
}

void Gemm::check() const {
  require_valid(is_operation(a.operation) && is_operation(b.operation), "transa and transb must be N, T or C");
  require_valid(std::min({sizes.m, sizes.n, sizes.k, sizes.batch}) >= 0, "m, n, k or the batch count is negative");
  const auto holds = [](const Matrix& matrix, int64_t rows, int64_t columns) {
    return matrix.ld >= std::max<int64_t>(matrix.operation == CUBLAS_OP_N ? rows : columns, 1);
  };
  require_valid(holds(a, sizes.m, sizes.k), "lda is less than 1, or than the rows of A");
  require_valid(holds(b, sizes.k, sizes.n), "ldb is less than 1, or than the rows of B");
  require_valid(holds(c, sizes.m, sizes.n), "ldc is less than 1, or than m");
}

void Gemm::run(Handle& handle) const {
  const cublasComputeType_t asked = modernized(compute_type);
  const Arithmetic arithmetic = Arithmetic::of(asked);
  require_served(a.type == b.type && is_classic_combination(arithmetic.sums, a.type, c.type),
                 "the types of A, B and C do not go together with the compute type");
  require_served(is_algorithm(algorithm), "the algorithm is unknown");
  if (sizes.m == 0 || sizes.n == 0 || sizes.batch == 0) return;

  Product product(sizes, a, b, c, c);
  if (arithmetic.allows_tf32 || (asked == CUBLAS_COMPUTE_32F && allows_tf32(handle.math_mode))) product.allow_tf32();
  if (arithmetic.sums == CUDA_R_16F) product.problem.acc_type = KREG_TYPE_F16;
  Queue(handle).run(
      product, {alpha, beta, factor_type(arithmetic.sums, c.type), handle.pointer_mode == CUBLAS_POINTER_MODE_DEVICE});
}

cublasStatus_t multiply(const char* function, Handle* handle, const Gemm& gemm) {
  return serve(function, [&] {
    opened(handle);
    gemm.check();
    gemm.run(*handle);
  });
}

// A group is a batch through arrays of pointers, and the groups' pointers follow each other.
template <class Size>
struct Groups {
  const cublasOperation_t *transa, *transb;
  const Size *m, *n, *k, *lda, *ldb, *ldc, *sizes;
  Size count;
};

template <class Size>
cublasStatus_t multiply_groups(const char* function, Handle* handle, const Groups<Size>& groups, const Gemm& first) {
  return serve(function, [&] {
    require_served(opened(handle).pointer_mode == CUBLAS_POINTER_MODE_HOST, "groups take their factors from the host");
    require_valid(groups.count >= 0, "the group count is negative");
    const cudaDataType sums = Arithmetic::of(modernized(first.compute_type)).sums;
    const int64_t factor_bytes = bytes_of(element_type(factor_type(sums, first.c.type)));
    const auto after = [](const void* start, int64_t bytes) -> const void* {
      return start != nullptr ? static_cast<const char*>(start) + bytes : nullptr;
    };

    std::vector<Gemm> gemms;
    int64_t pointer_bytes = 0;
    for (Size group = 0; group < groups.count; ++group) {
      const auto of = [&](const auto* values) { return (&pointee(values))[group]; };
      gemms.push_back({{of(groups.m), of(groups.n), of(groups.k), of(groups.sizes), true},
                       {after(first.a.data, pointer_bytes), first.a.type, of(groups.lda), of(groups.transa)},
                       {after(first.b.data, pointer_bytes), first.b.type, of(groups.ldb), of(groups.transb)},
                       {after(first.c.data, pointer_bytes), first.c.type, of(groups.ldc)},
                       after(first.alpha, group * factor_bytes),
                       after(first.beta, group * factor_bytes),
                       first.compute_type});
      gemms.back().check();
      pointer_bytes += of(groups.sizes) * int64_t{sizeof(void*)};
    }
    for (const Gemm& gemm : gemms) gemm.run(*handle);
  });
}

}  // namespace
}  // namespace kreg::cublas

using namespace kreg::cublas;

// clang-format off
#define KREG_GEMM_START(Size) cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, Size m, Size n, Size k

#define KREG_GEMM(name, Size, T) \
  cublasStatus_t name(KREG_GEMM_START(Size), const T* alpha, const T* a, Size lda, const T* b, Size ldb, const T* beta, \
                      T* c, Size ldc) { \
    return multiply(#name, handle, {{m, n, k}, {a, type_of(a), lda, transa}, {b, type_of(b), ldb, transb}, \
                                    {c, type_of(c), ldc}, alpha, beta, compute_type_for(alpha)}); \
  }

#define KREG_GEMM_STRIDED(name, Size, T) \
  cublasStatus_t name(KREG_GEMM_START(Size), const T* alpha, const T* a, Size lda, long long a_stride, const T* b, \
                      Size ldb, long long b_stride, const T* beta, T* c, Size ldc, long long c_stride, Size batch) { \
    return multiply(#name, handle, {{m, n, k, batch}, {a, type_of(a), lda, transa, a_stride}, \
                                    {b, type_of(b), ldb, transb, b_stride}, {c, type_of(c), ldc, CUBLAS_OP_N, c_stride}, \
                                    alpha, beta, compute_type_for(alpha)}); \
  }

#define KREG_GEMM_BATCHED(name, Size, T) \
  cublasStatus_t name(KREG_GEMM_START(Size), const T* alpha, const T* const a[], Size lda, const T* const b[], Size ldb, \
                      const T* beta, T* const c[], Size ldc, Size batch) { \
    return multiply(#name, handle, {{m, n, k, batch, true}, {a, type_of(a), lda, transa}, {b, type_of(b), ldb, transb}, \
                                    {c, type_of(c), ldc}, alpha, beta, compute_type_for(alpha)}); \
  }

// The storage types are given, and the letter names the arithmetic.
#define KREG_GEMM_MIXED(name, Size, T) \
  cublasStatus_t name(KREG_GEMM_START(Size), const T* alpha, const void* a, cudaDataType a_type, Size lda, const void* b, \
                      cudaDataType b_type, Size ldb, const T* beta, void* c, cudaDataType c_type, Size ldc) { \
    return serve(#name, [&] { \
      const Gemm gemm{{m, n, k}, {a, a_type, lda, transa}, {b, b_type, ldb, transb}, {c, c_type, ldc}, alpha, beta, \
                      CUBLAS_COMPUTE_32F}; \
      opened(handle); \
      gemm.check(); \
      require_served(factor_type(CUDA_R_32F, c_type) == type_of(alpha), "the type of C does not suit this function"); \
      gemm.run(*handle); \
    }); \
  }

#define KREG_GEMM_EX(name, Size, T) \
  cublasStatus_t name(KREG_GEMM_START(Size), const T* alpha, const T* a, cudaDataType a_type, Size lda, const T* b, \
                      cudaDataType b_type, Size ldb, const T* beta, T* c, cudaDataType c_type, Size ldc, \
                      cublasComputeType_t compute_type, cublasGemmAlgo_t algorithm) { \
    return multiply(#name, handle, {{m, n, k}, {a, a_type, lda, transa}, {b, b_type, ldb, transb}, {c, c_type, ldc}, \
                                    alpha, beta, compute_type, algorithm}); \
  }

#define KREG_GEMM_STRIDED_EX(name, Size, T) \
  cublasStatus_t name(KREG_GEMM_START(Size), const T* alpha, const T* a, cudaDataType a_type, Size lda, \
                      long long a_stride, const T* b, cudaDataType b_type, Size ldb, long long b_stride, const T* beta, \
                      T* c, cudaDataType c_type, Size ldc, long long c_stride, Size batch, \
                      cublasComputeType_t compute_type, cublasGemmAlgo_t algorithm) { \
    return multiply(#name, handle, {{m, n, k, batch}, {a, a_type, lda, transa, a_stride}, \
                                    {b, b_type, ldb, transb, b_stride}, {c, c_type, ldc, CUBLAS_OP_N, c_stride}, \
                                    alpha, beta, compute_type, algorithm}); \
  }

#define KREG_GEMM_BATCHED_EX(name, Size, T) \
  cublasStatus_t name(KREG_GEMM_START(Size), const T* alpha, const T* const a[], cudaDataType a_type, Size lda, \
                      const T* const b[], cudaDataType b_type, Size ldb, const T* beta, T* const c[], \
                      cudaDataType c_type, Size ldc, Size batch, cublasComputeType_t compute_type, \
                      cublasGemmAlgo_t algorithm) { \
    return multiply(#name, handle, {{m, n, k, batch, true}, {a, a_type, lda, transa}, {b, b_type, ldb, transb}, \
                                    {c, c_type, ldc}, alpha, beta, compute_type, algorithm}); \
  }

#define KREG_GROUPS_START(Size) \
  cublasHandle_t handle, const cublasOperation_t transa[], const cublasOperation_t transb[], const Size m[], \
  const Size n[], const Size k[]

#define KREG_GEMM_GROUPED(name, Size, T) \
  cublasStatus_t name(KREG_GROUPS_START(Size), const T alpha[], const T* const a[], const Size lda[], \
                      const T* const b[], const Size ldb[], const T beta[], T* const c[], const Size ldc[], Size count, \
                      const Size sizes[]) { \
    return multiply_groups<Size>(#name, handle, {transa, transb, m, n, k, lda, ldb, ldc, sizes, count}, \
                                 {{}, {a, type_of(a), 0}, {b, type_of(b), 0}, {c, type_of(c), 0}, alpha, beta, \
                                  compute_type_for(alpha)}); \
  }

#define KREG_GEMM_GROUPED_EX(name, Size, T) \
  cublasStatus_t name(KREG_GROUPS_START(Size), const T* alpha, const T* const a[], cudaDataType a_type, const Size lda[], \
                      const T* const b[], cudaDataType b_type, const Size ldb[], const T* beta, T* const c[], \
                      cudaDataType c_type, const Size ldc[], Size count, const Size sizes[], \
                      cublasComputeType_t compute_type) { \
    return multiply_groups<Size>(#name, handle, {transa, transb, m, n, k, lda, ldb, ldc, sizes, count}, \
                                 {{}, {a, a_type, 0}, {b, b_type, 0}, {c, c_type, 0}, alpha, beta, compute_type}); \
  }
// clang-format on

KREG_BOTH_WIDTHS(KREG_GEMM, cublasHgemm, __half)
KREG_BOTH_WIDTHS(KREG_GEMM, cublasSgemm_v2, float)
KREG_BOTH_WIDTHS(KREG_GEMM, cublasDgemm_v2, double)
KREG_BOTH_WIDTHS(KREG_GEMM, cublasCgemm_v2, cuComplex)
KREG_BOTH_WIDTHS(KREG_GEMM, cublasZgemm_v2, cuDoubleComplex)
KREG_BOTH_WIDTHS(KREG_GEMM, cublasCgemm3m, cuComplex)
KREG_BOTH_WIDTHS(KREG_GEMM, cublasZgemm3m, cuDoubleComplex)

KREG_BOTH_WIDTHS(KREG_GEMM_STRIDED, cublasHgemmStridedBatched, __half)
KREG_BOTH_WIDTHS(KREG_GEMM_STRIDED, cublasSgemmStridedBatched, float)
KREG_BOTH_WIDTHS(KREG_GEMM_STRIDED, cublasDgemmStridedBatched, double)
KREG_BOTH_WIDTHS(KREG_GEMM_STRIDED, cublasCgemmStridedBatched, cuComplex)
KREG_BOTH_WIDTHS(KREG_GEMM_STRIDED, cublasZgemmStridedBatched, cuDoubleComplex)
KREG_BOTH_WIDTHS(KREG_GEMM_STRIDED, cublasCgemm3mStridedBatched, cuComplex)

KREG_BOTH_WIDTHS(KREG_GEMM_BATCHED, cublasHgemmBatched, __half)
KREG_BOTH_WIDTHS(KREG_GEMM_BATCHED, cublasSgemmBatched, float)
KREG_BOTH_WIDTHS(KREG_GEMM_BATCHED, cublasDgemmBatched, double)
KREG_BOTH_WIDTHS(KREG_GEMM_BATCHED, cublasCgemmBatched, cuComplex)
KREG_BOTH_WIDTHS(KREG_GEMM_BATCHED, cublasZgemmBatched, cuDoubleComplex)
KREG_BOTH_WIDTHS(KREG_GEMM_BATCHED, cublasCgemm3mBatched, cuComplex)

KREG_BOTH_WIDTHS(KREG_GEMM_MIXED, cublasSgemmEx, float)
KREG_BOTH_WIDTHS(KREG_GEMM_MIXED, cublasCgemmEx, cuComplex)
KREG_BOTH_WIDTHS(KREG_GEMM_MIXED, cublasCgemm3mEx, cuComplex)

KREG_BOTH_WIDTHS(KREG_GEMM_EX, cublasGemmEx, void)
KREG_BOTH_WIDTHS(KREG_GEMM_STRIDED_EX, cublasGemmStridedBatchedEx, void)
KREG_BOTH_WIDTHS(KREG_GEMM_BATCHED_EX, cublasGemmBatchedEx, void)

#if CUBLAS_VERSION >= 120500
KREG_BOTH_WIDTHS(KREG_GEMM_GROUPED, cublasSgemmGroupedBatched, float)
KREG_BOTH_WIDTHS(KREG_GEMM_GROUPED, cublasDgemmGroupedBatched, double)
KREG_BOTH_WIDTHS(KREG_GEMM_GROUPED_EX, cublasGemmGroupedBatchedEx, void)
#endif
