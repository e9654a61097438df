// The kernel for sm_75 and later, on mma.sync. A block has one turn. Each way has its own stages, of one chunk each,
// into which every warp copies its own weights and a share of the tokens.
#pragma once

#include "common/device/ptx/streaming.cuh"
#include "common/device/stages/copies.cuh"
#include "gemm_quantized/device/decode.cuh"
#include "gemm_quantized/device/join.cuh"

namespace kreg {

// A thread's copies of 16 bytes into each stage. Before sm_80 they wait in registers while the warp multiplies.
class ChunkLoader {
 public:
  // It brings every so many chunks, from the way's first one on.
  KREG_DEVICE ChunkLoader(const QuantizedMmaParams& params, const Turn& turn, const Seat& seat)
      : params_(params), shared_(params.common.shared), ways_(params.common.turns.ways) {
    const int lane = lane_index();
    const int chunk = turn.first_step + seat.way;
    int strips[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      strips[half] = min(turn.columns[half] / strip_columns + seat.position, params.last_strip);
      codes_[half] = line_of(params.codes, turn.batch, strips[half]) + times(chunk, shared_.strip_bytes) + lane * unit_bytes;
    }
    code_place_ = opaque(shared_.codes + seat.position * shared_.strip_bytes + lane * unit_bytes);

    // Each atom gets its group's line. A strip's piece of one has as many units as an element has bytes.
    const int column = (lane < warp_size / 2 ? strips[0] : strips[1]) * strip_columns;
    const int atom = lane / 4 % chunk_atoms;
    const auto units_of = [&](const Lines& lines, const StagedGroups& staged) {
      const int within = (seat.position * staged.element_bytes + lane % 4) * unit_bytes;
      const int place = staged.start + lane / 16 * staged.half_bytes + atom * staged.row_bytes + within;
      return Units{line_of(lines, turn.batch, 0) + times(column, staged.element_bytes) + lane % 4 * unit_bytes,
                   opaque(lane % 4 < staged.element_bytes ? place : nowhere)};
    };
    scales_ = units_of(params.scales, shared_.scales);
    offsets_ = units_of(params.offsets, shared_.offsets);
    atom_ = chunk * chunk_atoms + atom;

    depth_left_ = params.depth - chunk * chunk_depth - lane % 8 * (unit_bytes / 2);
    const int across = params.common.turns.across.value();
    has_more_rows_ = turn.rows > across * 4;
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
      const int row = (pass * across + seat.position) * 4 + lane / 8;
      const int source = row < turn.rows ? source_row(params.common, turn.first_row + row) : 0;
      const uint32_t place = swizzled<token_line_bytes>(row * token_line_bytes + lane % 8 * unit_bytes);
      tokens_[pass] = {line_of(params.tokens, turn.batch, source) + times(chunk, token_line_bytes) + lane % 8 * unit_bytes,
                       opaque(row < turn.rows ? place : nowhere)};
    }
  }

  // Safe while the previous kernel still runs: L2 is where its writes land too.
  KREG_DEVICE void prefetch(int ahead) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) prefetch_to_l2(codes_[half] + ahead * ways_ * shared_.strip_bytes);
  }

  template <int Blocks>
  KREG_DEVICE void start_next(uint32_t stage) {
    for_each_unit<Blocks>([&]([[maybe_unused]] int index, uint32_t place, Source from) {
#if __CUDA_ARCH__ >= 800
      if (place != nowhere) copy_async<unit_bytes>(stage + place, from);
#else
      held_[index] = load_once_if<uint4>(place != nowhere && from.exists, reinterpret_cast<uintptr_t>(from.address));
#endif
    });
    const auto ways = static_cast<uint32_t>(ways_);
#pragma unroll
    for (const char*& codes : codes_) codes += ways * (Blocks * KREG_TILED_BLOCK_BYTES);
    tokens_[0].from += ways * token_line_bytes;
    if (has_more_rows_) {
#pragma unroll
      for (int pass = 1; pass < passes; ++pass) tokens_[pass].from += ways * token_line_bytes;
    }
    atom_ += ways_ * chunk_atoms;
    depth_left_ -= ways_ * chunk_depth;
  }

  template <int Blocks>
  KREG_DEVICE void deposit([[maybe_unused]] uint32_t stage) const {
#if __CUDA_ARCH__ < 800
    for_each_unit<Blocks>([&](int index, uint32_t place, Source /*from*/) {
      if (place != nowhere) shared_at<uint4>(stage + place) = held_[index];
    });
#endif
  }

 private:
  static constexpr int unit_bytes = 16;
  static constexpr int passes = QuantizedConfig::token_passes;
  static constexpr uint32_t nowhere = UINT32_MAX;

  // One for each chunk, all of which have the same place in their stages.
  struct Units {
    const char* from;
    uint32_t place;
  };

  static KREG_DEVICE const char* line_of(const Lines& lines, int batch, int line) {
    return lines.data + times(batch, lines.batch_stride) + times(line, lines.stride);
  }

  // Calls `visit` with each unit's index, its place and its source.
  template <int Blocks, class Visit>
  KREG_DEVICE void for_each_unit(Visit visit) const {
#pragma unroll
    for (int i = 0; i < 2 * Blocks; ++i) {
      const int half = i % 2, block = i / 2 * KREG_TILED_BLOCK_BYTES;
      const uint32_t place = code_place_ + half * shared_.half_bytes + block;
      __builtin_assume(place != nowhere);
      visit(i, place, {codes_[half] + block, true});
    }
    const Format& format = params_.common.format;
    const uint32_t group = min(format.group_atoms.divide(atom_).quotient, params_.last_group);
    visit(4, scales_.place, {scales_.from + uint64_t{group} * static_cast<uint32_t>(params_.scales.stride), true});
    visit(5, offsets_.place, {offsets_.from + uint64_t{group} * static_cast<uint32_t>(params_.offsets.stride), true});
    visit(6, tokens_[0].place, {tokens_[0].from, depth_left_ > 0});
    if (!has_more_rows_) return;
#pragma unroll
    for (int pass = 1; pass < passes; ++pass) visit(6 + pass, tokens_[pass].place, {tokens_[pass].from, depth_left_ > 0});
  }

  const QuantizedMmaParams& params_;
  const SharedLayout& shared_;
  int ways_;
  const char* codes_[2];
  uint32_t code_place_;
  Units scales_, offsets_, tokens_[passes];
  int atom_, depth_left_;
  bool has_more_rows_;
