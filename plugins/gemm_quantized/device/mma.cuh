// The kernel for sm_75 and later, on mma.sync. A block has one turn. Each way has its own stages,
// into which every warp copies its own weights and a share of the tokens.
#pragma once

#include "common/device/ptx/streaming.cuh"
#include "common/device/stages/copies.cuh"
#include "gemm_quantized/device/decode.cuh"
#include "gemm_quantized/device/join.cuh"

namespace kreg {

// A thread's copies of 16 bytes into each stage. Before sm_80 they wait in registers while the warp multiplies.
class StepLoader {
 public:
  // It brings every so many steps, from the way's first one on.
  KREG_DEVICE StepLoader(const QuantizedMmaParams& params, const Turn& turn, const Seat& seat)
      : params_(params), shared_(params.common.shared), ways_(params.common.turns.ways) {
    const int lane = lane_index();
    const int step = turn.first_step + seat.way;
    int strips[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      strips[half] = min(turn.columns[half] / strip_columns + seat.position, params.last_strip);
      codes_[half] = settled(params.codes.at(turn.batch, strips[half]) +
                             times(step * shared_.code_boxes, box_line_bytes) + lane * unit_bytes);
    }
    code_place_ = opaque(shared_.codes + seat.position * box_line_bytes + lane * unit_bytes);

    // Each segment gets its group's line. A strip's piece of one has as many units as an element has bytes.
    const int column = (lane < warp_size / 2 ? strips[0] : strips[1]) * strip_columns;
    const int segment = lane / 4 % 4;
    const auto units_of = [&](const Lines& lines, const StagedGroups& staged) {
      const int within = (seat.position * staged.element_bytes + lane % 4) * unit_bytes;
      const int place =
          staged.start + lane / 16 * staged.half_bytes + row_of(shared_, segment) * staged.row_bytes + within;
      return Units{settled(lines.at(turn.batch, 0) + times(column, staged.element_bytes) + lane % 4 * unit_bytes),
                   opaque(lane % 4 < staged.element_bytes ? place : nowhere)};
    };
    scales_ = units_of(params.scales, shared_.scales);
    offsets_ = units_of(params.offsets, shared_.offsets);
    atom_ = step * step_atoms + 2 * segment;

    depth_left_ = params.common.depth - step * step_depth - lane % 8 * (unit_bytes / 2);
    const int first_row = seat.position * pass_rows + lane / 8;
    token_place_ = opaque(swizzled<token_line_bytes>(first_row * token_line_bytes + lane % 8 * unit_bytes));
    rows_left_ = opaque(turn.rows - first_row);
    has_more_rows_ = turn.rows > rows_before(1);
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
      if (pass > 0 && !has_more_rows_) break;
      const int row = source_row(params.common, turn.first_row + min(first_row + rows_before(pass), turn.rows - 1));
      tokens_[pass] =
          settled(params.common.tokens.at(turn.batch, row) + times(step, 2 * token_line_bytes) + lane % 8 * unit_bytes);
    }
  }

  // Sets memory to work on the first codes while the block gets ready. That is safe while the previous kernel still
  // runs: L2 is where its writes land too.
  static KREG_DEVICE void prefetch(const QuantizedMmaParams& params, const Turn& turn, const Seat& seat) {
    constexpr int line_bytes = 64;
    const int lane = lane_index();
    const int strip = (lane < warp_size / 2 ? turn.columns[0] : turn.columns[1]) / strip_columns + seat.position;
    const int64_t byte =
        times((turn.first_step + seat.way) * params.common.shared.code_boxes, box_line_bytes) + lane % 16 * line_bytes;
    if (strip <= params.last_strip && byte < params.codes.stride)
      prefetch_to_l2(params.codes.at(turn.batch, strip) + byte);
  }

  // Where a stage has a segment's first group.
  static KREG_DEVICE int row_of(const SharedLayout& shared, int segment) { return segment * (shared.group_rows / 4); }

