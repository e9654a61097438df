// Adds up the sums of a block's ways and of a cluster's blocks, always in the same order, and finishes them.
#pragma once

#include <algorithm>

#include "common/device/ptx/hopper.cuh"
#include "gemm_quantized/device/output.cuh"

namespace kreg {

// `number` tells apart the barriers of a block.
KREG_DEVICE void meet_warps(int number, int warps) {
  asm volatile("bar.sync %0, %1;" ::"r"(number), "r"(warps * warp_size) : "memory");
}

// After the barriers of the stages.
KREG_DEVICE Barrier inbox_filled(int warp) {
  return {dynamic_shared_address() + (2 * QuantizedConfig::max_stages + warp) * Barrier::bytes};
}

// The octets of each position are dealt out to the ways, and each way's to the blocks, so that all share the work. A
// set of octets is a mask.
template <QuantizedConfig Config>
class Join {
 public:
  using Sums = float[2][Config.tokens / 2];  // [half][octet][side][token]

  KREG_DEVICE Join(const QuantizedParams& params, const Turn& turn, const Seat& seat, Sums& sums)
      : params_(params),
        turns_(params.turns),
        turn_(turn),
        seat_(seat),
        sums_(sums),
        live_((1U << ceil_div(static_cast<uint32_t>(turn.rows), octet_tokens)) - 1) {}

  KREG_DEVICE void finish() {
    uint32_t own = live_;
    if (turns_.ways > 1) own = add_ways();
    if constexpr (Config.wgmma) {
      if (turns_.clustered) own = add_slices();
    }
    if (own == 0) return;

    // A few at a time keep the code short, and its branches rare.
    constexpr int few = std::min(Config.octets(), 4);
    const Output<Config.type> output(params_.output, turn_, seat_.position);
#pragma unroll 1
    for (int first = 0; first < Config.octets() && own >> first != 0; first += few) {
      Octet octets[few];
      with_constant<Config.octets() / few>(first / few, [&](int round) {
#pragma unroll
        for (int i = 0; i < 2 * few; ++i) octets[i / 2][i % 2] = quad(round * few + i / 2, i % 2);
      });
      output.finish(first, own >> first & ((1U << few) - 1), octets);
    }
  }

 private:
  KREG_DEVICE Quad quad(int octet, int half) const {
    const float* sums = &sums_[half][octet * 4];
    return {{sums[0], sums[1], sums[2], sums[3]}};
  }

  KREG_DEVICE void add(int octet, int half, uint32_t address) {
    const Quad more = shared_at<Quad>(address);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums_[half][octet * 4 + i] += more[i];
  }

  // Calls `visit` with each of these octets, each half, and an address. Unless they are `Packed`, the others take room
  // too.
  template <bool Packed, class Visit>
  static KREG_DEVICE void for_each_quad(uint32_t octets, uint32_t address, Visit visit) {
#pragma unroll
    for (int octet = 0; octet < Config.octets(); ++octet) {
      const bool wanted = (octets >> octet & 1) != 0;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        if (wanted) visit(octet, half, address + half * octet_bytes / 2);
      }
      if (wanted || !Packed) address += octet_bytes;
    }
  }

  // A wgmma kernel's producers stay out of it.
  static KREG_DEVICE void meet_ways() { Config.wgmma ? meet_warps(1, Config.warps) : __syncthreads(); }

  // Each of these two returns the octets that are left to this warp.
  KREG_DEVICE uint32_t add_ways() {
    constexpr int warp_bytes = Config.octets() * octet_bytes;
    const int across = turns_.across.value();
    const uint32_t own = turns_.way_octets << seat_.way & live_;
    const uint32_t scratch = dynamic_shared_address() + params_.shared.scratch + lane_index() * sizeof(Quad);
    // The scratch may lie over the stages, or hold the sums of the turn before.
    meet_ways();
    for_each_quad<false>(live_ & ~own, scratch + seat_.warp * warp_bytes,
                         [&](int octet, int half, uint32_t address) { shared_at<Quad>(address) = quad(octet, half); });
    meet_ways();
    if (own == 0) return 0;
    // Two warpgroups are at most two ways. With more, the innermost loop must be theirs, so that its loads overlap.
    const int others = Config.wgmma ? 1 : turns_.ways - 1;
    static_assert(!Config.wgmma || Config.warps == 2 * Config.warpgroup_warps);
    constexpr int unrolled = Config.octets() == 2 ? 4 : 1;
#pragma unroll
    for (int octet = 0; octet < Config.octets(); ++octet) {
      if ((own >> octet & 1) == 0) continue;
#pragma unroll unrolled
      for (int other = 0; other < others; ++other) {
        const int warp = (other < seat_.way ? other : other + 1) * across + seat_.position;
#pragma unroll
        for (int half = 0; half < 2; ++half)
          add(octet, half, scratch + warp * warp_bytes + octet * octet_bytes + half * octet_bytes / 2);
      }
    }
    return own;
  }

  // A block of a cluster has a single turn, so once all have met, the inbox may lie over the stages.
  KREG_DEVICE uint32_t add_slices() {
    const int others = turns_.slices.value() - 1, letter_bytes = params_.shared.letter_bytes;
    const auto left_to = [&](int block) {
      const int place = turns_.slices.divide(block + seat_.position).remainder * turns_.ways + seat_.way;
      return turns_.block_octets << place & live_;
    };
    const uint32_t inbox = dynamic_shared_address() + params_.shared.inbox + seat_.warp * others * letter_bytes +
                           lane_index() * sizeof(Quad);
    const Barrier filled = inbox_filled(seat_.warp);
    const uint32_t own = left_to(turn_.slice);
    if (elect_one()) filled.arrive_expecting(others * __popc(own) * octet_bytes);
    meet_cluster();
#pragma unroll 1
    for (int letter = 0; letter < others; ++letter) {
      const int block = turns_.slices.divide(turn_.slice + 1 + letter).remainder;
      const Barrier remote{in_block(filled.address, block)};
      for_each_quad<true>(left_to(block), in_block(inbox + letter * letter_bytes, block),
                          [&](int octet, int half, uint32_t address) {
                            send_to_block(address, bits_as<uint4>(quad(octet, half)), remote);
                          });
    }
    if (own == 0) return 0;
    filled.wait(0);
#pragma unroll 1
    for (int letter = 0; letter < others; ++letter) {
      for_each_quad<true>(own, inbox + letter * letter_bytes,
                          [&](int octet, int half, uint32_t address) { add(octet, half, address); });
    }
    return own;
  }

  const QuantizedParams& params_;
  const Turns& turns_;
  const Turn& turn_;
  const Seat& seat_;
  Sums& sums_;
  uint32_t live_;  // the octets that have tokens
};

}  // namespace kreg
