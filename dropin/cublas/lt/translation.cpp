#include "lt/translation.hpp"

namespace kreg::cublas {
namespace {

bool is_fp8(cudaDataType type) { return type == CUDA_R_8F_E4M3 || type == CUDA_R_8F_E5M2; }

bool go_together(const Types& types) {
  const cudaDataType sums = Arithmetic::of(types.compute).sums;
  if (is_fp8(types.a) && is_fp8(types.b)) {
    const bool c_is_short = types.c == CUDA_R_16F || types.c == CUDA_R_16BF;
    return sums == CUDA_R_32F && types.scale == CUDA_R_32F &&
           (is_fp8(types.d) ? c_is_short : types.c == types.d && (c_is_short || types.c == CUDA_R_32F));
  }
  if (types.a != types.b || types.c != types.d) return false;
  if (types.a == CUDA_R_8I && types.d == CUDA_R_8I) return sums == CUDA_R_32I && types.scale == CUDA_R_32F;
  const bool short_complex = types.a == CUDA_C_16F && (types.d == CUDA_C_16F || types.d == CUDA_C_32F);
  return types.scale == factor_type(sums, types.d) &&
         (short_complex ? sums == CUDA_R_32F : is_classic_combination(sums, types.a, types.d));
}

kreg_layout order_of(const Layout& layout) {
  switch (layout.order) {
    case CUBLASLT_ORDER_COL: return KREG_LAYOUT_COL;
    case CUBLASLT_ORDER_ROW: return KREG_LAYOUT_ROW;
    default: refuse(CUBLAS_STATUS_NOT_SUPPORTED, "the orders that are served are COL and ROW");
  }
}

Matrix matrix_of(const Layout& layout, cublasOperation_t operation = CUBLAS_OP_N) {
  const kreg_layout order = order_of(layout);
  require_valid(std::max(layout.rows, layout.columns) <= INT64_MAX, "a matrix has too many rows or columns");
  const uint64_t line = order == KREG_LAYOUT_ROW ? layout.columns : layout.rows;
  require_valid(layout.ld >= static_cast<int64_t>(line), "a leading dimension is too small for its matrix");
  return {nullptr, layout.type, layout.ld, operation, layout.batch > 1 ? layout.stride : 0, order};
}

Sizes sizes_of(const Description& description) {
  const auto& [matmul, a, b, c, d] = description;
  require_valid(is_operation(matmul.transa) && is_operation(matmul.transb), "transa and transb must be N, T or C");
  const auto shape = [](const Layout& layout, cublasOperation_t operation) {
    return operation == CUBLAS_OP_N ? std::pair(layout.rows, layout.columns) : std::pair(layout.columns, layout.rows);
  };
  require_served(c.ld != 0 || d.ld == 0 || c.rows <= 1 || c.columns <= 1,
                 "C is not broadcast by a leading dimension of 0: use a bias");
  const auto [m, k] = shape(a, matmul.transa);
  require_valid(
      m == d.rows && shape(b, matmul.transb) == std::pair(k, d.columns) && c.rows == d.rows && c.columns == d.columns,
      "the shapes of A, B, C and D do not match");
  require_valid(d.batch >= 0 && a.batch == d.batch && b.batch == d.batch && c.batch == d.batch,
                "the batch counts of A, B, C and D are negative or differ");
  require_served(d.batch_mode <= Layout::pointer_array && a.batch_mode == d.batch_mode &&
                     b.batch_mode == d.batch_mode && c.batch_mode == d.batch_mode,
                 "A, B, C and D must all be strided, or all be arrays of pointers");
  return {static_cast<int64_t>(m), static_cast<int64_t>(d.columns), static_cast<int64_t>(k), d.batch,
          d.batch_mode == Layout::pointer_array};
}

void add_planes(const Description& description, Problem& problem) {
  const auto& [matmul, a, b, c, d] = description;
  if ((a.plane_offset | b.plane_offset | c.plane_offset | d.plane_offset) == 0) return;
  require_served(matmul.pointer_mode == CUBLASLT_POINTER_MODE_HOST && problem.pointer_arrays == 0,
                 "planes take neither factors on the device nor arrays of pointers");
  const auto stride_of = [](const Layout& layout) {
    const int64_t part_bytes = bytes_of(element_type(layout.type)) / 2;
    require_served(layout.plane_offset > 0 && part_bytes > 0 && layout.plane_offset % part_bytes == 0,
                   "either all matrices or none must have a plane offset, a positive number of elements");
    return layout.plane_offset / part_bytes;
  };
  problem.planar = 1;
  problem.a_plane_stride = stride_of(b);
  problem.b_plane_stride = stride_of(a);
  problem.c_plane_stride = stride_of(c);
  problem.out_plane_stride = stride_of(d);
}

void add_scales(const Description& description, Product& product) {
  const Matmul& matmul = description.matmul;
  require_served(matmul.d_amax == nullptr && matmul.aux_amax == nullptr, "no absolute maximum is computed");
  require_served(matmul.aux_scale == nullptr && matmul.d_out_scale == nullptr,
                 "the auxiliary output and D's blocks take no scales");
  require_served(matmul.c_scale_mode == Matmul::scalar_scale && matmul.d_scale_mode == Matmul::scalar_scale,
                 "the scales of C and D must be single numbers");
  // A program may ask the heuristic before it sets the pointers.
  for (const int32_t mode : {matmul.a_scale_mode, matmul.b_scale_mode}) {
    require_served(mode == Matmul::scalar_scale || mode == Matmul::outer_vector_scale, "block scales are not served");
  }
  if (matmul.a_scale == nullptr && matmul.b_scale == nullptr && matmul.c_scale == nullptr && matmul.d_scale == nullptr)
    return;
  require_valid(is_fp8(description.a.type), "scales are only for fp8 inputs");

  Operands& operands = product.operands;
  const auto add = [&](const void* scale, int32_t mode, const void*& scalar, const float*& vector) {
    if (mode == Matmul::scalar_scale) {
      scalar = scale;
    } else {
      require_served(product.problem.batch == 1, "a batch takes no vectors of scales");
      vector = static_cast<const float*>(scale);
    }
  };
  add(matmul.a_scale, matmul.a_scale_mode, operands.b_scale, operands.col_scale);
  add(matmul.b_scale, matmul.b_scale_mode, operands.a_scale, operands.row_scale);
  require_valid(matmul.d_scale == nullptr || is_fp8(description.d.type), "only an fp8 D takes a scale");
  require_valid(matmul.c_scale == nullptr || (operands.row_scale == nullptr && operands.col_scale == nullptr),
                "C takes no scale beside vectors of scales");
  operands.c_scale = matmul.c_scale;
  operands.d_scale = matmul.d_scale;
  product.problem.row_scale = operands.row_scale != nullptr;
  product.problem.col_scale = operands.col_scale != nullptr;
  product.problem.device_scalars = operands.a_scale != nullptr || operands.b_scale != nullptr ||
                                   operands.c_scale != nullptr || operands.d_scale != nullptr;
}

void add_alpha_vector(const Matmul& matmul, Problem& problem) {
  if (matmul.pointer_mode == CUBLASLT_POINTER_MODE_HOST || matmul.pointer_mode == CUBLASLT_POINTER_MODE_DEVICE) return;
  require_served(matmul.pointer_mode == CUBLASLT_POINTER_MODE_ALPHA_DEVICE_VECTOR_BETA_ZERO ||
                     matmul.pointer_mode == CUBLASLT_POINTER_MODE_ALPHA_DEVICE_VECTOR_BETA_HOST,
                 "alpha may be a vector, but not beta");
  require_served(
      matmul.scale_type == CUDA_R_32F && problem.col_scale == 0 && (problem.batch == 1 || matmul.alpha_stride == 0),
      "a vector of alphas must be of f32, the same for the whole batch, and the only scale of the rows");
  problem.col_scale = 1;
}

kreg_type bias_type_of(const Description& description) {
  const auto& [matmul, a, b, c, d] = description;
  if (matmul.bias_type != Matmul::unset) return element_type(static_cast<cudaDataType>(matmul.bias_type));
  if (is_fp8(a.type)) return c.type == CUDA_R_16F ? KREG_TYPE_F16 : KREG_TYPE_BF16;
  return d.type == CUDA_R_8I ? KREG_TYPE_F32 : element_type(d.type);
}

// kreg stores the input of an activation as it stores the output.
void* aux_of(const Description& description) {
  const auto& [matmul, a, b, c, d] = description;
  require_valid(matmul.aux_ld >= static_cast<int64_t>(d.rows), "the auxiliary leading dimension is too small");
  require_served((matmul.aux_type == Matmul::unset || matmul.aux_type == static_cast<int32_t>(d.type)) &&
                     !is_fp8(d.type) && d.order == CUBLASLT_ORDER_COL && matmul.aux_ld == d.ld &&
                     (d.batch == 1 || matmul.aux_stride == d.stride),
                 "the auxiliary matrix must be stored as D is, by columns and not in fp8");
  return matmul.aux;
}

void add_epilogue(const Description& description, Translation& translation) {
  const Matmul& matmul = description.matmul;
  Problem& problem = translation.product.problem;
  Operands& operands = translation.product.operands;
  switch (matmul.epilogue) {
    case CUBLASLT_EPILOGUE_DEFAULT:
    case CUBLASLT_EPILOGUE_BIAS: break;
    case CUBLASLT_EPILOGUE_RELU:
    case CUBLASLT_EPILOGUE_RELU_BIAS: problem.activation = KREG_ACTIVATION_RELU; break;
    case CUBLASLT_EPILOGUE_GELU_AUX:
    case CUBLASLT_EPILOGUE_GELU_AUX_BIAS:
      problem.pre_activation = 1;
      operands.pre_activation = aux_of(description);
      [[fallthrough]];
    case CUBLASLT_EPILOGUE_GELU:
    case CUBLASLT_EPILOGUE_GELU_BIAS: problem.activation = KREG_ACTIVATION_GELU_TANH; break;
    case CUBLASLT_EPILOGUE_DGELU_BGRAD:
      problem.column_sums = 1;
      translation.gradient = Gradient::of_output;
      [[fallthrough]];
    case CUBLASLT_EPILOGUE_DGELU:
      problem.derivative = KREG_ACTIVATION_GELU_TANH;
      operands.mask = aux_of(description);
      break;
    case CUBLASLT_EPILOGUE_BGRADA: translation.gradient = Gradient::of_a; break;
    case CUBLASLT_EPILOGUE_BGRADB: translation.gradient = Gradient::of_b; break;
    case CUBLASLT_EPILOGUE_RELU_AUX:
    case CUBLASLT_EPILOGUE_RELU_AUX_BIAS:
    case CUBLASLT_EPILOGUE_DRELU:
    case CUBLASLT_EPILOGUE_DRELU_BGRAD: refuse(CUBLAS_STATUS_NOT_SUPPORTED, "ReLU's mask of bits is not served");
    default: refuse(CUBLAS_STATUS_INVALID_VALUE, "the epilogue is unknown");
  }
  if (matmul.epilogue == CUBLASLT_EPILOGUE_DEFAULT) return;
  require_served(matmul.scale_type != CUDA_C_32F && matmul.scale_type != CUDA_C_64F && problem.pointer_arrays == 0,
                 "complex types and arrays of pointers take no epilogue");

  translation.bias_type = bias_type_of(description);
  if (translation.gradient != Gradient::none) {
    require_served(problem.batch == 1 && bytes_of(problem.type) > 1,
                   "a bias gradient takes no batch and no 8-bit inputs");
  } else if ((matmul.epilogue & CUBLASLT_EPILOGUE_BIAS) != 0) {
    require_served(problem.batch == 1 || matmul.bias_stride == 0, "a batch must share one bias");
    problem.bias = translation.bias_type;
    operands.bias = matmul.bias;
  }
}

}  // namespace

void require_served(const Types& types) {
  require_served(go_together(types), "the types of A, B, C and D do not go together with the compute and scale types");
}

Translation translate(const Description& description) {
  const auto& [matmul, a, b, c, d] = description;
  const Sizes sizes = sizes_of(description);
  require_served({matmul.compute_type, matmul.scale_type, a.type, b.type, c.type, d.type});
  require_served(matmul.transc == CUBLAS_OP_N && matmul.fill_mode == CUBLAS_FILL_MODE_FULL && c.order == d.order,
                 "C must be whole, not transposed, and in the order of D");

  Translation translation{
      Product(sizes, matrix_of(a, matmul.transa), matrix_of(b, matmul.transb), matrix_of(c), matrix_of(d))};
  Product& product = translation.product;
  const Arithmetic arithmetic = Arithmetic::of(matmul.compute_type);
  if (arithmetic.allows_tf32) product.allow_tf32();
  if (arithmetic.sums == CUDA_R_16F) product.problem.acc_type = KREG_TYPE_F16;
  product.problem.fast_accum = matmul.fast_accum != 0 && is_fp8(a.type);
  add_planes(description, product.problem);
  add_scales(description, product);
  add_alpha_vector(matmul, product.problem);
  add_epilogue(description, translation);
  return translation;
}

}  // namespace kreg::cublas