  template <int Boxes>
  KREG_DEVICE void start_next(uint32_t stage) {
    for_each_unit<Boxes>([&]([[maybe_unused]] int index, bool wanted, uint32_t place, Source from) {
#if __CUDA_ARCH__ >= 800
      asm volatile(
          "{ .reg .pred wanted, absent; setp.ne.u32 wanted, %2, 0; setp.eq.u32 absent, %3, 0;"
          " @wanted cp.async.cg.shared.global [%0], [%1], 16, absent; }" ::"r"(stage + place),
          "l"(from.address), "r"(wanted ? 1 : 0), "r"(from.exists ? 1 : 0));
#else
      held_[index] = load_once_if<uint4>(wanted && from.exists, reinterpret_cast<uintptr_t>(from.address));
#endif
    });
#pragma unroll
    for (const char*& codes : codes_) codes += uint64_t{ways_} * (Boxes * box_line_bytes);
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
      if (pass == 0 || has_more_rows_) tokens_[pass] += uint64_t{ways_} * (2 * token_line_bytes);
    }
    atom_ += ways_ * step_atoms;
    depth_left_ -= ways_ * step_depth;
  }

  template <int Boxes>
  KREG_DEVICE void deposit([[maybe_unused]] uint32_t stage) const {
#if __CUDA_ARCH__ < 800
    for_each_unit<Boxes>([&](int index, bool wanted, uint32_t place, Source /*from*/) {
      if (wanted) shared_at<uint4>(stage + place) = held_[index];
    });
#endif
  }

 private:
  static constexpr int passes = QuantizedConfig::token_passes;
  static constexpr int pass_rows = QuantizedConfig::pass_rows;
  static constexpr uint32_t nowhere = UINT32_MAX;

  // One for each step, all of which have the same place in their stages.
  struct Units {
    const char* from;
    uint32_t place;
  };

  KREG_DEVICE int rows_before(int pass) const { return pass * pass_rows * params_.common.turns.across.value(); }

  // Calls `visit` with each unit's index, whether this thread copies it, its place and its source.
  template <int Boxes, class Visit>
  KREG_DEVICE void for_each_unit(Visit visit) const {
    const bool has_second_panel = (atom_ / step_atoms * 2 + 1) * panel_depth < params_.common.depth;
#pragma unroll
    for (int i = 0; i < 4 * Boxes; ++i) {
      const int half = i % 2, block = i / 2;
      visit(i, true, code_place_ + (block / 2 * 2 + half) * shared_.half_bytes + block % 2 * KREG_TILED_BLOCK_BYTES,
            {codes_[half] + block * KREG_TILED_BLOCK_BYTES, block < Boxes || has_second_panel});
    }

    const Format& format = params_.common.format;
    const int first_group = format.group_atoms.divide(atom_).quotient;
    const auto visit_groups = [&](int index, const Units& units, const Lines& lines, const StagedGroups& staged,
                                  int odd) {
      const uint32_t group = min(first_group + odd, params_.last_group);
      visit(index + odd, units.place != nowhere, units.place + odd * staged.row_bytes,
            {units.from + uint64_t{group} * static_cast<uint32_t>(lines.stride), true});
    };
    visit_groups(8, scales_, params_.scales, shared_.scales, 0);
    if (format.offset != KREG_GROUP_OFFSET_NONE || format.group_atoms.value() == 1) {
      asm volatile("");  // a branch is cheaper than these, predicated
      visit_groups(10, offsets_, params_.offsets, shared_.offsets, 0);
      if (format.group_atoms.value() == 1) {
        visit_groups(8, scales_, params_.scales, shared_.scales, 1);
        visit_groups(10, offsets_, params_.offsets, shared_.offsets, 1);
      }
    }

#pragma unroll
    for (int i = 0; i < 2 * passes; ++i) {
      if (i == 2 && !has_more_rows_) break;
      const int rows = rows_before(i / 2);
      const uint32_t place = (token_place_ ^ rows % 8U * unit_bytes) + rows * token_line_bytes;
      visit(12 + i, rows_left_ > rows, place + i % 2 * shared_.panel_bytes,
            {tokens_[i / 2] + i % 2 * token_line_bytes, depth_left_ > i % 2 * panel_depth});
    }
  }

  const QuantizedMmaParams& params_;
  const SharedLayout& shared_;
  uint32_t ways_;
  const char* codes_[2];
  uint32_t code_place_;
  Units scales_, offsets_;
  const char* tokens_[passes];
  uint32_t token_place_;  // in the first pass
  uint32_t atom_;
  int rows_left_, depth_left_;
  bool has_more_rows_;
#if __CUDA_ARCH__ < 800
  uint4 held_[12 + 2 * passes];
#endif
};

template <QuantizedConfig Config>
class QuantizedMma {
 public:
  using Params = QuantizedMmaParams;
  static constexpr int threads = Config.warps * warp_size;
  static constexpr int min_blocks = 1;

