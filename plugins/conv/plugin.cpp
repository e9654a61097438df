#include "common/plan/cost.hpp"
#include "common/plan/no_product.hpp"
#include "common/plan/variant.hpp"
#include "common/sdk/table.hpp"
#include "conv/lowering/lowering.hpp"
#include "conv/overlap_add/overlap_add.hpp"
#include "conv/patch/patch.hpp"
#include "conv/portable/portable.hpp"
#include "conv/stem/stem.hpp"
#include "conv/wgmma/wgmma.hpp"

namespace kreg {
namespace {

#define KREG_CONV_TYPES "f16,bf16,tf32,f32,cf32,s8,u8,s4,u4"
#define KREG_CONV_OUTPUTS KREG_REAL_TYPES ",cf16,cf32"
#define KREG_CONV_LAYOUTS "nchw,nhwc,nchw4,nchw32,nchw64"

// Each launch of a strided dgrad's phases also takes time to plan, so they are weighed only while they could win.
void offer_lowered(const kreg_problem& problem, const kreg_device& device, Offers& offers) {
  constexpr int64_t few_launches = 4;
  constexpr int64_t max_launches = 4096;
  const int64_t launches = volume(phase_launches(problem, true));
  if (launches > few_launches) {
    const double overlap_add_us = offer_overlap_add(problem, device, offers);
    if (launches > max_launches)
      return offers.decline("a dgrad with over 4096 phases must be small enough for an overlap-add");
    if (problem.kernel == nullptr && static_cast<double>(launches) * helper_us(device, 0) > overlap_add_us) return;
  }
  const int built_before = offers.built();
  offer_wgmma(problem, device, offers);
  if (needs_fallbacks(problem, offers, built_before)) offer_portable(problem, device, offers);
  offer_patch(problem, device, offers);
}

struct Conv {
  static constexpr const char* name = "conv";
  static constexpr const char* keys =
      "op=conv pass=fprop,dgrad,wgrad type=" KREG_CONV_TYPES " b_type=" KREG_CONV_TYPES " out_type=" KREG_CONV_OUTPUTS
      " c_type=" KREG_CONV_OUTPUTS " bias=none," KREG_REAL_TYPES " acc_type=f16,f32,s32 layout=" KREG_CONV_LAYOUTS
      " out_layout=" KREG_CONV_LAYOUTS " align alpha_imag beta_imag w_format" KREG_KEYS_CONV_SHAPE KREG_KEYS_EPILOGUE;
  static constexpr auto kernel_at = generated_kernel_at;

  static void offer(const kreg_problem& problem, const kreg_device& device, Offers& offers) {
    if (const char* objection = lowering_objection(problem)) return offers.decline(objection);
    if (!has_product(problem)) return offer_no_product(problem, whole_output(problem), device, offers);
    if (problem.w_format != 0) offers.decline("no kernel for this problem takes weights of this w_format");
    try {
      offer_lowered(problem, device, offers);
    } catch (const std::length_error&) {
      offers.decline("an input that must be rearranged has to be under 32 GiB, and each of its images under 2 GiB");
    }
    offer_stem(problem, device, offers);
  }

  static std::unique_ptr<Plan> plan(const kreg_problem& problem, const kreg_device& device,
                                    const kreg_candidate& candidate) {
    if (auto plan = plan_overlap_add(problem, device, candidate)) return plan;
    if (auto plan = plan_wgmma(problem, device, candidate)) return plan;
    if (auto plan = plan_portable(problem, device, candidate)) return plan;
    if (auto plan = plan_patch(problem, device, candidate)) return plan;
    if (auto plan = plan_stem(problem, device, candidate)) return plan;
    return plan_no_product(problem, whole_output(problem), device);
  }

  static std::string describe(const kreg_candidate& candidate) {
    const std::string own = describe_patch(candidate) + describe_overlap_add(candidate);
    return own.empty() ? Variant::of(candidate.variant).words() : own;
  }
};

}  // namespace
}  // namespace kreg

const kreg_plugin* kreg_plugin_entry(const kreg_host* host) { return kreg::compute_plugin<kreg::Conv>(host); }
