// CUTLASS's sm80 kernels as a plugin, so that `kreg bench --vs cutlass` times them as it does kreg's own. It offers
// the tiles that fit the device's shared memory. No part of kreg needs it.
#include <cutlass/conv/conv2d_problem_size.h>
#include <cutlass/conv/device/implicit_gemm_convolution.h>
#include <cutlass/conv/kernel/default_conv2d_fprop.h>
#include <cutlass/gemm/device/gemm.h>
#include <kreg/plugin.h>

#include <iterator>

namespace {

using cutlass::arch::OpClassTensorOp;
using cutlass::arch::Sm80;
using cutlass::gemm::GemmShape;
using cutlass::layout::ColumnMajor;
using cutlass::layout::RowMajor;
using cutlass::layout::TensorNHWC;
using Instruction = GemmShape<16, 8, 16>;
using Swizzle = cutlass::gemm::threadblock::GemmIdentityThreadblockSwizzle<8>;

constexpr int vector_elements = 8;
template <class T>
using Scaling = cutlass::epilogue::thread::LinearCombination<T, vector_elements, float, float>;

struct Peer {
  kreg_kernel_info info;
  kreg_op op;
  kreg_type type;
  int shared_bytes;
  cutlass::Status (*run)(const kreg_problem&, const kreg_operands&, cudaStream_t);
};

template <class T>
constexpr kreg_type type_of = std::is_same_v<T, cutlass::half_t> ? KREG_TYPE_F16 : KREG_TYPE_BF16;

constexpr kreg_kernel_info info_of(const char* name) {
  return {.name = name, .device_kind = KREG_DEVICE_CUDA, .min_arch = 80, .built = 1};
}

template <class T, int M, int N, int K, int WarpM, int WarpN, int Stages>
constexpr Peer gemm(const char* name) {
  using Gemm = cutlass::gemm::device::Gemm<T, RowMajor, T, ColumnMajor, T, RowMajor, float, OpClassTensorOp, Sm80,
                                           GemmShape<M, N, K>, GemmShape<WarpM, WarpN, K>, Instruction, Scaling<T>,
                                           Swizzle, Stages>;
  const auto run = [](const kreg_problem& problem, const kreg_operands& operands, cudaStream_t stream) {
    const cutlass::gemm::GemmCoord size(problem.m, problem.n, problem.k);
    const cutlass::TensorRef<T, RowMajor> out(static_cast<T*>(operands.out), problem.n);
    return Gemm()({size,
                   {static_cast<const T*>(operands.a), problem.k},
                   {static_cast<const T*>(operands.b), problem.k},
                   out,
                   out,
                   {1.0F, 0.0F}},
                  nullptr, stream);
  };
  return {info_of(name), KREG_OP_GEMM, type_of<T>, sizeof(typename Gemm::GemmKernel::SharedStorage), run};
}

template <class T, int M, int N, int K, int WarpM, int WarpN, int Stages>
constexpr Peer fprop(const char* name) {
  using Kernel = typename cutlass::conv::kernel::DefaultConv2dFprop<
      T, TensorNHWC, T, TensorNHWC, T, TensorNHWC, float, OpClassTensorOp, Sm80, GemmShape<M, N, K>,
      GemmShape<WarpM, WarpN, K>, Instruction, Scaling<T>, Swizzle, Stages, cutlass::arch::OpMultiplyAdd,
      cutlass::conv::IteratorAlgorithm::kOptimized, cutlass::conv::StrideSupport::kUnity>::Kernel;
  const auto run = [](const kreg_problem& p, const kreg_operands& operands, cudaStream_t stream) {
    const cutlass::conv::Conv2dProblemSize size(cutlass::Tensor4DCoord(p.n, p.size[0], p.size[1], p.c),
                                                cutlass::Tensor4DCoord(p.k, p.filter[0], p.filter[1], p.c),
                                                cutlass::Tensor4DCoord(p.pad[0], p.pad[0], p.pad[1], p.pad[1]),
                                                cutlass::MatrixCoord(int(p.stride[0]), int(p.stride[1])),
                                                cutlass::MatrixCoord(1, 1), cutlass::conv::Mode::kCrossCorrelation);
    const auto packed = [](const void* data, cutlass::Tensor4DCoord extent) {
      return cutlass::TensorRef<T, TensorNHWC>(static_cast<T*>(const_cast<void*>(data)), TensorNHWC::packed(extent));
    };
    const auto out = packed(operands.out, size.output_extent());
    return cutlass::conv::device::ImplicitGemmConvolution<Kernel>()({size,
                                                                     packed(operands.a, size.activation_extent()),
                                                                     packed(operands.b, size.filter_extent()),
                                                                     out,
                                                                     out,
                                                                     {1.0F, 0.0F}},
                                                                    nullptr, stream);
  };
  return {info_of(name), KREG_OP_CONV, type_of<T>, sizeof(typename Kernel::SharedStorage), run};
}

using f16 = cutlass::half_t;
using bf16 = cutlass::bfloat16_t;

#define PEER(op, type, m, n, k, warp_m, warp_n, stages) \
  op<type, m, n, k, warp_m, warp_n, stages>("cutlass_" #op "_" #type "_" #m "x" #n "x" #k "_st" #stages)
#define LARGE_TILES(op, type)                                                           \
  PEER(op, type, 128, 256, 64, 64, 64, 3), PEER(op, type, 128, 256, 32, 64, 64, 3),     \
      PEER(op, type, 128, 128, 64, 64, 64, 3), PEER(op, type, 128, 128, 32, 64, 64, 4), \
      PEER(op, type, 64, 128, 64, 32, 64, 3)

const Peer peers[] = {LARGE_TILES(gemm, f16),
                      LARGE_TILES(gemm, bf16),
                      LARGE_TILES(fprop, f16),
                      PEER(fprop, f16, 128, 64, 64, 64, 32, 3),
                      PEER(fprop, f16, 128, 64, 32, 64, 32, 4),
                      PEER(fprop, f16, 256, 64, 32, 64, 64, 4)};

struct Plan {
  const Peer* peer;
  kreg_problem problem;
};

const kreg_host* core;

const kreg_kernel_info* kernel_at(size_t index) { return index < std::size(peers) ? &peers[index].info : nullptr; }

kreg_status offer(const kreg_problem* problem, const kreg_device* device, const kreg_offers* offers) {
  const bool suits = problem->op == KREG_OP_GEMM
                         ? problem->b_layout == KREG_LAYOUT_COL && problem->n % vector_elements == 0
                         : problem->axes == 2 && problem->c % vector_elements == 0;
  kreg_status status = KREG_UNSUPPORTED;
  for (const Peer& peer : peers) {
    if (!suits || problem->k % vector_elements != 0 || peer.op != problem->op || peer.type != problem->type ||
        peer.shared_bytes > device->shared_bytes_per_block)
      continue;
    const kreg_candidate candidate{.kernel = peer.info.name, .variant = &peer - peers, .estimated_us = 1, .built = 1};
    offers->add(offers->context, &candidate);
    status = KREG_OK;
  }
  if (status != KREG_OK) core->set_error("no tile takes these types, layouts and sizes");
  return status;
}

kreg_status plan(const kreg_problem* problem, const kreg_device* /*device*/, const kreg_candidate* chosen,
                 void** state) {
  *state = new Plan{&peers[chosen->variant], *problem};
  return KREG_OK;
}

kreg_status run(const void* state, const kreg_operands* operands, void* /*workspace*/, void* stream) {
  const auto& [peer, problem] = *static_cast<const Plan*>(state);
  const cutlass::Status status = peer->run(problem, *operands, static_cast<cudaStream_t>(stream));
  if (status == cutlass::Status::kSuccess) return KREG_OK;
  core->set_error(cutlassGetStatusString(status));
  return KREG_INTERNAL;
}

void destroy(void* state) { delete static_cast<Plan*>(state); }

}  // namespace

const kreg_plugin* kreg_plugin_entry(const kreg_host* host) {
  static const kreg_compute_interface compute{sizeof compute, kernel_at, offer, plan, run, destroy};
  static const kreg_plugin plugin{
      sizeof plugin, KREG_PLUGIN_ABI, "cutlass",
      "op=gemm,conv type=f16,bf16 b_layout=row,col layout=nhwc m n c k size filter stride pad", &compute};
  core = host;
  return &plugin;
}
