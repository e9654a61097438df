// libcublasLt's product, and its one algorithm: whatever kreg chooses.
#include <bit>

#include "common/plans.hpp"
#include "common/queue.hpp"
#include "lt/translation.hpp"

namespace kreg::cublas {
namespace {

// What a cublasLtMatmulAlgo_t holds: the limits under which the heuristic chose. One that lacks the mark, as it does if
// cuBLAS made it, sets no limits.
struct Algorithm {
  static constexpr uint64_t our_mark = 0x6b7265672d6c7431;

  uint64_t mark = our_mark;
  int64_t max_workspace = KREG_AUTO;
  int64_t split_k = KREG_AUTO;
  uint64_t unused[5] = {};

  static Algorithm in(const cublasLtMatmulAlgo_t* opaque) {
    return opaque != nullptr && opaque->data[0] == our_mark ? std::bit_cast<Algorithm>(*opaque) : Algorithm{};
  }
  [[nodiscard]] cublasLtMatmulAlgo_t opaque() const { return std::bit_cast<cublasLtMatmulAlgo_t>(*this); }

  void limit(Problem& problem) const {
    // The partial sums of a bias gradient grow with the output, and fit no fixed cap. The pool gives what is lacking.
    problem.max_workspace = problem.column_sums != 0 ? INT64_MAX : max_workspace;
    problem.split_k = split_k;
  }
};

Handle& handle_in(cublasLtHandle_t handle) { return opened(reinterpret_cast<Handle*>(handle)); }

Description describe(cublasLtMatmulDesc_t matmul, cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                     cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d) {
  return {pointee(contents(matmul)), pointee(contents(a)), pointee(contents(b)),
          pointee(contents(c != nullptr ? c : d)), pointee(contents(d))};
}

// Plans ahead, to learn whether this build serves the product and what workspace it needs.
cublasLtMatmulHeuristicResult_t assess(const Description& description, const Algorithm& algorithm, const Device& device,
                                       size_t workspace_bytes, uintptr_t alignments) {
  const Product product = translate(description).product;
  Problem problem = plannable_part(product.problem);
  algorithm.limit(problem);
  if (problem.max_workspace == KREG_AUTO) problem.max_workspace = workspace_limit(workspace_bytes, device);
  problem.align =
      1 << std::countr_zero(alignments | problem.align | reinterpret_cast<uintptr_t>(product.operands.bias));
  if (description.matmul.pointer_mode == CUBLASLT_POINTER_MODE_DEVICE) problem.device_scalars = 1, problem.beta = 1;

  const size_t needed = plan_for(problem, device)->workspace_bytes();
  // What does not fit comes from the handle's pool.
  return {algorithm.opaque(), needed <= workspace_bytes ? needed : 0, CUBLAS_STATUS_SUCCESS, 1, {}};
}

void run_with_factors(const Queue& queue, Product product, const Matmul& matmul, const void* alpha, const void* beta) {
  const bool on_device = matmul.pointer_mode == CUBLASLT_POINTER_MODE_DEVICE;
  if (on_device || matmul.pointer_mode == CUBLASLT_POINTER_MODE_HOST) {
    return queue.run(product, {alpha, beta, matmul.scale_type, on_device});
  }
  constexpr float zero = 0;
  constexpr float one = 1;
  product.operands.col_scale = static_cast<const float*>(alpha);
  const bool has_beta = matmul.pointer_mode == CUBLASLT_POINTER_MODE_ALPHA_DEVICE_VECTOR_BETA_HOST;
  queue.run(product, {&one, has_beta ? beta : &zero, CUDA_R_32F, false});
}

// Sums one input over k, as its product with a vector of ones.
void sum_input(const Queue& queue, const Product& whole, Gradient gradient, void* sums, kreg_type sums_type) {
  const Problem& given = whole.problem;
  const kreg_type type = given.type == KREG_TYPE_TF32 ? KREG_TYPE_F32 : given.type;
  const Scratch f32_ones = queue.scratch(given.k, KREG_TYPE_F32);
  const Scratch ones = queue.scratch(given.k, type);
  fill_with_ones(reinterpret_cast<float*>(f32_ones.get()), given.k, queue.stream());
  queue.run(copy_of(1, given.k, {ones.get(), type, given.k}, {f32_ones.get(), KREG_TYPE_F32, given.k}));

  Product sum;
  sum.problem = {.type = type, .out_type = sums_type, .m = 1, .n = 1, .k = given.k};
  sum.operands = {.a = ones.get(), .b = ones.get(), .out = sums};
  if (gradient == Gradient::of_a) {
    sum.problem.n = given.n, sum.problem.b_layout = given.b_layout, sum.problem.ldb = given.ldb;
    sum.operands.b = whole.operands.b;
  } else {
    sum.problem.m = given.m, sum.problem.a_layout = given.a_layout, sum.problem.lda = given.lda;
    sum.operands.a = whole.operands.a;
  }
  queue.run(sum);
}

void run(const Queue& queue, Translation translation, const Matmul& matmul, const void* alpha, const void* beta) {
  Product& product = translation.product;
  require_valid(translation.gradient == Gradient::none || matmul.bias != nullptr, "the bias pointer is null");
  if (translation.gradient != Gradient::of_output) {
    run_with_factors(queue, product, matmul, alpha, beta);
    if (translation.gradient == Gradient::none) return;
    return sum_input(queue, product, translation.gradient, matmul.bias, translation.bias_type);
  }
  const int64_t columns = product.problem.n;
  const kreg_type sums_type = product.problem.type == KREG_TYPE_F64 ? KREG_TYPE_F64 : KREG_TYPE_F32;
  const Scratch sums = queue.scratch(columns, sums_type);
  product.operands.column_sums = sums.get();
  run_with_factors(queue, product, matmul, alpha, beta);
  queue.run(copy_of(1, columns, {matmul.bias, translation.bias_type, columns}, {sums.get(), sums_type, columns}));
}

}  // namespace
}  // namespace kreg::cublas

