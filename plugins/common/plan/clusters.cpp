#include "common/plan/clusters.hpp"

#include "common/sdk/launch.hpp"

namespace kreg {
namespace {

// SMs come in twos, in every partition.
constexpr int cluster_that_always_fits = 2;

class ClusterPlan final : public Plan {
 public:
  ClusterPlan(const Launch& launch, std::unique_ptr<Plan> wanted, std::unique_ptr<Plan> narrow)
      : launch_(launch), wanted_(std::move(wanted)), narrow_(std::move(narrow)) {}

  // Asking first, since a launch that fails would end a capture.
  void run(const kreg_operands& operands, std::byte* workspace, void* stream) const override {
    (launch_.resident_clusters(stream) > 0 ? wanted_ : narrow_)->run(operands, workspace, stream);
  }

  void prepare_weights(const void* weights, void* prepared, void* stream) const override {
    wanted_->prepare_weights(weights, prepared, stream);
  }

 private:
  Launch launch_;
  std::unique_ptr<Plan> wanted_, narrow_;
};

}  // namespace

std::unique_ptr<Plan> plan_within_clusters(const kreg_problem& problem, const kreg_device& device, const Kernel& kernel,
                                           const kreg_candidate& candidate, const VariantPlanner& plan_variant) {
  const Variant variant = Variant::of(candidate.variant);
  if (!variant.splits(SplitMode::cluster) || variant.slices <= cluster_that_always_fits) return plan_variant(variant);

  const Launch launch(kernel, device,
                      {.blocks = candidate.blocks,
                       .threads = candidate.threads,
                       .shared_bytes = static_cast<int>(candidate.shared_bytes),
                       .cluster = variant.slices});
  const int resident = launch.resident_clusters(nullptr);
  if (problem.variant == KREG_AUTO && int64_t{resident} * variant.slices < candidate.blocks) {
    throw PluginError(KREG_UNSUPPORTED, "only " + std::to_string(resident) + " clusters of " +
                                            std::to_string(variant.slices) + " fit this GPU at once");
  }
  return std::make_unique<ClusterPlan>(launch, plan_variant(variant),
                                       plan_variant({cluster_that_always_fits, SplitMode::cluster}));
}

}  // namespace kreg
