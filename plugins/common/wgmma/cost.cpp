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

double finish_per_byte(StoreMode store) {
  switch (store) {
    case StoreMode::boxes: return 0.032;
    case StoreMode::vectors: return 0.06;
    case StoreMode::general: return 0.25;
    default: return 0.12;
  }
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

double WgmmaTiling::estimated_us(const Variant& variant) const {
  const Tile& tile = config_.tile;
  const bool paired = variant.pairing != Pairing::none;
  const int64_t whole_turns = turns(variant);
  const auto all_turns = static_cast<double>(whole_turns);
  const auto waves = static_cast<double>(ceil_div(whole_turns, resident_blocks(variant)));
  const double running = all_turns / waves;
  const double processors = device_.processors;
  const double per_processor = running > processors ? 2 : 1;
  const auto steps = static_cast<double>(ceil_div(load_.steps, variant.slices));

  const auto line_bytes = static_cast<double>(tile.k * width_of(config_.a_type)) / 8;
  const auto rows = static_cast<double>(std::min<int64_t>(tile.m, output_.rows));
  const auto columns = static_cast<double>(std::min<int64_t>(tile.n, output_.columns));
  const double stage_bytes = (rows + columns) * line_bytes;
  const double shared_lines = !paired ? 0 : variant.pairing == Pairing::share_a ? rows : columns;
  const double fetched_bytes = stage_bytes - shared_lines / 2 * line_bytes;
  const double products =
      tile.m * tile.n * line_bytes / product_bytes_per_cycle * (config_.promote ? promotion_slowdown : 1);
  const bool prefetched =
      blocks_per_processor_ > 1 && worth_prefetching(config_, static_cast<int64_t>(load_.operand_bytes));
  const double latency = (prefetched ? latency_of_prefetched : load_latency) + (paired ? pairing_latency : 0);
  const double step = slowest(per_processor * products,
                              std::max(per_processor * stage_bytes / bytes_into_processor_per_cycle,
                                       running * fetched_bytes / bytes_from_l2_per_cycle),
                              latency / (config_.stages - 1) + step_overhead);

  const auto out_bytes = static_cast<double>(std::max(width_of(config_.out_type) / 8, 2) * tile.m * tile.n);
  const double busy = waves * (steps * step + finish + out_bytes * finish_per_byte(store_));
  const double power =
      all_turns * steps * (products * power_per_product_cycle + fetched_bytes * power_per_fetched_byte) / processors;

  // The bus is kept fullest by one wave on every processor, in which each element of the larger input has one reader.
  const double cycles_per_us = busy_clock * device_.clock_mhz;
  const double waste = 0.1 * std::max(1 - running / processors, 0.0) + (waves > 1 ? 0.06 : 0) +
                       (std::min(tile_rows_, tile_columns_) > 1 ? 0.1 : 0);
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
