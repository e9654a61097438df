#include "common/plan/portable_tiling.hpp"

#include <algorithm>

#include "common/plan/cost.hpp"

namespace kreg {
namespace {

thread_local const auto& cost = costs.portable;

// Real multiply-adds of one SM in one cycle.
struct Rates {
  double f32, f64, f64_mma, f16_mma, half_sums_mma;
};

Rates rates_of(int arch) {
  switch (arch) {
    case 75: return {cost.f32_sm75, cost.f64_sm75, cost.f64_mma_sm75, cost.f16_mma_sm75, cost.half_sums_mma_sm75};
    case 80: return {cost.f32_sm80, cost.f64_sm80, cost.f64_mma_sm80, cost.f16_mma_sm80, cost.f16_mma_sm80};
    case 87: return {cost.f32_other, cost.f64_other, cost.f64_mma_other, cost.f16_mma_sm80, cost.f16_mma_sm80};
    case 90: return {cost.f32_sm90, cost.f64_sm90, cost.f64_mma_sm90, cost.f16_mma_sm90, cost.f16_mma_sm90};
    case 100:
    case 103: return {cost.f32_sm100, cost.f64_sm100, cost.f64_mma_sm100, cost.f16_mma_sm100, cost.f16_mma_sm100};
    default: return {cost.f32_other, cost.f64_other, cost.f64_mma_other, cost.f16_mma_other, cost.half_sums_mma_other};
  }
}

double rate_of(const PortableConfig& config, int arch) {
  if (config.gathered() && is_integer(config.a_type)) return cost.integer_rate * config.substep_depth();
  if (config.half_sums) return rates_of(arch).half_sums_mma;
  return peak_rate(config.a_type, !config.gathered(), arch);
}

// The products of a step, over their time at the peak rate.
double multiply_slowdown(const PortableConfig& config, int64_t blocks, int arch) {
  if (config.sum_bytes() == 8) return cost.f64_multiply_slowdown;
  if (config.gathered()) return cost.multiply_slowdown;
  constexpr int schedulers = 4;
  const auto loads_per_product = [](const StagedOperand& operand, int uses) {
    return (operand.line_bytes() < StagedOperand::bank_bytes ? cost.short_line : 1) / uses;
  };
  const double traffic = loads_per_product(config.a(), config.tile.n) + loads_per_product(config.b(), config.tile.m);
  const bool lone_warps = blocks * config.threads() <= int64_t{schedulers} * warp_size;
  return mma_slowdown(traffic, config.stages_on(arch)) * (lone_warps ? cost.lone_warp_slowdown : 1);
}

// For each sum of a warp.
double store_cycles(const PortableConfig& config, const OutputProblem& problem, StoreMode store) {
  if (config.lean && store == StoreMode::general) return cost.partial_store;
  if (config.lean && store == StoreMode::vectors && problem.beta == 0 && problem.activation <= KREG_ACTIVATION_RELU)
    return cost.direct_store;
  if (store == StoreMode::general && problem.is_fused()) return cost.fused_general_store;
  return store == StoreMode::vectors || config.sum_bytes() == 8 ? cost.vector_store : cost.general_store;
}

}  // namespace

double peak_rate(kreg_type type, bool by_mma, int arch) {
  const Rates rates = rates_of(arch);
  if (accumulator_type(type) == KREG_TYPE_F64) return by_mma ? rates.f64_mma : rates.f64;
  if (!by_mma) return rates.f32;
  if (is_integer(type)) return rates.half_sums_mma * 16 / kreg_type_bits(type);
  const bool converts = is_fp8(type) && (arch < 89 || arch == 90);
  return rates.f16_mma * (converts ? cost.converted_fp8_rate : 16.0 / kreg_type_bits(part_type(type)));
}

double mma_slowdown(double loads_per_product, int stages) {
  return cost.mma_slowdown * (1 + cost.traffic_penalty * loads_per_product + cost.shallow_penalty / stages);
}

PortableTiling::PortableTiling(const PortableConfig& config, const OutputProblem& problem, const OutputShape& output,
                               const kreg_device& device, const Load& load)
    : Tiling({config.tile.m, config.columns(), config.finishing_warps(),
              blocks_per_sm(device, config.shared_bytes(device.arch), config.max_blocks_per_sm()),
              FastPath{config.store(), config.warp_columns()}},
             problem, output, device, load),
      config_(config) {}

// Only long blocks are worth spreading.
LaunchShape PortableTiling::launch_shape(const Variant& variant) const {
  constexpr int first_dependent_arch = 90;
  constexpr double long_cycles = 20000;
  const int64_t blocks = turns(variant) + tail(variant).helpers;
  const int64_t fair_share = ceil_div(blocks, device_.processors);
  const auto steps = static_cast<double>(ceil_div(load_.steps, variant.slices));
  int bytes = config_.shared_bytes(device_.arch);
  if (device_.arch >= first_dependent_arch && fair_share < blocks_per_sm_ &&
      sm_cycles(fair_share, steps, variant) > long_cycles) {
    bytes = std::max(bytes, spreading_bytes(device_, blocks));
  }
  return {.blocks = blocks, .threads = config_.threads(), .shared_bytes = bytes};
}

// Sums in f16 lose precision, so only a pin gets them on a card where they gain nothing.
bool PortableTiling::can_launch(const Variant& variant) const {
  const Rates rates = rates_of(device_.arch);
  if (config_.half_sums && rates.half_sums_mma <= rates.f16_mma && problem_.kernel == nullptr) return false;
  return !config_.lean || !variant.splits(SplitMode::serial);
}

SharedTail PortableTiling::shared_tail() const {
  const double step = step_cycles(blocks_per_sm_);
  const double sums = 1.0 * config_.tile.m * config_.columns() * blocks_per_sm_;
  return quickest_tail(tiles_, resident_blocks({}), static_cast<int>(load_.steps),
                       (cost.give + sums * cost.give_per_sum) / step, (cost.take + sums * cost.take_per_sum) / step);
}

// No block takes a second turn, so each share has a helper of its own.
Tail::Shape PortableTiling::tail(const Variant& variant) const {
  if (!variant.shares_tail()) return {};
  Tail::Shape shape = shared_tail().shape;
  shape.helpers = shape.tiles * shape.shares;
  return shape;
}

void PortableTiling::add_variants(Variants& variants) const {
  // Widening narrow types is a fallback where tensor cores take them all, and not worth more planning time.
  constexpr int first_arch_with_bf16 = 80;
  const bool widens = config_.instruction == Instruction::fma && kreg_type_bits(config_.a_type) <= 16;
  if (widens && device_.arch >= first_arch_with_bf16 && problem_.kernel == nullptr && problem_.plugin == nullptr)
    return;

  if (config_.lean && load_.even && problem_.split_k == KREG_AUTO) {
    const SharedTail tail = shared_tail();
    if (tail.shape.shares > 0 && (tail.steps < static_cast<double>(load_.steps) || problem_.kernel != nullptr))
      variants.add({.mode = SplitMode::tail});
  }

  const int64_t most = most_slices();
  if (most > 1) variants.add({static_cast<int>(most), asked_split_mode()});
  if (most > 3) variants.add({static_cast<int>(most / 2), asked_split_mode()});

  // Where a few long tiles leave the last wave thin, slices even it out.
  constexpr int few_waves = 3;
  constexpr int long_slice_steps = 16;
  if (problem_.split_k != KREG_AUTO || tiles_ > int64_t{few_waves} * resident_blocks({})) return;
  for (const int slices : {2, 3, 4}) {
    if (slices > most && slices * long_slice_steps <= load_.steps) variants.add({slices, asked_split_mode()});
  }
}

// Small tiles are bound by shared memory, whose loads and copies are counted a warp at a time.
double PortableTiling::step_cycles(int64_t blocks) const {
  const StagedOperand a = config_.a();
  const StagedOperand b = config_.b();
  const double products = 1.0 * config_.tile.m * config_.columns() * config_.tile.k * config_.parts();
  const double multiply = products / rate_of(config_, device_.arch) * multiply_slowdown(config_, blocks, device_.arch);
  const double loads = (1.0 * a.bytes() * config_.warps.n + b.bytes() * config_.warps.m) / StagedOperand::bank_bytes;
  const double copies = 1.0 * (a.passes() + b.passes()) * config_.threads() / warp_size;
  const double step =
      overlapped(multiply, loads * (config_.gathered() ? cost.gathered_load : cost.shared_load) + copies * cost.copy) *
      (config_.stages == 1 ? cost.single_stage_slowdown : 1);
  const double latency = cost.load_latency / std::max(config_.stages_on(device_.arch) - 1, 1);
  return overlapped(step * static_cast<double>(blocks), latency);
}

double PortableTiling::sm_cycles(int64_t blocks, double steps, const Variant& variant) const {
  if (blocks == 0) return 0;
  const double per_sum = variant.slices > 1 ? cost.partial_store : store_cycles(config_, problem_, store_);
  const double finish = config_.warp_rows() * config_.warp_columns() * per_sum +
                        static_cast<double>(blocks) * config_.tile.m * config_.columns() * cost.stored_sum;
  const double start = blocks_per_sm_ == 1 ? cost.lone_start : cost.start;
  return steps * step_cycles(blocks) + finish + start;
}

double PortableTiling::estimated_us(const Variant& variant) const {
  const auto steps = static_cast<double>(ceil_div(load_.steps, variant.slices));
  const double full_wave = sm_cycles(blocks_per_sm_, steps, variant);
  const int64_t blocks = ceil_div(turns(variant), device_.processors);
  int64_t full_waves = blocks / blocks_per_sm_;
  double last_wave = 0;
  if (variant.shares_tail()) {
    full_waves = tiles_ / resident_blocks(variant);
    last_wave = sm_cycles(blocks_per_sm_, shared_tail().steps, variant);
  } else {
    last_wave = sm_cycles(blocks % blocks_per_sm_, steps, variant);
    // An SM's blocks end together, so some SMs take more than their share of a thin last wave.
    if (full_waves > 0 && last_wave > 0) last_wave += cost.crowded_last_wave * (full_wave - last_wave);
  }
  const double cycles =
      (static_cast<double>(full_waves) * full_wave + last_wave) * (variant.shares_tail() ? cost.tail_margin : 1);
  return cost.launch + overlapped(cycles / device_.clock_mhz, cost.bus_slowdown * memory_us()) +
         output_stage_us(problem_, output_, variant, device_);
}

}  // namespace kreg
