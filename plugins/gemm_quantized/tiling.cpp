#include "gemm_quantized/tiling.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "common/plan/clusters.hpp"
#include "common/plan/cost.hpp"
#include "gemm_quantized/output.hpp"

namespace kreg {
namespace {

constexpr int box_alignment = 128;
constexpr int panel_alignment = 1024;

uint32_t every(int period) {
  uint32_t mask = 0;
  for (int bit = 0; bit < 32; bit += period) mask |= 1U << bit;
  return mask;
}

// The most groups that one stage has a part of.
int groups_in_stage(const Format& format) {
  return ceil_div(step_atoms, format.group_atoms.value()) + (format.straddles_steps ? 1 : 0);
}

}  // namespace

QuantizedTiling::QuantizedTiling(const QuantizedConfig& config, const kreg_problem& problem,
                                 const QuantizedInputs& inputs, const kreg_device& device)
    : config_(config),
      problem_(problem),
      inputs_(inputs),
      device_(device),
      straddles_(problem.gate == KREG_GATE_HALVES && problem.n / 2 % strip_columns != 0 ? 1 : 0),
      most_tile_rows_(ceil_div(problem.m, config.tokens) * problem.batch),
      likely_batches_(static_cast<double>(problem.batch)),
      likely_tile_rows_(static_cast<double>(most_tile_rows_)) {
  if (problem.ragged == KREG_RAGGED_NONE) return;
  most_tile_rows_ = std::min(problem.m, (problem.m + problem.batch * (config.tokens - 1)) / config.tokens);
  // As if each row chose its expert at random. An expert's last tile is about half empty.
  const auto rows = static_cast<double>(problem.m);
  likely_batches_ *= 1 - std::pow(1 - 1 / likely_batches_, rows);
  likely_tile_rows_ =
      std::clamp(rows / config.tokens + 0.6 * likely_batches_,
                 std::min(likely_batches_, static_cast<double>(most_tile_rows_)), static_cast<double>(most_tile_rows_));
}

int64_t QuantizedTiling::tile_columns(const Arrangement& arrangement) const {
  return ceil_div(problem_.n, arrangement.columns()) << straddles_;
}

std::vector<Arrangement> QuantizedTiling::arrangements() const {
  std::vector<Arrangement> all;
  if (config_.wgmma) {
    for (int across = QuantizedConfig::warpgroup_warps; across <= config_.warps;
         across += QuantizedConfig::warpgroup_warps) {
      if (config_.warps % across == 0) add_splits({{}, across, config_.warps / across}, all);
    }
    return all;
  }
  const auto rows = std::min<int64_t>(problem_.m, config_.tokens);
  for (int warps = config_.warps; warps > 1; warps /= 2) {
    for (int across = 1; across <= warps; across *= 2) {
      if (across * QuantizedConfig::pass_rows * QuantizedConfig::token_passes >= rows)
        add_splits({{}, across, warps / across}, all);
    }
  }
  return all;
}

// Splitting pays while it puts more SMs to work, in one wave.
void QuantizedTiling::add_splits(Arrangement arrangement, std::vector<Arrangement>& all) const {
  const auto add = [&](int64_t slices, SplitMode mode) {
    arrangement.split = {.slices = static_cast<int>(slices), .mode = mode, .apart = !kernel_finishes(problem_)};
    all.push_back(arrangement);
  };
  const int64_t stages = std::max<int64_t>(ceil_div(inputs_.depth, step_depth), 1);
  const bool in_workspace = helper_can_finish(problem_);
  if (problem_.split_k != KREG_AUTO) {
    if (problem_.split_k == 1 || in_workspace) add(std::min(problem_.split_k, stages), SplitMode::parallel);
    return;
  }
  add(1, SplitMode::parallel);

  const double tiles = likely_tile_rows_ * static_cast<double>(tile_columns(arrangement));
  const int64_t deepest = stages / arrangement.ways;
  if (config_.wgmma && kernel_finishes(problem_)) {
    for (int slices = 2; slices <= std::min<int64_t>(max_cluster, deepest); ++slices) {
      if (tiles * slices <= sms_for_clusters(device_, slices)) add(slices, SplitMode::cluster);
    }
  }
  const int blocks = device_.processors * (config_.warps / arrangement.warps());
  const int64_t filling = std::min(static_cast<int64_t>(blocks / tiles), deepest);
  if (in_workspace && filling > 1) add(filling, SplitMode::parallel);
}

// Of the stage alone. An mma.sync kernel copies a line of scales for each segment, which its warps need not share.
SharedLayout QuantizedTiling::stage_layout(const Arrangement& arrangement) const {
  SharedLayout shared{};
  shared.token_rows = static_cast<int>(std::min<int64_t>(problem_.m, config_.tokens));
  const bool whole_panels = config_.wgmma || config_.octets() > 2;
  shared.panel_bytes = (whole_panels ? config_.tokens : shared.token_rows) * token_line_bytes;
  shared.codes = 2 * shared.panel_bytes;
  shared.half_bytes = arrangement.across * box_line_bytes;
  shared.code_boxes = kreg_type_bits(problem_.b_type) / 4;
  const int segments = inputs_.format.group_atoms.value() == 1 ? step_atoms : step_atoms / 2;
  shared.group_rows = config_.wgmma ? groups_in_stage(inputs_.format) : segments;

  int end = shared.codes + 2 * shared.code_boxes * shared.half_bytes;
  const auto place = [&](const InputLines& input) {
    const int element_bytes = kreg_type_bits(input.type) / 8;
    const int row_bytes = arrangement.across * strip_columns * element_bytes;
    const int half_bytes = round_up(shared.group_rows * row_bytes, box_alignment);
    return StagedGroups{std::exchange(end, end + 2 * half_bytes), half_bytes, row_bytes, element_bytes};
  };
  shared.scales = place(inputs_.scales);
  shared.offsets = place(inputs_.offsets);
  shared.stage_bytes = config_.wgmma ? round_up(end, panel_alignment) : end;
  return shared;
}

// After a block's last turn its sums may lie over the stages. Returns whether each way has the two that it needs.
bool QuantizedTiling::fit_stages(Geometry& geometry, bool single_turn) const {
  const Arrangement& arrangement = geometry.arrangement;
  SharedLayout& shared = geometry.shared;
  shared.table = QuantizedConfig::head_bytes + arrangement.warps() * factor_bytes;
  shared.first_stage = shared.table + (inputs_.format.decoding == Decoding::table ? table_bytes : 0);
  const int scratch_bytes = arrangement.ways > 1 ? arrangement.warps() * config_.octets() * octet_bytes : 0;
  const int blocks = geometry.launch.cluster;
  shared.letter_bytes = ceil_div(config_.octets(), arrangement.ways * blocks) * octet_bytes;
  const int inbox_bytes = arrangement.warps() * (blocks - 1) * shared.letter_bytes;

  const int reserved = device_.shared_bytes_per_processor - device_.shared_bytes_per_block;
  const int limit = device_.shared_bytes_per_processor / geometry.blocks_per_sm - reserved;
  const int round_bytes = arrangement.ways * shared.stage_bytes;
  const int most = config_.wgmma                     ? QuantizedConfig::max_stages / arrangement.ways
                   : device_.arch < first_async_arch ? 2
                                                     : QuantizedConfig::async_stages;
  const int rounds = std::min((limit - shared.first_stage - (single_turn ? 0 : scratch_bytes)) / round_bytes, most);
  shared.stages = config_.wgmma ? rounds * arrangement.ways : rounds;

  const int end_of_stages = shared.first_stage + rounds * round_bytes;
  shared.scratch = single_turn ? shared.first_stage : end_of_stages;
  shared.inbox = shared.scratch + scratch_bytes;
  geometry.launch.shared_bytes = std::max(end_of_stages, shared.inbox + inbox_bytes);
  return rounds >= 2 && geometry.launch.shared_bytes <= limit;
}

std::optional<Geometry> QuantizedTiling::geometry(const Arrangement& arrangement) const {
  const int slices = arrangement.split.slices;
  const int64_t columns = tile_columns(arrangement);
  if (most_tile_rows_ > max_blocks / 2 / columns / slices) return {};
  const int64_t turns = most_tile_rows_ * columns * slices;

  // Resident blocks are as few as need no further wave, if the turns are known.
  int64_t blocks = turns;
  if (config_.wgmma && !arrangement.clustered()) {
    blocks = problem_.ragged == KREG_RAGGED_NONE ? evened(turns, device_.processors)
                                                 : std::min<int64_t>(turns, device_.processors);
  }
  Geometry geometry{.arrangement = arrangement,
                    .turns = {},
                    .shared = stage_layout(arrangement),
                    .launch = {.blocks = blocks,
                               .threads = (arrangement.warps() + config_.producer_warps()) * warp_size,
                               .cluster = arrangement.clustered() ? slices : 1},
                    .blocks_per_sm = 1,
                    .likely_turns = likely_tile_rows_ * static_cast<double>(columns * slices)};

  const auto fits = [&](int blocks_per_sm) {
    geometry.blocks_per_sm = blocks_per_sm;
    return fit_stages(geometry, blocks == turns);
  };
  const bool shares_sm = arrangement.warps() < config_.warps && blocks > device_.processors;
  if (!(shares_sm && fits(2)) && !fits(1)) return {};
  if (blocks <= device_.processors)
    geometry.launch.shared_bytes = std::max(geometry.launch.shared_bytes, spreading_bytes(device_, blocks));

  const auto steps = static_cast<int>(ceil_div(inputs_.depth, step_depth));
  const int half = arrangement.columns() / 2;
  const bool halves = problem_.gate == KREG_GATE_HALVES;
  geometry.turns = {.groups = {nullptr, static_cast<int>(problem_.batch), static_cast<int>(problem_.m)},
                    .slices = Divisor(slices),
                    .tile_columns = Divisor(columns),
                    .tile_rows = Divisor(std::lround(likely_tile_rows_ / likely_batches_)),
                    .short_slice_steps = steps / slices,
                    .long_slices = steps % slices,
                    .column_step = halves ? half : 2 * half,
                    .second_half = halves ? static_cast<int>(problem_.n / 2 / strip_columns * strip_columns) : half,
                    .straddles = straddles_,
                    .across = Divisor(arrangement.across),
                    .ways = arrangement.ways,
                    .clustered = arrangement.clustered(),
                    .way_octets = every(arrangement.ways),
                    .block_octets = every(arrangement.ways * geometry.launch.cluster)};
  return geometry;
}

}  // namespace kreg
