// Hopper's kernel. Its blocks stay resident. One warp brings the weights into a ring of stages by TMA, and another the
// tokens. Each warpgroup decodes the next atoms' weights into registers while wgmma multiplies the last ones.
#pragma once

#include "common/device/multiplier/wgmma_instruction.cuh"
#include "common/device/stages/copies.cuh"
#include "gemm_quantized/device/decode.cuh"
#include "gemm_quantized/device/join.cuh"

namespace kreg {

#define KREG_REGS_8 "%0, %1, %2, %3, %4, %5, %6, %7"
#define KREG_BIND_8 KREG_BIND_4(0), KREG_BIND_4(4)
#define KREG_WGMMA_FROM_REGISTERS(types, count, width, operands)                                                  \
  if constexpr (N == (count)) {                                                                                   \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #width "k16.f32." types " {" KREG_REGS_##count "}," operands \
                 : KREG_BIND_##count                                                                              \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));                                           \
  }
#define KREG_WGMMA_OF(types)                                                         \
  KREG_WGMMA_FROM_REGISTERS(types, 8, 16, "{%8, %9, %10, %11}, %12, 1, 1, 1, 0;")    \
  KREG_WGMMA_FROM_REGISTERS(types, 16, 32, "{%16, %17, %18, %19}, %20, 1, 1, 1, 0;") \
  KREG_WGMMA_FROM_REGISTERS(types, 32, 64, "{%32, %33, %34, %35}, %36, 1, 1, 1, 0;") \
  KREG_WGMMA_FROM_REGISTERS(types, 64, 128, "{%64, %65, %66, %67}, %68, 1, 1, 1, 0;")

// Starts d += a * b, for 2 * N tokens.
template <kreg_type Type, int N>
KREG_DEVICE void wgmma_from_registers(uint32_t (&d)[N], const Words& a, uint64_t b) {
  if constexpr (Type == KREG_TYPE_F16) {
    KREG_WGMMA_OF("f16.f16")
  } else {
    KREG_WGMMA_OF("bf16.bf16")
  }
}

// A place in a ring whose size depends on the weights' format. The ways divide that size, so each stage belongs to one.
class RingPlace {
 public:
  KREG_DEVICE RingPlace(const SharedLayout& shared, int first)
      : shared_(shared), base_(uniform(dynamic_shared_address())), index_(first) {}

  // By one thread. Lanes that each took a stage would do so one after the other, and with a fence each.
  static KREG_DEVICE void init(int consumers) {
    constexpr int producers = QuantizedConfig::producers;
#pragma unroll
    for (int index = 0; index < 2 * QuantizedConfig::max_stages; ++index) {
      const int arrivals = index < QuantizedConfig::max_stages ? producers : consumers;
      Barrier{dynamic_shared_address() + index * Barrier::bytes}.init(arrivals);
    }
    publish_barriers();
  }

  KREG_DEVICE Barrier full() const { return {base_ + index_ * Barrier::bytes}; }
  KREG_DEVICE Barrier empty() const { return {full().address + QuantizedConfig::max_stages * Barrier::bytes}; }

  KREG_DEVICE uint32_t when_full() const { return full().wait(parity_), stage(); }
  KREG_DEVICE uint32_t when_empty() const { return empty().wait(parity_ ^ 1), stage(); }

  KREG_DEVICE void advance(int stages) {
    index_ += stages;
    if (index_ >= shared_.stages) index_ -= shared_.stages, parity_ ^= 1;
  }

 private:
  KREG_DEVICE uint32_t stage() const { return base_ + shared_.first_stage + index_ * shared_.stage_bytes; }

  const SharedLayout& shared_;
  uint32_t base_;
  int index_;
  uint32_t parity_ = 0;
};

template <QuantizedConfig Config>
class QuantizedWgmma {
 public:
  using Params = QuantizedWgmmaParams;
  static constexpr int threads = (Config.warps + Config.producer_warps()) * warp_size;
  static constexpr int min_blocks = 1;

