// The time of a main launch: memory, L2 and the busiest SM work at once, between a start and an end.
#include "common/plan/cost.hpp"

#include "common/plan/portable_tiling.hpp"
#include "gemm_quantized/tiling.hpp"

namespace kreg {
namespace {

constexpr const auto& cost = costs.quantized;

}  // namespace

double QuantizedTiling::estimated_us(const Geometry& geometry) const {
  const Arrangement& arrangement = geometry.arrangement;
  const double chunks = std::ceil(static_cast<double>(inputs_.depth) / panel_depth / arrangement.split.slices);
  const double rate = config_.wgmma ? 2048 : peak_rate(config_.type, true, device_.arch);
  const double multiply = 2.0 * strip_columns * panel_depth * config_.tokens / rate;
  const double turn = chunks * arrangement.across * overlapped(multiply, cost.decode);
  const double sm_us = std::ceil(geometry.likely_turns / device_.processors) * turn / device_.clock_mhz;
  const double bytes = likely_batches_ * static_cast<double>(bytes_of(problem_.b_type, problem_.n * inputs_.depth));
  return cost.launch + overlapped(sm_us, bytes / memory_bytes_per_us(device_));
}

}  // namespace kreg
