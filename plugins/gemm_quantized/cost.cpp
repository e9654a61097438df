// The time of a main launch. Memory, L2 and the busiest SM work at once, between a start and the end of the last turn.
#include "common/plan/cost.hpp"

#include "common/plan/portable_tiling.hpp"
#include "gemm_quantized/tiling.hpp"

namespace kreg {
namespace {

thread_local const auto& cost = costs.quantized;

constexpr double schedulers = 4;  // of an SM

// A scheduler's cycles for one warp's step, but for the products.
double decode_cycles(const QuantizedConfig& config, const Format& format) {
  double cycles = config.wgmma ? cost.wgmma_step : cost.mma_step;
  if (format.decoding == Decoding::table) {
    cycles += cost.table_step;
  } else if (format.decoding == Decoding::e2m1 || format.decoding == Decoding::e4m3) {
    cycles += cost.float_step;
  } else if (format.decoding != Decoding::u4 || config.type == KREG_TYPE_F16) {
    cycles += cost.subtracting_step;
  }
  return cycles + (format.shortcut < shortcuts ? 0 : cost.converting_step);
}

double product_cycles(const QuantizedConfig& config, const kreg_device& device) {
  const double products = 2.0 * strip_columns * step_depth * config.tokens * schedulers;
  return config.wgmma ? products / cost.wgmma_rate
                      : products / peak_rate(config.type, true, device.arch) * cost.mma_slowdown;
}

// From a turn's last product to its last store.
double end_cycles(const Arrangement& arrangement, double octets) {
  const double tile_octets = octets * arrangement.across;
  const double slices = arrangement.split.slices;
  const double stored = arrangement.finishes_apart() ? cost.partial_octet : cost.stored_octet;
  double cycles = cost.turn_end + tile_octets * stored / (arrangement.clustered() ? slices : 1);
  if (arrangement.ways > 1) cycles += cost.ways_join + tile_octets * (arrangement.ways - 1) * cost.added_octet;
  if (arrangement.clustered()) cycles += cost.cluster_join + tile_octets * (1 - 1 / slices) * cost.sent_octet;
  return cycles;
}

}  // namespace

double QuantizedTiling::estimated_us(const Geometry& geometry) const {
  const Arrangement& arrangement = geometry.arrangement;
  const double steps = geometry.turns.short_slice_steps + (geometry.turns.long_slices > 0 ? 1 : 0);
  const auto all_rows = static_cast<double>(problem_.m * (problem_.ragged == KREG_RAGGED_NONE ? problem_.batch : 1));
  const double rows = std::min<double>(all_rows / likely_tile_rows_, config_.tokens);
  const double token_bytes = 2 * rows * token_line_bytes;
  const double weight_bytes = geometry.shared.code_boxes * 2.0 * geometry.shared.half_bytes +
                              arrangement.columns() *
                                  (geometry.shared.scales.element_bytes + geometry.shared.offsets.element_bytes) *
                                  (static_cast<double>(step_atoms) / inputs_.format.group_atoms.value());

  // In a round, each of an SM's warps takes one step.
  const double turns = std::ceil(geometry.likely_turns / device_.processors);
  const double blocks = std::min<double>(turns, geometry.blocks_per_sm);
  const double decode = decode_cycles(config_, inputs_.format), products = product_cycles(config_, device_);
  const double busy = blocks * arrangement.warps() / schedulers * std::hypot(decode, products);
  const double gathered = config_.wgmma && problem_.a_rows > 0 ? rows * cost.gathered_row : 0;
  const double arriving =
      blocks * arrangement.ways * ((weight_bytes + token_bytes) / cost.bytes_into_sm_per_cycle + gathered);
  const double depth = config_.wgmma ? geometry.shared.stages / arrangement.ways : geometry.shared.stages - 1;
  const double alone = std::max(decode * cost.lone_warp + products, cost.load_latency / depth);
  const double round = overlapped(overlapped(busy, arriving), alone);

  const double end = end_cycles(arrangement, std::ceil(rows / octet_tokens));
  const double between_turns = end + (config_.wgmma ? 0 : cost.block_start);
  const double waves = turns / blocks;
  const double sm_cycles = waves * std::ceil(steps / arrangement.ways) * round + (waves - 1) * between_turns;

  const double all_steps = geometry.likely_turns * steps;
  const double l2_cycles =
      all_steps * (weight_bytes + token_bytes * cost.shared_tokens) / device_.processors / cost.l2_bytes_per_sm_cycle;
  const double memory_us =
      all_steps * weight_bytes * likely_batches_ / likely_tile_rows_ / memory_bytes_per_us(device_) * cost.bus_slowdown;
  const double start = config_.wgmma ? cost.wgmma_start : cost.mma_start + arrangement.warps() * cost.warp_start;
  return (start + end) / device_.clock_mhz +
         overlapped(overlapped(sm_cycles, l2_cycles) / device_.clock_mhz, memory_us);
}

}  // namespace kreg