  static KREG_DEVICE void run(const Params& params) {
    const int warp = warp_index();
    if (warp == Config.warps && elect_one()) {
      prefetch_tensor_map(params.codes);
      prefetch_tensor_map(params.scales);
    }
    if (warp == Config.warps + 1 && elect_one()) prefetch_tensor_map(params.tokens);
    if (warp == 0 && elect_one()) RingPlace::init(params.common.turns.across.value());
    if (warp == 1 && params.common.turns.clustered && elect_one()) {
#pragma unroll
      for (int consumer = 0; consumer < Config.warps; ++consumer) inbox_filled(consumer).init(1);
      publish_barriers();
    }
    __syncthreads();

    if (warp >= Config.warps) {
      if constexpr (Config.moves_registers()) shrink_registers<40>();
      if (warp < Config.warps + Config.producers) produce(params, warp == Config.warps);
    } else {
      if constexpr (Config.moves_registers()) grow_registers<232>();
      consume(params.common, warp);
    }
  }

 private:
  static constexpr OperandTile token_tile{Config.type, true, Config.tokens, step_depth, token_line_bytes};
  static constexpr int panel_bytes = token_tile.panel_bytes();
  using Accumulators = uint32_t[2][Config.tokens / 2];

  // ---- The producers ----

  static KREG_DEVICE void produce(const Params& params, bool brings_weights) {
    TurnCursor<Config.tokens> cursor(params.common.turns);
    RingPlace ring(params.common.shared, 0);
    Turn turn;
    for (uint32_t number = blockIdx.x; cursor.find(number, turn); number += gridDim.x) {
      wait_for_prior_grid();
      if (brings_weights) {
        load_weights(params, turn, ring);
      } else if (params.common.row_index == nullptr) {
        load_tokens(params, turn, ring);
      } else {
        gather_tokens(params.common, turn, ring);
      }
    }
    commit_copies();
    wait_for_copies<0>();
  }

  static KREG_DEVICE void load_weights(const Params& params, const Turn& turn, RingPlace& ring) {
    const SharedLayout& shared = params.common.shared;
    const Format& format = params.common.format;
    const bool read_once = params.common.turns.reads_weights_once();
#pragma unroll 1
    for (int step = turn.first_step; step < turn.first_step + turn.steps; ++step, ring.advance(1)) {
      const uint32_t stage = ring.when_empty();
      if (!elect_one()) continue;
      const auto load = [&](uint32_t place, const TensorMap& map, int element, int line) {
        const BoxOrigin origin{element, line, turn.batch};
        read_once ? stream_box(stage + place, map, origin, ring.full())
                  : load_box(stage + place, map, origin, ring.full());
      };
      ring.full().arrive_expecting(params.weight_bytes);
      const int group = format.group_atoms.divide(step * step_atoms).quotient;
      constexpr int line_words = box_line_bytes / sizeof(uint32_t);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int column = turn.columns[half];
        const int word = step * shared.code_boxes * line_words;
        load(shared.codes + half * shared.half_bytes, params.codes, word, column / strip_columns);
        if (shared.code_boxes == 2)
          load(shared.codes + (2 + half) * shared.half_bytes, params.codes, word + line_words, column / strip_columns);
        load(shared.scales.start + half * shared.scales.half_bytes, params.scales, column, group);
        if (format.offset != KREG_GROUP_OFFSET_NONE)
          load(shared.offsets.start + half * shared.offsets.half_bytes, params.offsets, column, group);
      }
    }
  }

  static KREG_DEVICE void load_tokens(const Params& params, const Turn& turn, RingPlace& ring) {
#pragma unroll 1
    for (int step = turn.first_step; step < turn.first_step + turn.steps; ++step, ring.advance(1)) {
      const uint32_t stage = ring.when_empty();
      if (!elect_one()) continue;
      ring.full().arrive_expecting(2 * params.common.shared.token_rows * token_line_bytes);
#pragma unroll
      for (int panel = 0; panel < 2; ++panel) {
        const BoxOrigin origin{step * step_depth + panel * panel_depth, turn.first_row,
                               turn.batch * params.token_batch_step};
        load_box(stage + panel * panel_bytes, params.tokens, origin, ring.full());
      }
    }
  }

