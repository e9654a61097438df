#include "gemm_simt/gemv.hpp"

#include <algorithm>
#include <bit>

#include "common/plan/candidate.hpp"
#include "common/plan/cost.hpp"
#include "common/plan/gemm/portable.hpp"
#include "common/plan/output_stage.hpp"

namespace kreg {
namespace {

thread_local const auto& cost = costs.gemv;

bool fits(const GemvConfig& config, const kreg_problem& problem, const Product& product) {
  const kreg_type type = problem.type == KREG_TYPE_TF32 ? KREG_TYPE_F32 : problem.type;
  const View& view = product.b.view;
  const bool k_major = product.b.rows == 1 || view.column_stride <= view.row_strides[0];
  return config.type == type && problem.b_type == problem.type && config.k_major == k_major;
}

// How the runs of one product, and their depth, are dealt out to threads.
class Teams {
 public:
  Teams(const GemvConfig& config, const kreg_problem& problem, const Product& product, const kreg_device& device)
      : config_(config),
        problem_(problem),
        product_(product),
        device_(device),
        runs_per_row_(ceil_div(product.b.rows, config.run_elements())),
        runs_(runs_per_row_ * product.output.batches()),
        by_units_(moves_by_units()) {}

  [[nodiscard]] bool launchable(int64_t slices) const { return runs_ <= (max_blocks - GemvConfig::threads) / slices; }

  // As many as it takes to fill the device twice, if the runs are too few for that.
  [[nodiscard]] int64_t filling_slices() const {
    return std::min(2 * resident_threads() / runs_, useful_members(product_.depth)) / largest_team(true);
  }

  // No slice is empty.
  [[nodiscard]] int possible_slices(int64_t wanted) const {
    return static_cast<int>(ceil_div(product_.depth, slice_depth(wanted)));
  }

  [[nodiscard]] LaunchShape launch_shape(int slices) const {
    return {.blocks = blocks_per_slice(slices) * slices, .threads = GemvConfig::threads};
  }

  // All but the addresses and the epilogue.
  [[nodiscard]] GemvParams params(int slices) const {
    return {.vector = strided(product_.a, product_.depth),
            .matrix = strided(product_.b, product_.depth),
            .epilogue = {},
            .by_units = by_units_,
            .team_shift = std::countr_zero(static_cast<uint64_t>(team_size(slices))),
            .slice_depth = static_cast<int>(slice_depth(slices)),
            .runs = static_cast<int>(runs_),
            .blocks_per_slice = Divisor(blocks_per_slice(slices)),
            .runs_per_row = Divisor(runs_per_row_),
            .inner_batches = Divisor(product_.output.inner_batches)};
  }

  [[nodiscard]] double estimated_us(const Variant& variant) const {
    const double bytes = static_cast<double>(product_.b.rows * product_.output.batches()) *
                         static_cast<double>(bytes_of(config_.type, product_.depth));
    const int64_t trips = ceil_div(useful_members(slice_depth(variant.slices)), team_size(variant.slices));
    const bool short_pieces = !config_.k_major && variant.slices == 1 && filling_slices() > 1;
    const bool widens = kreg_type_bits(config_.type) == 16;
    const double slowdown = !by_units_     ? cost.unaligned_slowdown
                            : widens       ? cost.widening_slowdown
                            : short_pieces ? cost.short_piece_slowdown
                                           : cost.bus_slowdown;
    const double memory_us = bytes / memory_bytes_per_us(device_) * slowdown;
    const double finishing_us = cost.run * static_cast<double>(runs_) / device_.processors / device_.clock_mhz;
    return cost.launch + overlapped(overlapped(memory_us, finishing_us), cost.round_trip * static_cast<double>(trips)) +
           output_stage_us(problem_, product_.output, variant, device_);
  }

 private:
  [[nodiscard]] bool moves_by_units() const {
    const auto lines_are_units = [&](const Matrix& matrix) {
      const StridedMatrix bytes = strided(matrix, product_.depth);
      const int64_t along = config_.k_major ? bytes.depth_stride : bytes.row_stride;
      const int64_t across = config_.k_major ? bytes.row_stride : bytes.depth_stride;
      return along == bytes_of(config_.type, 1) &&
             (across | bytes.outer_stride | bytes.inner_stride) % GemvConfig::unit_bytes == 0;
    };
    return problem_.align >= GemvConfig::unit_bytes && !problem_.planar && lines_are_units(product_.b) &&
           (!config_.k_major || lines_are_units(product_.a));
  }

