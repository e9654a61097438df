#include "common/plan/narrow_tiling.hpp"

#include <algorithm>
#include <cmath>

#include "common/plan/cost.hpp"
#include "common/plan/rates.hpp"

namespace kreg {
namespace {

using Config = NarrowConfig;
thread_local const auto& cost = costs.narrow;

}  // namespace

NarrowMatrix narrow_matrix(const Config& config, const NarrowShape& shape, int align) {
  constexpr int word_bytes = 4;
  const int bytes = config.element_bytes();
  const auto has_runs = [&](NarrowShape::Axis along, NarrowShape::Axis across, int span) {
    const int64_t strides = across.stride | shape.inner_stride | shape.outer_stride;
    return along.stride == 1 && ((along.size | strides) * bytes | align) % span == 0;
  };
  const auto access_by = [&](int along_bytes, int across_bytes) {
    return has_runs(shape.depth, shape.lines, along_bytes)    ? NarrowAccess::along
           : has_runs(shape.lines, shape.depth, across_bytes) ? NarrowAccess::across
                                                              : NarrowAccess::elements;
  };
  const NarrowAccess widest = access_by(Config::unit_bytes, bytes == 2 ? Config::unit_bytes : 2 * bytes);
  const NarrowAccess access =
      widest == NarrowAccess::elements && bytes == 2 ? access_by(word_bytes, word_bytes) : widest;
  return {.data = nullptr,
          .outer_bytes = shape.outer_stride * bytes,
          .inner_bytes = shape.inner_stride * bytes,
          .line_bytes = static_cast<uint32_t>(shape.lines.stride * bytes),
          .depth_bytes = static_cast<uint32_t>(shape.depth.stride * bytes),
          .lines = static_cast<int>(shape.lines.size),
          .depth = static_cast<int>(shape.depth.size),
          .access = access,
          .by_words = access != widest};
}

NarrowTiling::NarrowTiling(const Config& config, const NarrowMatrix& a, const NarrowMatrix& b, int64_t batches,
                           const Variant& variant)
    : config_(config),
      tiles_(batches * ceil_div(int64_t{a.lines}, Config::side) * ceil_div(int64_t{b.lines}, Config::side)),
      inputs_{.a = a,
              .b = b,
              .tiles = static_cast<int>(tiles_),
              .sliced = variant.slices > 1,
              .prefetches = variant.slices == 1 && a.depth > config.step_depth()} {}

bool NarrowTiling::fits(const kreg_device& device) const {
  return inputs_.sliced ? steps() > 1 && tiles_ <= int64_t{2} * config_.blocks_per_sm * device.processors
                        : tiles_ <= INT32_MAX - Config::warps;
}

double NarrowTiling::estimated_us(const Ending& ending, double bytes, const kreg_device& device) const {
  constexpr int products = Config::side / 16 * (Config::side / 8) * (Config::step_bytes / 32);
  const bool sliced = inputs_.sliced;
  const double step = overlapped(cost.step + load_cycles(inputs_.a) + load_cycles(inputs_.b),
                                 mma_cycles(config_.type, device, products) * mma_slowdown(2.0 / Config::side, 1));
  const double work = cost.tile + steps() * step + ending.cycles;
  const double own_steps = sliced ? ceil_div(steps(), Config::warps) : steps();
  const double alone = cost.latency + (sliced ? ending.join_latency : 0) + own_steps * cost.latency_per_step +
                       (own_steps * step + ending.cycles) * cost.lone_slowdown;
  const auto on_sm = static_cast<double>(ceil_div(blocks(), device.processors));
  const double busy = on_sm * (sliced ? work + ending.join_cycles : Config::warps * work);
  const double cycles = overlapped(busy, std::max(on_sm / config_.blocks_per_sm, 1.0) * alone);
  const double bus_us = (cost.bus_slowdown + cost.bus_per_step * steps()) * bytes / memory_bytes_per_us(device);
  return cost.launch + overlapped(cycles / device.clock_mhz, bus_us);
}

double NarrowTiling::load_cycles(const NarrowMatrix& matrix) const {
  const int loads = matrix.access == NarrowAccess::elements ? config_.step_depth()
                    : matrix.by_words                       ? config_.step_depth() / 2
                                                            : 0;
  const bool straddles = std::max(matrix.line_bytes, matrix.depth_bytes) % Config::step_bytes != 0;
  const double across = config_.element_bytes() == 2 ? cost.transposition : cost.pair_loads;
  return cost.element_load * loads + (matrix.access == NarrowAccess::across ? across : 0) +
         (straddles ? cost.straddle : 0);
}

}  // namespace kreg
