// A SIMT or mma.sync kernel laid over one product. It offers nothing if the device lacks the shared memory.
#pragma once

#include "common/device/stages/portable_config.hpp"
#include "common/plan/shared_tail.hpp"
#include "common/plan/tiling.hpp"

namespace kreg {

// Real multiply-adds of one SM in one cycle, of floats or by mma.sync.
double peak_rate(kreg_type type, bool by_mma, int arch);

// The time of mma.sync's products, over that at the peak rate. Most cards were never timed, and on many the tensor
// cores are so slow that all kernels would tie. So one also pays for its traffic, and for a shallow pipeline.
double mma_slowdown(double loads_per_product, int stages);

class PortableTiling final : public Tiling {
 public:
  // Keeps references to all but `load`.
  PortableTiling(const PortableConfig& config, const OutputProblem& problem, const OutputShape& output,
                 const kreg_device& device, const Load& load);

  [[nodiscard]] LaunchShape launch_shape(const Variant& variant) const override;

 private:
  void add_variants(Variants& variants) const override;
  [[nodiscard]] double estimated_us(const Variant& variant) const override;
  [[nodiscard]] bool can_launch(const Variant& variant) const override;
  [[nodiscard]] Tail::Shape tail(const Variant& variant) const override;
  [[nodiscard]] SharedTail shared_tail() const;

  // For `blocks` that share an SM from start to end.
  [[nodiscard]] double step_cycles(int64_t blocks) const;
  [[nodiscard]] double sm_cycles(int64_t blocks, double steps, const Variant& variant) const;

  const PortableConfig& config_;
};

}  // namespace kreg