  [[nodiscard]] int64_t resident_threads() const {
    return int64_t{device_.processors} * GemvConfig::blocks_per_sm * GemvConfig::threads;
  }

  // Where teams lie side by side along the matrix's lines, a block has enough of them to read a whole cache line of
  // each. Memory prefers longer pieces still, which slices can afford, since they supply the threads.
  [[nodiscard]] int64_t largest_team(bool sliced) const {
    if (config_.k_major) return GemvConfig::threads;
    return GemvConfig::threads * bytes_of(config_.type, config_.run_elements()) / (sliced ? 512 : 128);
  }

  // So many threads fetch a run's `depth` in one round of loads.
  [[nodiscard]] int64_t useful_members(int64_t depth) const {
    if (!by_units_) return ceil_div(depth, GemvConfig::depths_in_flight);
    return ceil_div(depth * config_.run_elements(), GemvConfig::units_in_flight * config_.unit_elements());
  }

  [[nodiscard]] int64_t slice_depth(int64_t slices) const {
    return round_up(ceil_div(product_.depth, slices), config_.unit_elements());
  }

  // Small teams spend the least on joining their sums, but several waves of short blocks end more evenly than one
  // of long ones. Along the depth, a team is at least a warp.
  [[nodiscard]] int64_t team_size(int slices) const {
    constexpr int waves = 6;
    const int64_t filling =
        std::max<int64_t>(waves * resident_threads() / (runs_ * slices), config_.k_major ? warp_size : 1);
    const auto useful = static_cast<uint64_t>(useful_members(slice_depth(slices)));
    return std::min({static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(filling))),
                     static_cast<int64_t>(std::bit_ceil(useful)), largest_team(slices > 1)});
  }

  [[nodiscard]] int64_t blocks_per_slice(int slices) const {
    return ceil_div(runs_ * team_size(slices), GemvConfig::threads);
  }

  const GemvConfig& config_;
  const kreg_problem& problem_;
  const Product& product_;
  const kreg_device& device_;
  int64_t runs_per_row_, runs_;
  bool by_units_;
};

}  // namespace

void offer_gemv(const kreg_problem& problem, const Product& product, const kreg_device& device, Offers& offers) {
  if (product.a.rows != 1 || !product.a.plain() || !product.b.plain() || problem.column_sums) return;
  const bool may_split = problem.split_mode == KREG_SPLIT_MODE_PARALLEL;
  if (problem.split_k > 1 && !may_split) return;

  for (const Row<GemvConfig>& row : gemv_rows) {
    if (!fits(row.config, problem, product) || !row.kernel->serves(device)) continue;
    const Teams teams(row.config, problem, product, device);
    const auto offer = [&](int64_t wanted_slices) {
      const Variant variant{teams.possible_slices(wanted_slices)};
      if (!teams.launchable(variant.slices)) return;
      WorkspaceLayout layout;
      [[maybe_unused]] const OutputWorkspace partials(problem, product.output, variant, 0, layout);
      offers.add(make_candidate(*row.kernel, device, variant.number(), teams.launch_shape(variant.slices), layout,
                                teams.estimated_us(variant)));
    };
    offer(std::max<int64_t>(problem.split_k, 1));
    if (problem.split_k == KREG_AUTO && may_split && teams.filling_slices() > 1) offer(teams.filling_slices());
  }
}

std::unique_ptr<Plan> plan_gemv(const Row<GemvConfig>& row, const kreg_problem& problem, const Product& product,
                                const kreg_device& device, int64_t variant) {
  const Teams teams(row.config, problem, product, device);
  const Variant chosen = Variant::of(variant);
  const GemvParams planned = teams.params(chosen.slices);
  const Launch launch(*row.kernel, device, teams.launch_shape(chosen.slices));
  Steps steps = Steps::for_plan();
  OutputStage output(problem, device, product.output, {}, chosen,
                     {problem, product.output, chosen, 0, steps.workspace});
  const auto multiply = [=, a = product.a_operand(), b = product.b_operand()](const Run& run,
                                                                              const EpilogueParams& epilogue) {
    GemvParams params = planned;
    params.vector.data = run.operands.*a;
    params.matrix.data = run.operands.*b;
    params.epilogue = epilogue;
    launch(params, run.stream);
  };
  return steps.end_with(std::move(output).around(multiply));
}

}  // namespace kreg
