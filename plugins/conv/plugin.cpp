#include "common/plan/no_product.hpp"
#include "common/plan/relay.hpp"
#include "common/plan/variant.hpp"
#include "common/sdk/table.hpp"
#include "conv/direct/direct.hpp"
#include "conv/grouped/grouped.hpp"
#include "conv/lowering/lowering.hpp"
#include "conv/narrow/narrow.hpp"
#include "conv/overlap_add/overlap_add.hpp"
#include "conv/patch/patch.hpp"
#include "conv/pieces/pieces.hpp"
#include "conv/planes/planes.hpp"
#include "conv/routes/lowered.hpp"
#include "conv/stem/stem.hpp"

namespace kreg {
namespace {

#define KREG_CONV_TYPES "f16,bf16,tf32,f32,f64,cf32,s8,u8,s4,u4"
#define KREG_CONV_OUTPUTS KREG_REAL_TYPES ",cf16,cf32"
#define KREG_CONV_LAYOUTS "nchw,nhwc,nchw4,nchw32,nchw64"

void offer_whole(const ConvProblem& problem, const kreg_device& device, Offers& offers) {
  offer_lowered(problem, device, offers);
  offer_stem(problem, device, offers);
  offer_narrow(problem, device, offers);
  offer_grouped(problem, device, offers);
  offer_planes(problem, device, offers);
  offer_direct(problem, device, offers);
}

struct Conv {
  static constexpr const char* name = "conv";
  static constexpr const char* keys =
      "op=conv pass=fprop,dgrad,wgrad type=" KREG_CONV_TYPES " b_type=" KREG_CONV_TYPES " out_type=" KREG_CONV_OUTPUTS
      " c_type=" KREG_CONV_OUTPUTS " bias=none," KREG_REAL_TYPES " acc_type=f16,f32,f64,s32 layout=" KREG_CONV_LAYOUTS
      " out_layout=" KREG_CONV_LAYOUTS " align alpha_imag beta_imag w_format" KREG_KEYS_CONV_SHAPE KREG_KEYS_EPILOGUE;
  static constexpr auto kernel_at = generated_kernel_at;

  static void offer(const kreg_problem& keys, const kreg_device& device, Offers& offers) {
    const ConvProblem problem(keys);
    if (const char* objection = lowering_objection(problem)) return offers.decline(objection);
    if (!has_product(problem)) return offer_no_product(problem, whole_output(problem), device, offers);
    if (problem.w_format != 0) offers.decline("no kernel for this problem takes weights of this w_format");
    CapCost cost(problem);
    Relay relay([&](const kreg_candidate& candidate) {
      cost.see(candidate);
      pass_on(candidate, offers);
    });
    offer_whole(problem, device, problem.max_workspace == KREG_AUTO ? offers : relay.offers());
    offer_pieces(problem, device, cost, offers);
  }

  static std::unique_ptr<Plan> plan(const kreg_problem& keys, const kreg_device& device,
                                    const kreg_candidate& candidate) {
    const ConvProblem problem(keys);
    if (auto plan = plan_pieces(problem, device, candidate)) return plan;
    if (auto plan = plan_lowered(problem, device, candidate)) return plan;
    if (auto plan = plan_stem(problem, device, candidate)) return plan;
    if (auto plan = plan_narrow(problem, device, candidate)) return plan;
    if (auto plan = plan_grouped(problem, device, candidate)) return plan;
    if (auto plan = plan_planes(problem, device, candidate)) return plan;
    if (auto plan = plan_direct(problem, device, candidate)) return plan;
    return plan_no_product(problem, whole_output(problem), device);
  }

  static std::string describe(const kreg_candidate& candidate) {
    for (const auto describe_own : {describe_pieces, describe_patch, describe_direct, describe_overlap_add}) {
      if (std::string own = describe_own(candidate); !own.empty()) return own;
    }
    return Variant::of(candidate.variant).words();
  }
};

}  // namespace
}  // namespace kreg

const kreg_plugin* kreg_plugin_entry(const kreg_host* host) { return kreg::compute_plugin<kreg::Conv>(host); }
