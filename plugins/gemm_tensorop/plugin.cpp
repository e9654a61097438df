#include "common/plan/gemm/direct.hpp"
#include "common/plan/gemm/indirect.hpp"
#include "common/plan/gemm/keys.hpp"
#include "common/plan/gemm/pieces.hpp"
#include "common/plan/gemm/portable.hpp"
#include "common/plan/no_product.hpp"
#include "gemm_tensorop/grouped/grouped.hpp"
#include "gemm_tensorop/narrow.hpp"
#include "gemm_tensorop/unstaged.hpp"
#include "gemm_tensorop/wgmma.hpp"

namespace kreg {
namespace {

void offer_kernels(const kreg_problem& problem, const Product& product, const kreg_device& device, Offers& offers) {
  offer_wgmma(problem, product, device, offers);
  if (needs_fallbacks(problem, offers)) offer_portable(gemm_mma_rows, problem, product, device, offers);
  offer_direct(problem, product, device, offers);
  offer_unstaged(problem, product, device, offers);
  offer_narrow(problem, product, device, offers);
}

std::unique_ptr<Plan> plan_kernel(const kreg_problem& problem, const Product& product, const kreg_device& device,
                                  const kreg_candidate& candidate) {
  if (const auto* row = find_row(gemm_wgmma_rows, candidate))
    return plan_wgmma(problem, product, device, *row, candidate);
  if (const auto* row = find_row(gemm_direct_rows, candidate))
    return plan_direct(*row, problem, product, device, candidate.variant);
  if (const auto* row = find_row(gemm_unstaged_rows, candidate)) return plan_unstaged(*row, problem, product, device);
  if (const auto* row = find_row(gemm_narrow_rows, candidate))
    return plan_narrow(*row, problem, product, device, candidate.variant);
  return plan_portable(*find_row(gemm_mma_rows, candidate), problem, product, device, candidate.variant);
}

constexpr GemmKernels kernels{offer_kernels, plan_kernel};

struct GemmTensorop {
  static constexpr const char* name = "gemm_tensorop";
  static constexpr const char* keys = KREG_KEYS_TILED_GEMM KREG_KEYS_INPUT_TYPES(
      "f16,bf16,tf32,f64,e4m3,e5m2,cf16,cf64,s8,u8,s4,u4,b1") " bit_op=xor,and" KREG_KEYS_GROUPED;
  static constexpr auto kernel_at = generated_kernel_at;

  static void offer(const kreg_problem& problem, const kreg_device& device, Offers& offers) {
    if (const char* objection = product_objection(problem)) return offers.decline(objection);
    if (needs_grouped_kernel(problem)) return offer_grouped(problem, device, offers);
    if (is_indirect(problem)) return offer_indirect(problem, device, offers);
    const Product product(problem);
    if (product.depth == 0) return offer_no_product(problem, product.output, device, offers);
    offer_within_cap(kernels, problem, product, device, offers);
  }

  static std::unique_ptr<Plan> plan(const kreg_problem& problem, const kreg_device& device,
                                    const kreg_candidate& candidate) {
    if (needs_grouped_kernel(problem)) return plan_grouped(problem, device, candidate);
    if (is_indirect(problem)) return plan_indirect(problem, device, candidate);
    const Product product(problem);
    if (product.depth == 0) return plan_no_product(problem, product.output, device);
    return plan_within_cap(kernels, problem, product, device, candidate);
  }

  static std::string describe(const kreg_candidate& candidate) { return variant_words(candidate); }
};

}  // namespace
}  // namespace kreg

const kreg_plugin* kreg_plugin_entry(const kreg_host* host) { return kreg::compute_plugin<kreg::GemmTensorop>(host); }