#if __CUDA_ARCH__ < 800
  uint4 held_[6 + passes];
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
    if (common.format.decoding == Decoding::table) {
      fill_table<Config.type>(common, blockDim.x);
      __syncthreads();
    }
    Output<Config.type>::prefetch(common.output, turn, seat.position);

    ChunkLoader loader(params, turn, seat);
#pragma unroll 1
    for (int ahead = 0; ahead < common.prefetched && seat.way + ahead * common.turns.ways < turn.steps; ++ahead)
      loader.prefetch(ahead);
    wait_for_prior_grid();

    Sums sums = {};
    with_decoding(common.format.decoding, [&](auto kind) { multiply<kind()>(common, turn, seat, loader, sums); });
    Join<Config>(common, turn, seat, sums).finish();
  }

 private:
  using Sums = typename Join<Config>::Sums;

  template <Decoding Kind>
  static KREG_DEVICE void multiply(const QuantizedParams& params, const Turn& turn, const Seat& seat,
                                   ChunkLoader& loader, Sums& sums) {
    const SharedLayout& shared = params.shared;
    const int across = params.turns.across.value(), ways = params.turns.ways;
    const uint32_t first = dynamic_shared_address() + shared.first_stage + seat.way * shared.stages * shared.stage_bytes;
    const uint32_t last = first + (shared.stages - 1) * shared.stage_bytes;
    const int lane = lane_index();
    const int row = min(lane % 8 + lane / 16 * 8, shared.token_rows - 1);
    const uint32_t tokens = swizzled<token_line_bytes>(row * token_line_bytes + lane / 8 % 2 * 16);
    Decoder<Config.type, Kind> decoder(params, seat.position);

    // Each round copies into the stage that the round before multiplied. The first few only copy.
    const int lead = (shared.stages - 1) * ways;
    uint32_t filled = first;
#pragma unroll 1
    for (int step = seat.way - lead; step < turn.steps; step += ways) {
      const uint32_t stage = filled == last ? first : filled + shared.stage_bytes;
      if (step >= 0) {
        wait_for_copies<Config.async_stages - 2>();
        if (shared.stages != Config.async_stages) wait_for_copies<0>();
        across == 1 ? __syncwarp() : meet_warps(2 + seat.way, across);
      }
      const bool copies = step + lead < turn.steps;
      if (copies) loader.start_next<decoder.blocks>(filled);
      commit_copies();
      if (step >= 0) {
        decoder.load_codes(stage, 0);
        decoder.load_groups(stage, lane % chunk_atoms);
        multiply_chunk(decoder, stage + tokens, sums);
      }
      if (copies) loader.deposit<decoder.blocks>(filled);
      filled = stage;
    }
  }

  template <class Decoder>
  static KREG_DEVICE void multiply_chunk(const Decoder& decoder, uint32_t tokens, Sums& sums) {
#pragma unroll
    for (int atom = 0; atom < chunk_atoms; ++atom) {
      const Words weights[] = {decoder.weights(0, atom), decoder.weights(1, atom)};
#pragma unroll
      for (int octet = 0; octet < Config.octets(); octet += 2) {
        const Words two = load_matrices<false>((tokens ^ atom * 2 * atom_depth) + octet * octet_tokens * token_line_bytes);
#pragma unroll
        for (int i = 0; i < 4; ++i)
          mma<Config.type, Config.type>(&sums[i % 2][(octet + i / 2) * 4], weights[i % 2], &two[i / 2 * 2]);
      }
    }
  }
};

}  // namespace kreg