  // By cp.async, two rows at a time. TMA would take a box for each row, and fall behind.
  static KREG_DEVICE void gather_tokens(const QuantizedParams& params, const Turn& turn, RingPlace& ring) {
    constexpr int passes = ceil_div(Config.tokens, warp_size);
    const int lane = lane_index(), unit = lane % 16;
    int sources[passes];
#pragma unroll
    for (int pass = 0; pass < passes; ++pass)
      sources[pass] = source_row(params, turn.first_row + min(pass * warp_size + lane, turn.rows - 1));

#pragma unroll 1
    for (int step = turn.first_step; step < turn.first_step + turn.steps; ++step, ring.advance(1)) {
      const uint32_t panel = ring.when_empty() + unit / 8 * panel_bytes;
      const int depth = step * step_depth + unit * (unit_bytes / 2);
#pragma unroll
      for (int pass = 0; pass < passes; ++pass) {
        // Four copies overlap. Past the last row, they repeat it.
#pragma unroll 1
        for (int first = pass * warp_size; first < min(turn.rows, (pass + 1) * warp_size); first += octet_tokens) {
#pragma unroll
          for (int pair = 0; pair < octet_tokens; pair += 2) {
            const int row = first + pair + lane / 16;
            const char* line = params.tokens.at(0, __shfl_sync(all_lanes, sources[pass], row));
            copy_async<unit_bytes>(panel + swizzled<token_line_bytes>(row * token_line_bytes + unit % 8 * unit_bytes),
                                   {line + 2 * depth, depth < params.depth});
          }
        }
      }
      ring.full().expect_copies();
      __syncwarp();
      if (elect_one()) ring.full().arrive();
    }
  }

  // ---- The consumers ----

  static KREG_DEVICE void consume(const QuantizedParams& params, int warp) {
    if (params.format.decoding == Decoding::table) {
      fill_table<Config.type>(params, Config.warps * warp_size);
      meet_warps(1, Config.warps);
    }
    const Seat seat(params.turns, warp);
    TurnCursor<Config.tokens> cursor(params.turns);
    RingPlace ring(params.shared, seat.way);
    int step = seat.way;  // the ways take the steps in turn, on through the tiles
    Turn turn;
    for (uint32_t number = blockIdx.x; cursor.find(number, turn); number += gridDim.x) {
      Output<Config.type>::prefetch(params.output, turn, seat.position);
      Accumulators accumulators = {};
      with_decoding<Config.type>(params.format.decoding,
                                 [&](auto kind) { multiply<kind()>(params, turn, seat, step, ring, accumulators); });
      step -= turn.steps;

      typename Join<Config>::Sums sums;
#pragma unroll
      for (int i = 0; i < Config.tokens; ++i) sums[i % 2][i / 2] = arrived<float>(accumulators[i % 2][i / 2]);
      wait_for_prior_grid();
      Join<Config>(params, turn, seat, sums).finish();
    }
  }

  template <Decoding Kind>
  static KREG_DEVICE void multiply(const QuantizedParams& params, const Turn& turn, const Seat& seat, int& step,
                                   RingPlace& ring, Accumulators& accumulators) {
    Decoder<Config.type, Kind> decoder(params, seat.warp, seat.position);
    const Divisor& group_atoms = params.format.group_atoms;
    const int own_atom = opaque(2 * decoder.segment());
    // Unless groups straddle steps, a lane finds its group in the same row of every stage.
    int row = group_atoms.divide(own_atom).quotient;
    uint32_t address;
    const auto begin_step = [&] {
      if (params.format.straddles_steps) [[unlikely]] {
        const int first = group_atoms.divide(settled(turn.first_step + step) * step_atoms).remainder;
        row = group_atoms.divide(first + own_atom).quotient;
      }
      const uint32_t stage = ring.when_full();
      if (params.row_index != nullptr) publish_to_async_proxy();  // what cp.async wrote, to wgmma
      decoder.begin(stage, row);
      address = descriptor_address(stage);
    };
    if (step >= turn.steps) return;
    begin_step();
#pragma unroll 1
    do {
#pragma unroll
      for (int first = 0; first < step_atoms; first += Config.burst()) {
        Words weights[Config.burst()][2];
#pragma unroll
        for (int i = 0; i < Config.burst(); ++i) {
          decoder.decode(first + i, weights[i]);
          weights[i][0] = settled(weights[i][0]), weights[i][1] = settled(weights[i][1]);
        }
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < 2 * Config.burst(); ++i) {
          wgmma_from_registers<Config.type>(accumulators[i % 2], weights[i / 2][i % 2],
                                            describe<token_tile>(address, 0, first + i / 2));
        }
        wgmma_commit();
        if (first + Config.burst() < step_atoms) wgmma_wait<1>();
      }
      const Barrier done = ring.empty();
      ring.advance(params.turns.ways);
      step += params.turns.ways;
      if (step < turn.steps) begin_step();
      // Weights that stayed in flight past the loop's end would keep their registers throughout the kernel.
      wgmma_wait<0>();
      if (elect_one()) done.arrive();
    } while (step < turn.steps);
  }
};

}  // namespace kreg