using namespace kreg::cublas;

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc, const void* alpha,
                              const void* A, cublasLtMatrixLayout_t Adesc, const void* B, cublasLtMatrixLayout_t Bdesc,
                              const void* beta, const void* C, cublasLtMatrixLayout_t Cdesc, void* D,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t* algo, void* workspace,
                              size_t workspaceSizeInBytes, cudaStream_t stream) {
  return serve(__func__, [&] {
    const Queue queue(handle_in(lightHandle), stream, {workspace, workspace != nullptr ? workspaceSizeInBytes : 0});
    const Description description = describe(computeDesc, Adesc, Bdesc, Cdesc, Ddesc);
    Translation translation = translate(description);
    kreg::Operands& operands = translation.product.operands;
    operands.a = B, operands.b = A, operands.c = C, operands.out = D;
    Algorithm::in(algo).limit(translation.product.problem);
    run(queue, translation, description.matmul, alpha, beta);
  });
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc,
                                              cublasLtMatrixLayout_t Adesc, cublasLtMatrixLayout_t Bdesc,
                                              cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
                                              cublasLtMatmulPreference_t preference, int requestedAlgoCount,
                                              cublasLtMatmulHeuristicResult_t heuristicResultsArray[],
                                              int* returnAlgoCount) {
  return serve(__func__, [&] {
    const kreg::Device& device = current_device(handle_in(lightHandle).ordinal);
    pointee(returnAlgoCount) = 0;
    require_valid(requestedAlgoCount > 0, "the number of algorithms asked for must be positive");
    const Preference& wishes = pointee(contents(preference));
    require_served(wishes.implementations == UINT64_MAX, "kernels cannot be chosen by their implementation");

    // kreg's partial sums always have the compute type.
    const bool may_split = (wishes.reduction_schemes & CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) != 0;
    const Algorithm algorithm{.max_workspace = workspace_limit(wishes.workspace_bytes, device),
                              .split_k = may_split ? KREG_AUTO : 1};
    pointee(heuristicResultsArray) =
        assess(describe(operationDesc, Adesc, Bdesc, Cdesc, Ddesc), algorithm, device, wishes.workspace_bytes,
               wishes.a_alignment | wishes.b_alignment | wishes.c_alignment | wishes.d_alignment);
    for (int unfilled = 1; unfilled < requestedAlgoCount; ++unfilled) {
      heuristicResultsArray[unfilled].state = CUBLAS_STATUS_NOT_INITIALIZED;
    }
    *returnAlgoCount = 1;
  });
}

cublasStatus_t cublasLtMatmulAlgoCheck(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc,
                                       cublasLtMatrixLayout_t Adesc, cublasLtMatrixLayout_t Bdesc,
                                       cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
                                       const cublasLtMatmulAlgo_t* algo, cublasLtMatmulHeuristicResult_t* result) {
  return serve(__func__, [&] {
    const kreg::Device& device = current_device(handle_in(lightHandle).ordinal);
    const Algorithm algorithm = Algorithm::in(&pointee(algo));
    const cublasLtMatmulHeuristicResult_t found = assess(describe(operationDesc, Adesc, Bdesc, Cdesc, Ddesc), algorithm,
                                                         device, std::max<int64_t>(algorithm.max_workspace, 0), 0);
    pointee(result).workspaceSize = found.workspaceSize;
    result->state = found.state;
    result->wavesCount = found.wavesCount;
  });
}

cublasStatus_t cublasLtMatmulAlgoGetIds(cublasLtHandle_t lightHandle, cublasComputeType_t computeType,
                                        cudaDataType_t scaleType, cudaDataType_t Atype, cudaDataType_t Btype,
                                        cudaDataType_t Ctype, cudaDataType_t Dtype, int requestedAlgoCount,
                                        int algoIdsArray[], int* returnAlgoCount) {
  return serve(__func__, [&] {
    handle_in(lightHandle);
    pointee(returnAlgoCount) = 0;
    require_valid(requestedAlgoCount > 0, "the number of algorithms asked for must be positive");
    require_served({computeType, scaleType, Atype, Btype, Ctype, Dtype});
    pointee(algoIdsArray) = 0;
    *returnAlgoCount = 1;
  });
}

cublasStatus_t cublasLtMatmulAlgoInit(cublasLtHandle_t lightHandle, cublasComputeType_t computeType,
                                      cudaDataType_t scaleType, cudaDataType_t Atype, cudaDataType_t Btype,
                                      cudaDataType_t Ctype, cudaDataType_t Dtype, int algoId,
                                      cublasLtMatmulAlgo_t* algo) {
  return serve(__func__, [&] {
    handle_in(lightHandle);
    require_served(algoId == 0, "the only algorithm is number 0");
    require_served({computeType, scaleType, Atype, Btype, Ctype, Dtype});
    pointee(algo) = Algorithm{}.opaque();
  });
}
