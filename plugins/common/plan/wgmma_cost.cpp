// How long a wgmma kernel takes, in cycles. The error mostly moves all of a problem's candidates alike.
#include "common/plan/cost.hpp"

#include <algorithm>

#include "common/plan/wgmma_tiling.hpp"

namespace kreg {
namespace {

thread_local const auto& cost = costs.wgmma;

// An element of one byte counts as two.
double finish_per_byte(StoreMode store, const WgmmaConfig& config) {
  if (config.unrolls_units() && moves_in_units(store))
    return width_of(config.out_type) == 8 ? cost.unrolled_8bit_store_per_byte : cost.unrolled_store_per_byte;
  switch (store) {
    case StoreMode::boxes: return cost.box_store_per_byte;
    case StoreMode::vectors: return cost.vector_store_per_byte;
    case StoreMode::general: return cost.general_store_per_byte;
    default: return cost.other_store_per_byte;
  }
}

// The branches of the fused path's loop, and its waits for a residual that has no buffer ahead of time.
double fragment_cycles(const OutputProblem& problem, StoreMode store, const WgmmaConfig& config) {
  const int fragments = config.atoms() * config.tile.n / fragment_columns(config.tile.n);
  const bool curved = problem.activation > KREG_ACTIVATION_RELU;
  const bool adds = problem.beta != 0;
  const bool scaled = problem.row_scale || problem.col_scale;
  const bool by_boxes = store == StoreMode::boxes;
  const bool leaves_directly = by_boxes || (config.unrolls_units() && moves_in_units(store));
  if (!curved && !adds && !scaled && leaves_directly && problem.out_type == config.out_type) return 0;

  const bool unswitched = by_boxes && !(curved && adds) && config.store().has(scaled ? Path::scaled : Path::residual);
  const int late = adds ? std::max(fragments - config.staging_buffers(), 0) : 0;
  return fragments * (unswitched ? cost.unswitched_fragment : cost.fused_fragment) + late * cost.late_residual;
}

// How much longer than at full speed the operands take over the bus. That is reached by the same load on every
// SM, with many bytes in flight, where each element of the larger input has one reader.
double bus_waste(double blocks_per_sm, bool doubled, double bytes_in_flight, bool reread) {
  return cost.idle_waste * std::max(1 - blocks_per_sm, 0.0) +
         (doubled ? cost.uneven_waste * std::clamp(2 - blocks_per_sm, 0.0, 1.0) : 0) +
         cost.bytes_in_flight_waste / bytes_in_flight + (reread ? cost.reread_waste : 0);
}

double product_cycles(const WgmmaConfig& config, const Tiling::Load& load) {
  const double bytes = load.depth_share * config.tile.m * config.tile.n * config.tile.k * width_of(config.a_type) / 8;
  return bytes / cost.product_bytes_per_cycle * (config.promote ? cost.promotion_slowdown : 1);
}

// A short step has fewer lines of an operand that lies across the depth, but only shorter ones of a k-major operand.
double cycles_per_byte(const OperandTile& tile, const Tiling::Lines& lines, double depth_share) {
  const double cycles = cost.cycles_per_line + lines.extra_cycles + lines.straddling_share * cost.cycles_per_straddle +
                        lines.cut_share * cost.cycles_per_cut;
  return cycles / (tile.line_bytes * (tile.k_major ? depth_share : 1));
}

// What L2 sends for each byte fetched of an operand that `tiles` tiles need, where the other operand has `other_tiles`.
// Only one block in every `apart` asks for the same lines.
double l2_load(const Tiling::Lines& lines, int64_t tiles, int64_t other_tiles, double sms, int apart) {
  const double at_once = std::max(sms / static_cast<double>(other_tiles), cost.side_of_wave);
  const double readers = std::min(static_cast<double>(tiles), at_once);
  const double halving = cost.readers_that_halve_l2_load * apart;
  return lines.l2_share * (1 + lines.straddling_share * cost.l2_load_of_straddle) * halving / (halving + readers);
}

// What a step waits for each block that reads the same tile, of which `extent` rows or columns exist. Requests for
// lines that start within a sector do not merge in L2. The blocks drift apart, and so queue less, the more steps there
// are.
double queueing_cycles(const OperandTile& tile, const Tiling::Lines& lines, double extent, const Tiling::Load& load) {
  const double crowded = lines.crowding * cost.crowded_line;
  if (!lines.splits_sectors) return crowded;
  const double panels = std::ceil(extent / tile.line_elements());
  const double box = tile.k_major ? cost.unmerged_box + extent * cost.unmerged_line
                                  : load.depth_share * tile.depth * panels * cost.unmerged_line_across;
  return crowded + box / (1 + cost.drift_per_step * static_cast<double>(load.steps - 1));
}

// The longest of three, and a little more where another comes close.
double slowest(double first, double second, double third) {
  const double longest = std::max(first, std::max(second, third));
  const auto near = [inverse = 1 / longest](double time) {
    const double squared = time * inverse * time * inverse;
    return squared * squared * (squared * squared);
  };
  // Within 1% of the eighth root of the sum of eighth powers, without its three square roots in a row.
  const double others = near(first) + near(second) + near(third) - 1;
  return longest * (1 + others * (0.112 - 0.02 * others));
}

}  // namespace

SharedTail WgmmaTiling::best_tail(const Variant& variant) const {
  if (!variant.shares_tail()) return {};
  const Tile& tile = config_.tile;
  const double sum_bytes = tile.m * tile.n * 4;
  const double step = std::max(product_cycles(config_, load_),
                               load_.depth_share * config_.stage_bytes() / cost.bytes_into_sm_per_cycle);
  const double giving = (cost.give + sum_bytes * cost.give_per_byte) / step;
  const double taking = sum_bytes * cost.take_per_byte / step;
  return quickest_tail(turns(variant), device_.processors / 2 * 2, static_cast<int>(load_.steps), giving, taking);
}

WgmmaTiling::Step WgmmaTiling::step_of(const Variant& variant, double running, double per_sm) const {
  const Tile& tile = config_.tile;
  const double line_bytes = load_.depth_share * tile.k * width_of(config_.a_type) / 8;
  const auto rows = static_cast<double>(std::min<int64_t>(tile.m, output_.rows));
  const auto columns = static_cast<double>(std::min<int64_t>(tile.n, output_.columns));
  const int a_sharers = variant.multicast == Multicast::share_a ? 2 : 1;
  const int b_sharers = variant.multicast == Multicast::share_b ? 2 : 1;
  const double a_bytes = rows * line_bytes / a_sharers;
  const double b_bytes = columns * line_bytes / b_sharers;
  const double stage_bytes = (rows + columns) * line_bytes;

  const double requests = a_bytes * cycles_per_byte(config_.a(), load_.a_lines, load_.depth_share) +
                          b_bytes * cycles_per_byte(config_.b(), load_.b_lines, load_.depth_share);
  const int depths = variant.splits(SplitMode::cluster) ? variant.slices : 1;
  const double l2_bytes =
      a_bytes * l2_load(load_.a_lines, tile_columns_, tile_rows_, device_.processors, depths * a_sharers) +
      b_bytes * l2_load(load_.b_lines, tile_rows_, tile_columns_, device_.processors, depths * b_sharers);
  const double loading = std::max(per_sm * std::max(stage_bytes / cost.bytes_into_sm_per_cycle, requests),
                                  running * l2_bytes / cost.bytes_from_l2_per_cycle);

  const bool prefetched = blocks_per_sm_ > 1 && worth_prefetching(config_, static_cast<int64_t>(load_.operand_bytes));
  const double latency = (prefetched ? cost.latency_of_prefetched : cost.load_latency) +
                         (variant.multicast != Multicast::none ? cost.multicast_latency : 0);
  const double waiting = std::max(latency / (config_.stages - 1) + cost.step_overhead, load_.step_cycles);
  const auto readers = [&](int64_t own_tiles, int64_t other_tiles, int sharers) {
    return std::min(static_cast<double>(other_tiles), running / static_cast<double>(own_tiles * variant.slices)) /
           sharers;
  };
  const double queueing = std::max(
      readers(tile_rows_, tile_columns_, a_sharers) * queueing_cycles(config_.a(), load_.a_lines, rows, load_),
      readers(tile_columns_, tile_rows_, b_sharers) * queueing_cycles(config_.b(), load_.b_lines, columns, load_));
  double cycles = slowest(per_sm * product_cycles(config_, load_), std::max(loading, queueing), waiting);
  if (variant.multicast != Multicast::none && variant.slices > 1) cycles += cost.split_multicast_step;
  return {cycles, stage_bytes, a_bytes + b_bytes};
}

double WgmmaTiling::busiest_steps(const Variant& variant, double waves, double steps) const {
  if (variant.shares_tail()) return (waves - 1) * steps + shared_tail(variant).steps;
  const int64_t batches = output_.batches();
  if (load_.longest_steps <= load_.steps || batches == 1) return waves * steps;

  // One batch has the long tiles, and the others share the remaining steps.
  const auto longest = static_cast<double>(ceil_div(load_.longest_steps, variant.slices));
  const auto long_waves = static_cast<double>(ceil_div(turns(variant) / batches, resident_blocks(variant)));
  const double shorter = std::max(steps - (longest - steps) / static_cast<double>(batches - 1), 0.0);
  return long_waves * longest + (waves - long_waves) * shorter;
}

double WgmmaTiling::finish_cycles(const Variant& variant) const {
  const double elements = config_.tile.m * config_.tile.n;
  if (variant.apart) return elements * sizeof(float) * cost.unrolled_store_per_byte;
  const bool finishes = store_ != StoreMode::general && !variant.splits(SplitMode::parallel);
  const int out_bytes = std::max(width_of(finishes ? part_type(problem_.out_type) : config_.out_type) / 8, 2);
  const double storing = out_bytes * finish_per_byte(store_, config_);
  if (!finishes) return elements * storing;
  const double per_element = storing + (problem_.bias != KREG_TYPE_NONE ? cost.bias_per_element : 0) +
                             (problem_.activation > KREG_ACTIVATION_RELU ? cost.curve_per_element : 0) +
                             (problem_.beta != 0 ? out_bytes * cost.residual_per_byte : 0);
  return elements * per_element + fragment_cycles(problem_, store_, config_);
}

// Of the block that takes the most, from its first step to its last store.
double WgmmaTiling::busy_cycles(const Variant& variant, double waves, double all_steps, double step) const {
  const double turning =
      cost.finish + load_.tile_cycles + (variant.multicast == Multicast::share_b ? cost.shared_b : 1) * load_.b_cycles;
  if (config_.ping_pong) {
    // A tile's epilogue overlaps the next one's products, and if they are short, the epilogue of that one too.
    const double multiplying = all_steps / waves * step;
    const double finishing = finish_cycles(variant) * cost.ping_pong_finish;
    const bool half_empty = 2 * output_.rows <= config_.tile.m || 2 * output_.columns <= config_.tile.n;
    const double period =
        slowest(multiplying, (multiplying + turning + finishing) / 2 + (half_empty ? cost.half_empty_tile : 0), 0);
    return multiplying + (waves - 1) * period + turning + finishing;
  }
  const int lag = config_.promote ? 0 : config_.lag(static_cast<int>(ceil_div(load_.steps, variant.slices)));
  const double hidden = lag * product_cycles(config_, load_) * cost.hidden_per_lagged_cycle;
  return all_steps * step + waves * (turning + finish_cycles(variant) - hidden);
}

double WgmmaTiling::estimated_us(const Variant& variant) const {
  const Tile& tile = config_.tile;
  const bool paired = variant.multicast != Multicast::none;
  const int64_t whole_turns = turns(variant);
  const auto all_turns = static_cast<double>(whole_turns);
  const auto waves = static_cast<double>(ceil_div(whole_turns, resident_blocks(variant)));
  const double sms = device_.processors;
  const auto steps = static_cast<double>(ceil_div(load_.steps, variant.slices));
  const double all_steps = busiest_steps(variant, waves, steps);
  const double running = all_turns * steps / all_steps;
  const int usable = resident_blocks(variant) / blocks_per_sm_;
  const bool doubled = blocks_per_sm_ > 1 && running > usable;
  const double per_sm = doubled ? 2 : 1 + (blocks_per_sm_ - 1) * cost.doubled_by_chance * running / usable;
  const auto [step, stage_bytes, fetched_bytes] = step_of(variant, running, per_sm);
  const double products = product_cycles(config_, load_);

  const double busy = busy_cycles(variant, waves, all_steps, step);
  const double power =
      all_turns * steps * (products * cost.power_per_product_cycle + fetched_bytes * cost.power_per_fetched_byte) / sms;

  const double cycles_per_us = cost.busy_clock * device_.clock_mhz;
  const double waste = bus_waste(running / sms, doubled, per_sm * config_.stages * stage_bytes,
                                 std::min(tile_rows_, tile_columns_) > 1) +
                       (paired && variant.slices > 1 ? cost.split_multicast_waste : 0);
  const double memory =
      cost.bus_slowdown * (memory_us() + waste * load_.operand_bytes / memory_bytes_per_us(device_)) * cycles_per_us;

  const bool starts_early = blocks_per_sm_ > 1 && all_turns <= usable;
  const double late_start = config_.consumers() == 1 ? cost.small_start : cost.start;
  double once = (starts_early ? cost.early_start : late_start) + (paired ? cost.multicast_start : 0) +
                stage_bytes * cost.first_fill_per_byte;
  const double sum_bytes = round_up(static_cast<int>(std::min<int64_t>(tile.m, output_.rows)), strip_rows) * tile.n * 4;
  if (variant.splits(SplitMode::cluster)) {
    once += variant.slices * cost.cluster_join_per_slice + sum_bytes * cost.cluster_join_per_byte;
  } else if (variant.slices > 1) {
    once += sum_bytes *
            (variant.mode == SplitMode::serial ? cost.serial_join_per_byte * variant.slices : cost.partials_per_byte);
  }
  double cycles = once + slowest(busy, power, memory);
  if (variant.shares_tail()) cycles = (cycles + cost.tail_start) * cost.tail_margin;
  return cycles / cycles_per_us + output_stage_us(problem_, output_, variant, device_);
}

}  // namespace kreg