  static KREG_DEVICE void run(const Params& params) {
    const QuantizedParams& common = params.common;
    const Seat seat(common.turns, warp_index());
    Turn turn;
    if (!TurnCursor<Config.tokens>(common.turns).find(blockIdx.x, turn)) return;
    StepLoader::prefetch(params, turn, seat);
    Output<Config.type>::prefetch(common.output, turn, seat.position);

    // The mainloop has no registers to spare for it.
    Turn& kept = shared_at<Turn>(dynamic_shared_address() + seat.warp * sizeof(Turn));
    if (lane_index() == 0) kept = turn;
    StepLoader loader(params, turn, seat);
    Sums sums = {};
    with_decoding<Config.type>(common.format.decoding,
                               [&](auto kind) { multiply<kind()>(common, turn, seat, loader, sums); });
    __syncwarp();
    Join<Config>(common, Turn(kept), Seat(common.turns, warp_index()), sums).finish();
  }

 private:
  using Sums = typename Join<Config>::Sums;

  template <Decoding Kind>
  static KREG_DEVICE void multiply(const QuantizedParams& params, const Turn& turn, const Seat& seat,
                                   StepLoader& loader, Sums& sums) {
    const SharedLayout& shared = params.shared;
    const int across = params.turns.across.value(), ways = params.turns.ways;
    const uint32_t first =
        dynamic_shared_address() + shared.first_stage + seat.way * shared.stages * shared.stage_bytes;
    const uint32_t last = first + (shared.stages - 1) * shared.stage_bytes;
    const int lane = lane_index();
    const int row = min(lane % 8 + lane / 16 * 8, shared.token_rows - 1);
    const uint32_t tokens = opaque(swizzled<token_line_bytes>(row * token_line_bytes + lane / 8 % 2 * 16));
    Decoder<Config.type, Kind> decoder(params, seat.warp, seat.position);
    const int group_row = opaque(StepLoader::row_of(shared, decoder.segment()));
    wait_for_prior_grid();

    // Each round copies into the stage that the round before multiplied. The first few, which all warps have, only
    // copy.
    const int lead = (shared.stages - 1) * ways;
    uint32_t filled = first;
    const auto meet_way = [&] { across == 1 ? __syncwarp() : meet_warps(1 + seat.way, across); };
    int step = seat.way - lead;
#pragma unroll 1
    for (; step < turn.steps; step += ways) {
      const uint32_t stage = filled == last ? first : filled + shared.stage_bytes;
      if (step >= 0) {
        wait_for_copies<2>();
        if (shared.stages < 4) shared.stages == 3 ? wait_for_copies<1>() : wait_for_copies<0>();
        meet_way();
      }
      const bool copies = step + lead < turn.steps;
      if (copies) loader.start_next<decoder.boxes>(filled);
      commit_copies();
      if (Kind == Decoding::table && step == seat.way - ways) {
        fill_table<Config.type>(params, blockDim.x);
        __syncthreads();
      }
      if (step >= 0) {
        decoder.begin(stage, group_row);
        multiply_step(decoder, stage + tokens, shared.panel_bytes, sums);
      }
      if (copies) loader.deposit<decoder.boxes>(filled);
      filled = stage;
    }
    // Racecheck matches barriers by their count and not by their number, so a way with a step less makes up for it.
    if (step - seat.way < turn.steps) meet_way();
  }

  template <class Decoder>
  static KREG_DEVICE void multiply_step(Decoder& decoder, uint32_t tokens, int panel_bytes, Sums& sums) {
#pragma unroll
    for (int atom = 0; atom < step_atoms; ++atom) {
      const uint32_t first = (tokens ^ atom % panel_atoms * 2 * atom_depth) + atom / panel_atoms * panel_bytes;
      Words pairs[Config.octets() / 2];
#pragma unroll
      for (int pair = 0; pair < Config.octets() / 2; ++pair)
        pairs[pair] = load_matrices<false>(first + pair * 2 * octet_tokens * token_line_bytes);
      Words weights[2];
      decoder.decode(atom, weights);
#pragma unroll
      for (int i = 0; i < 2 * Config.octets(); ++i)
        mma<Config.type, Config.type>(&sums[i % 2][i / 2 * 4], weights[i % 2], &pairs[i / 4][i / 2 % 2 * 2]);
    }
  }
};

}  // namespace kreg
