#include <algorithm>
#include <stdexcept>

#include "common/plan/gemm/product.hpp"
#include "gemm_quantized/output.hpp"
#include "gemm_quantized/plan.hpp"
#include "gemm_quantized/tiling.hpp"

namespace kreg {
namespace {

// Kernels count a strip's words, and the bytes of a line of scales, in 31 bits.
constexpr int64_t max_extent = int64_t{1} << 28;

struct GemmQuantized {
  static constexpr const char* name = "gemm_quantized";
  static constexpr const char* keys =
      "op=gemm type=f16,bf16 b_type=u4,s8,e4m3,e2m1,nf4 b_layout=tiled scale_type=f16,bf16,f32,e4m3,e8m0 group_size"
      " group_columns group_offset=none,zero,min gate=none,halves,pairs ragged=none,m a_rows a_layout=row,col"
      " out_layout=row,col acc_type=f16,f32 align fast_accum mask column_sums split_k out_type=" KREG_REAL_TYPES
      " c_type=" KREG_REAL_TYPES " bias=none," KREG_REAL_TYPES KREG_KEYS_GEMM_STORAGE KREG_KEYS_EPILOGUE;
  static constexpr auto kernel_at = generated_kernel_at;

  static void offer(const kreg_problem& problem, const kreg_device& device, Offers& offers) {
    if (const char* objection = product_objection(problem)) return offers.decline(objection);
    if (std::max(problem.n, problem.k) > max_extent) return offers.decline("n and k must be at most 2^28");
    if (problem.split_k > 1 && !helper_can_finish(problem))
      return offers.decline("a gated or grouped product takes no split_k");
    try {
      offer_quantized(problem, device, offers);
    } catch (const std::length_error&) {
      offers.decline("an input that needs repacking must be under 32 GiB");
    }
  }

  static constexpr auto plan = plan_quantized;

  static std::string describe(const kreg_candidate& candidate) {
    const Arrangement arrangement = Arrangement::of(candidate.variant);
    std::string words = std::to_string(arrangement.columns()) + " columns";
    if (arrangement.ways > 1) words += ", " + std::to_string(arrangement.ways) + " ways";
    if (arrangement.split.slices > 1) words += ", " + arrangement.split.words();
    return words;
  }
};

}  // namespace
}  // namespace kreg

const kreg_plugin* kreg_plugin_entry(const kreg_host* host) { return kreg::compute_plugin<kreg::GemmQuantized>(host); }
