// The oracle: every operation from its plain definition, on the host and on a GPU.
#include <array>

#include "common/sdk/compute.hpp"
#include "common/sdk/table.hpp"
#include "reference/device/device.hpp"
#include "reference/host/host.hpp"

namespace kreg::reference {
namespace {

constexpr kreg_kernel_info host_kernel(const char* name, const char* serves) {
  return {.struct_size = sizeof(kreg_kernel_info),
          .name = name,
          .serves = serves,
          .tile = {host_tile_rows, host_tile_columns, host_tile_depth},
          .device_kind = KREG_DEVICE_CPU,
          .min_arch = 0,
          .max_arch = 0,
          .built = 1};
}

constexpr std::array host_kernels{host_kernel("gemm_cpu_plain", "op=gemm type=f32,s8"),
                                  host_kernel("conv_cpu_plain", "op=conv type=f32 pass=fprop,dgrad,wgrad")};

// Slower than any real kernel: no estimate is worth making for the last resort.
constexpr double host_estimate_us = 1e9;

class HostPlan final : public Plan {
 public:
  HostPlan(const kreg_problem& problem, int threads) : problem_(problem), threads_(threads) {}

  void run(const kreg_operands& operands, std::byte* /*workspace*/, void* /*stream*/) const override {
    (problem_.op == KREG_OP_GEMM ? gemm_on_host : conv_on_host)(problem_, operands, threads_);
  }

 private:
  kreg_problem problem_;
  int threads_;
};

#define KREG_ALL_TYPES KREG_REAL_TYPES ",cf16,cf32,cf64,b1"
#define KREG_MATRIX_LAYOUTS "row,col,row32,col32,row64,col64"
#define KREG_TENSOR_LAYOUTS "nchw,nhwc,nchw4,nchw32,nchw64"

struct Family {
  static constexpr const char* name = "reference";
  static constexpr const char* keys =
      "op=gemm,conv,dwconv pass=fprop,dgrad,wgrad multiplier mask column_sums pointer_arrays bit_op=xor,and"
      " align fast_accum split_k split_mode=parallel,serial acc_type=" KREG_ALL_TYPES " type=" KREG_ALL_TYPES
      " b_type=" KREG_ALL_TYPES ",e2m1,nf4 c_type=" KREG_ALL_TYPES " out_type=" KREG_REAL_TYPES
      ",cf16,cf32,cf64 bias=" KREG_REAL_TYPES " a_layout=" KREG_MATRIX_LAYOUTS " b_layout=" KREG_MATRIX_LAYOUTS
      ",tiled scale_type group_size group_columns group_offset gate ragged a_rows layout=" KREG_TENSOR_LAYOUTS
      " out_layout=" KREG_MATRIX_LAYOUTS
      "," KREG_TENSOR_LAYOUTS KREG_KEYS_GEMM_STORAGE KREG_KEYS_CONV_SHAPE KREG_KEYS_COMPLEX KREG_KEYS_EPILOGUE;

  static const kreg_kernel_info* kernel_at(size_t index) {
    return index < host_kernels.size() ? &host_kernels[index] : generated_kernel_at(index - host_kernels.size());
  }

  static void offer(const kreg_problem& problem, const kreg_device& device, Offers& offers) {
    if (device.kind == KREG_DEVICE_CUDA) return offer_on_device(problem, device, offers);
    offers.add({.kernel = host_kernels[problem.op == KREG_OP_GEMM ? 0 : 1].name,
                .estimated_us = host_estimate_us,
                .built = 1});
  }

  static std::unique_ptr<Plan> plan(const kreg_problem& problem, const kreg_device& device,
                                    [[maybe_unused]] const kreg_candidate& candidate) {
#if KREG_HAVE_CUDA
    if (device.kind == KREG_DEVICE_CUDA) return plan_on_device(problem, device, candidate);
#endif
    return std::make_unique<HostPlan>(problem, device.processors);
  }

  static std::string describe(const kreg_candidate& candidate) {
    return candidate.variant > 1 ? std::to_string(candidate.variant) + " slices" : "";
  }
};

}  // namespace
}  // namespace kreg::reference

const kreg_plugin* kreg_plugin_entry(const kreg_host* host) {
  return kreg::compute_plugin<kreg::reference::Family>(host);
}
