#include "common/plan/no_product.hpp"
#include "common/sdk/table.hpp"
#include "dwconv/host/pieces.hpp"

namespace kreg::dwconv {
namespace {

#define KREG_DWCONV_TYPES "f16,bf16,f32,s8,u8"
#define KREG_DWCONV_LAYOUTS "nchw,nhwc,nchw4,nchw32,nchw64"

struct Family {
  static constexpr const char* name = "dwconv";
  static constexpr const char* keys =
      "op=dwconv pass=fprop,dgrad,wgrad align multiplier type=" KREG_DWCONV_TYPES
      " acc_type=f16,f32,s32 w_type=" KREG_DWCONV_TYPES " layout=" KREG_DWCONV_LAYOUTS
      " out_layout=" KREG_DWCONV_LAYOUTS " out_type=" KREG_REAL_TYPES " c_type=" KREG_REAL_TYPES
      " bias=" KREG_REAL_TYPES KREG_KEYS_CONV_SHAPE KREG_KEYS_EPILOGUE;
  static constexpr auto kernel_at = generated_kernel_at;

  static void offer(const kreg_problem& problem, const kreg_device& device, Offers& offers) {
    if (const char* reason = size_objection(problem)) return offers.decline(reason);
    if (const char* reason = epilogue_objection(problem)) return offers.decline(reason);
    const DepthwiseShape geometry(problem);
    if (!geometry.has_product()) {
      return offer_no_product(problem, output_shape(geometry, OutputRows::pixels), device, offers);
    }
    if (geometry.is_wgrad() && is_integer(problem.type)) return offers.decline("wgrad takes f16, bf16 and f32");
    for (const Kind& kind : kinds) kind.offer(geometry, device, offers);
    offer_pieces(geometry, device, offers);
  }

  static std::unique_ptr<Plan> plan(const kreg_problem& problem, const kreg_device& device,
                                    const kreg_candidate& candidate) {
    const DepthwiseShape geometry(problem);
    if (std::unique_ptr<Plan> plan = plan_pieces(geometry, device, candidate)) return plan;
    return plan_no_product(problem, output_shape(geometry, OutputRows::pixels), device);
  }

  static constexpr auto describe = describe_pieces;
};

}  // namespace
}  // namespace kreg::dwconv

const kreg_plugin* kreg_plugin_entry(const kreg_host* host) { return kreg::compute_plugin<kreg::dwconv::Family>(host); }
