// How long a wgmma kernel takes. Times are in cycles; the constants are a least-squares fit to every variant of every
// tile on 130 products on an H100, with an error of 8% that mostly moves all of a product's candidates alike.
#include "common/host/cost.hpp"

#include <algorithm>

#include "common/wgmma/tiling.hpp"

namespace kreg {
namespace {

constexpr double busy_clock = 0.885;  // of the nominal one

// One step.
constexpr double product_bytes_per_cycle = 4096;
constexpr double promotion_slowdown = 1.17;
constexpr double bytes_into_processor_per_cycle = 66;
constexpr double bytes_from_l2_per_cycle = 9100;  // above its bandwidth: neighbours' requests for a line are merged
constexpr double load_latency = 1090, pairing_latency = 190, latency_of_prefetched = 460;
constexpr double step_overhead = 180;

// The power limit, as cycles that the whole chip is slowed by.
constexpr double power_per_product_cycle = 1.07;
constexpr double power_per_fetched_byte = 0.0029;

// One launch.
constexpr double start = 2640, early_start = 1950, pairing_start = 210;
constexpr double first_fill_per_byte = 0.026;
constexpr double finish = 430;
constexpr double cluster_join_per_slice = 670, cluster_join_per_byte = 0.021;
constexpr double partials_per_byte = 0.039;

// One share of a tail's tile.
constexpr double give = 1200, give_per_byte = 0.02;
constexpr double take = 700, take_per_byte = 0.016;

double finish_per_byte(StoreMode store, bool unrolled) {
  if (unrolled && moves_in_units(store)) return 0.045;
  switch (store) {
    case StoreMode::boxes: return 0.032;
    case StoreMode::vectors: return 0.06;
    case StoreMode::general: return 0.25;
    default: return 0.12;
  }
}

double product_cycles(const WgmmaConfig& config) {
  const double bytes = 1.0 * config.tile.m * config.tile.n * config.tile.k * width_of(config.a_type) / 8;
  return bytes / product_bytes_per_cycle * (config.promote ? promotion_slowdown : 1);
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

WgmmaTiling::SharedTail WgmmaTiling::best_tail(const Variant& variant) const {
  constexpr int most_shares = 7;
  const int blocks = device_.processors / 2 * 2;
  const int64_t all_turns = turns(variant);
  const auto tiles = static_cast<int>(all_turns % blocks);
  if (!variant.shares_tail() || tiles == 0) return {};

  const Tile& tile = config_.tile;
  const double sum_bytes = tile.m * tile.n * 4;
  const double step = std::max(product_cycles(config_), config_.stage_bytes() / bytes_into_processor_per_cycle);
  const double giving = (give + sum_bytes * give_per_byte) / step;
  const double taking = (take + sum_bytes * take_per_byte) / step;
  const auto steps = static_cast<int>(load_.steps);

  SharedTail best;
  for (Tail::Shape shape{all_turns - tiles, tiles, blocks - tiles, 1}; shape.shares <= std::min(most_shares, steps - 1);
       ++shape.shares) {
    const int helper_turns = shape.helper_turns();
    const double even_steps = (steps - helper_turns * giving) / (helper_turns + shape.shares);
    shape.share_steps = std::clamp(static_cast<int>(even_steps + 0.3), 1, (steps - 1) / shape.shares);
    const double length = shape.shares * taking + std::max(helper_turns * (shape.share_steps + giving),
                                                           1.0 * (steps - shape.shares * shape.share_steps));
    if (best.shape.shares > 0 && length >= best.steps) break;
    best = {shape, length};
  }
  return best;
}

double WgmmaTiling::estimated_us(const Variant& variant) const {
  const Tile& tile = config_.tile;
  const bool paired = variant.pairing != Pairing::none;
  const int64_t whole_turns = turns(variant);
  const auto all_turns = static_cast<double>(whole_turns);
  const auto waves = static_cast<double>(ceil_div(whole_turns, resident_blocks(variant)));
  const double processors = device_.processors;
  const auto steps = static_cast<double>(ceil_div(load_.steps, variant.slices));
  const double all_steps = (waves - 1) * steps + (variant.shares_tail() ? shared_tail(variant).steps : steps);
  const double running = all_turns * steps / all_steps;
  const double per_processor = blocks_per_processor_ > 1 && running > processors ? 2 : 1;

  const auto line_bytes = static_cast<double>(tile.k * width_of(config_.a_type)) / 8;
  const auto rows = static_cast<double>(std::min<int64_t>(tile.m, output_.rows));
  const auto columns = static_cast<double>(std::min<int64_t>(tile.n, output_.columns));
  const double stage_bytes = (rows + columns) * line_bytes;
  const double shared_lines = !paired ? 0 : variant.pairing == Pairing::share_a ? rows : columns;
  const double fetched_bytes = stage_bytes - shared_lines / 2 * line_bytes;
  const double products = product_cycles(config_);
  const bool prefetched =
      blocks_per_processor_ > 1 && worth_prefetching(config_, static_cast<int64_t>(load_.operand_bytes));
  const double latency = (prefetched ? latency_of_prefetched : load_latency) + (paired ? pairing_latency : 0);
  const double step = slowest(per_processor * products,
                              std::max(per_processor * stage_bytes / bytes_into_processor_per_cycle,
                                       running * fetched_bytes / bytes_from_l2_per_cycle),
                              latency / (config_.stages - 1) + step_overhead);

  const auto out_bytes = static_cast<double>(std::max(width_of(config_.out_type) / 8, 2) * tile.m * tile.n);
  const double busy =
      all_steps * step + waves * (finish + out_bytes * finish_per_byte(store_, config_.unrolls_units()));
  const double power =
      all_turns * steps * (products * power_per_product_cycle + fetched_bytes * power_per_fetched_byte) / processors;

  // The bus is kept fullest by one block on every processor, in which each element of the larger input has one reader.
  const double cycles_per_us = busy_clock * device_.clock_mhz;
  const double waste = 0.1 * std::max(1 - running / processors, 0.0) + (waves > 1 ? 0.06 : 0) +
                       (per_processor > 1 ? 0.08 : 0) + (std::min(tile_rows_, tile_columns_) > 1 ? 0.1 : 0);
  const double memory =
      1.05 * (memory_us() + waste * load_.operand_bytes / memory_bytes_per_us(device_)) * cycles_per_us;

  const bool starts_early = blocks_per_processor_ > 1 && all_turns <= processors;
  double once = (starts_early ? early_start : start) + (paired ? pairing_start : 0) + stage_bytes * first_fill_per_byte;
  const double sum_bytes = round_up(static_cast<int>(rows), strip_rows) * tile.n * 4;
  if (variant.splits(SplitMode::cluster)) {
    once += variant.slices * cluster_join_per_slice + sum_bytes * cluster_join_per_byte;
  } else if (variant.slices > 1) {
    once += sum_bytes * partials_per_byte * (variant.mode == SplitMode::serial ? 2 * variant.slices : 1);
  }
  return (once + slowest(busy, power, memory)) / cycles_per_us + output_stage_us(problem_, output_, variant, device_);
}

}  // namespace kreg
