#include "common/queue.hpp"

#include <bit>
#include <complex>

#include "common/plans.hpp"

namespace kreg::cublas {
namespace {

constexpr size_t pooled_workspace_bytes = size_t{32} << 20;

template <class Number>
Number read(const void* address) {
  Number number;
  std::memcpy(static_cast<void*>(&number), address, sizeof number);
  return number;
}

std::complex<double> host_factor(const void* address, cudaDataType type) {
  switch (type) {
    case CUDA_R_16F: return __half2float(read<__half>(address));
    case CUDA_R_32F: return read<float>(address);
    case CUDA_R_64F: return read<double>(address);
    case CUDA_R_32I: return read<int32_t>(address);
    case CUDA_C_32F: return read<std::complex<float>>(address);
    default: return read<std::complex<double>>(address);
  }
}

int32_t common_alignment(const Product& product) {
  const Operands& given = product.operands;
  uintptr_t bits = Problem{}.align;
  for (const void* data : std::initializer_list<const void*>{given.bias, given.row_scale, given.col_scale, given.mask,
                                                             given.pre_activation, given.column_sums}) {
    bits |= reinterpret_cast<uintptr_t>(data);
  }
  for (const void* data : std::initializer_list<const void*>{given.a, given.b, given.c, given.out}) {
    if (product.problem.pointer_arrays == 0) bits |= reinterpret_cast<uintptr_t>(data);
  }
  return int32_t{1} << std::countr_zero(bits);
}

}  // namespace

Handle* make_handle() {
  try {
    auto handle = std::make_unique<Handle>();
    handle->ordinal = current_device(0).ordinal;
    registry();
    return handle.release();
  } catch (const Error& error) {
    refuse(CUBLAS_STATUS_NOT_INITIALIZED, error.what());
  }
}

int64_t workspace_limit(size_t given_bytes, const Device& device) {
  const bool takes_pool = given_bytes < sufficient_workspace_bytes && ScratchPool::works_on(device);
  return static_cast<int64_t>(takes_pool ? pooled_workspace_bytes : std::min<size_t>(given_bytes, INT64_MAX));
}

Problem plannable_part(Problem problem) {
  const int64_t least_stride =
      std::min({problem.a_batch_stride, problem.b_batch_stride, problem.c_batch_stride, problem.out_batch_stride});
  if (problem.batch <= 1 || problem.pointer_arrays != 0 || least_stride >= 0) return problem;
  require_served(problem.planar == 0 && problem.column_sums == 0 && problem.derivative == KREG_ACTIVATION_NONE &&
                     problem.pre_activation == 0,
                 "a negative batch stride goes with neither planes nor an auxiliary operand");
  problem.batch = 1;
  problem.a_batch_stride = problem.b_batch_stride = problem.c_batch_stride = problem.out_batch_stride = KREG_AUTO;
  return problem;
}

void Queue::run(const Product& product) const {
  Problem problem = plannable_part(product.problem);
  if (problem.batch != product.problem.batch) return run_each_matrix(product);
  problem.align = common_alignment(product);
  if (problem.max_workspace == KREG_AUTO) problem.max_workspace = workspace_limit(workspace_.bytes, device_);
  const std::shared_ptr<const Plan> plan = plan_for(problem, device_);

  const Scalars scalars{
      .alpha = problem.alpha, .alpha_imag = problem.alpha_imag, .beta = problem.beta, .beta_imag = problem.beta_imag};
  Operands operands = product.operands;
  operands.scalars = &scalars;
  const size_t bytes = plan->workspace_bytes();
  if (bytes <= workspace_.bytes) return plan->run(operands, workspace_, stream_);
  const Scratch pooled = pool_.take(bytes, device_, stream_);
  plan->run(operands, {pooled.get(), bytes}, stream_);
}

void Queue::run(Product product, const Factors& factors) const {
  require_valid(factors.alpha != nullptr && factors.beta != nullptr, "alpha or beta is null");
  Problem& problem = product.problem;
  Operands& operands = product.operands;
  const bool has_sum = problem.k > 0;
  if (!factors.on_device) {
    const std::complex<double> alpha = has_sum ? host_factor(factors.alpha, factors.type) : 0;
    const std::complex<double> beta = host_factor(factors.beta, factors.type);
    problem.alpha = alpha.real(), problem.alpha_imag = alpha.imag();
    problem.beta = beta.real(), problem.beta_imag = beta.imag();
    if (beta == 0.0) operands.c = nullptr;
    return run(product);
  }

  problem.device_scalars = 1;
  problem.beta = operands.c != nullptr ? 1 : 0;
  operands.device_alpha = has_sum ? factors.alpha : nullptr;
  operands.device_beta = factors.beta;
  if (factors.type != CUDA_R_16F) return run(product);

  const Scratch widened = scratch(2, KREG_TYPE_F32);
  auto* slot = reinterpret_cast<float*>(widened.get());
  for (const void** factor : {&operands.device_alpha, &operands.device_beta}) {
    if (*factor == nullptr) continue;
    run(copy_of(1, 1, {slot, KREG_TYPE_F32, 1}, {*factor, KREG_TYPE_F16, 1}));
    *factor = slot++;
  }
  run(product);
}

Scratch Queue::scratch(int64_t elements, kreg_type type) const {
  return pool_.take(std::max<int64_t>(elements, 1) * bytes_of(type), device_, stream_);
}

void Queue::run_each_matrix(const Product& product) const {
  const Problem& batched = product.problem;
  Product single = product;
  single.problem = plannable_part(batched);
  for (int64_t index = 0; index < batched.batch; ++index) {
    const auto moved = [&](const void* first, int64_t stride, kreg_type type) {
      return first == nullptr ? nullptr : static_cast<const char*>(first) + index * stride * bytes_of(type);
    };
    single.operands.a = moved(product.operands.a, batched.a_batch_stride, batched.type);
    single.operands.b = moved(product.operands.b, batched.b_batch_stride, batched.b_type);
    single.operands.c = moved(product.operands.c, batched.c_batch_stride, batched.c_type);
    single.operands.out = const_cast<char*>(moved(product.operands.out, batched.out_batch_stride, batched.out_type));
    run(single);
  }
}

}  // namespace kreg::cublas
