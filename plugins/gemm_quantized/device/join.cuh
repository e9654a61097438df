// Adds up the sums of a block's ways and of a cluster's blocks, always in the same order, and finishes them.
#pragma once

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

// Each octet of each position is left to one way, and in a cluster to one block, so that all share the work.
template <QuantizedConfig Config>
class Join {
 public:
  using Sums = float[2][Config.tokens / 2];  // [half][octet][side][token]

  KREG_DEVICE Join(const QuantizedParams& params, const Turn& turn, const Seat& seat, const Sums& sums)
      : params_(params), turns_(params.turns), turn_(turn), seat_(seat), sums_(sums) {}

  KREG_DEVICE void finish() const {
    const bool clustered = Config.wgmma && turns_.clustered;
    const Output<Config.type> output(params_.output, turn_, seat_.position);
    if (Config.tokens > 32 && params_.output.plain && turns_.ways == 1 && !clustered) {
#pragma unroll
      for (int octet = 0; octet < Config.octets(); ++octet) output.finish_plain(octet, own(octet));
      return;
    }
    stamp(params_, 4);  // KNOB
    if (turns_.ways > 1) leave_in_scratch();
    stamp(params_, 5);  // KNOB
    if constexpr (Config.wgmma) {
      if (clustered) exchange_in_cluster();
    }
    stamp(params_, 6);  // KNOB
#pragma unroll 1
    for (int octet = seat_.way; octet < octets(); octet += turns_.ways) {
      if (clustered && owner(octet) != turn_.slice) continue;
      output.finish(octet, clustered ? total(inbox(octet), octet_bytes, turns_.slices.value()) : of_block(octet));
    }
  }

 private:
  static constexpr int quad_stride = octet_bytes / 2;

  KREG_DEVICE int octets() const { return ceil_div(static_cast<uint32_t>(turn_.rows), octet_tokens); }
  KREG_DEVICE int owner(int octet) const { return turns_.slices.divide(octet + seat_.position).remainder; }

  KREG_DEVICE uint32_t slot(int region, int index) const {
    return dynamic_shared_address() + region + index * octet_bytes + lane_index() * sizeof(Quad);
  }
  KREG_DEVICE uint32_t scratch(int warp, int octet) const {
    return slot(params_.shared.scratch, warp * Config.octets() + octet);
  }
  // The first slice's letter.
  KREG_DEVICE uint32_t inbox(int octet) const {
    const int owned = turns_.slices.divide(octet).quotient * turns_.across.value() + seat_.position;
    return slot(params_.shared.inbox, owned * turns_.slices.value());
  }

  KREG_DEVICE Octet own(int octet) const {
    Octet sums;
#pragma unroll
    for (int i = 0; i < 8; ++i) sums[i / 4][i % 4] = sums_[i / 4][octet * 4 + i % 4];
    return sums;
  }

  static KREG_DEVICE Octet total(uint32_t first, int stride, int count) {
    Octet sums{};
#pragma unroll 2
    for (int source = 0; source < count; ++source) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Quad more = shared_at<Quad>(first + source * stride + half * quad_stride);
#pragma unroll
        for (int i = 0; i < 4; ++i) sums[half][i] += more[i];
      }
    }
    return sums;
  }

  KREG_DEVICE Octet of_block(int octet) const {
    if (turns_.ways > 1)
      return total(scratch(seat_.position, octet), turns_.across.value() * Config.octets() * octet_bytes, turns_.ways);
    Octet sums;
    with_constant<Config.octets()>(octet, [&](int constant) { sums = own(constant); });
    return sums;
  }

  // The scratch may lie over the stages, or hold the sums of the turn before.
  KREG_DEVICE void leave_in_scratch() const {
    const int warps = turns_.across.value() * turns_.ways;
    meet_warps(1, warps);
#pragma unroll
    for (int octet = 0; octet < Config.octets(); ++octet) {
      if (octet >= octets()) break;
#pragma unroll
      for (int half = 0; half < 2; ++half)
        shared_at<Quad>(scratch(seat_.warp, octet) + half * quad_stride) = own(octet)[half];
    }
    meet_warps(1, warps);
  }

  // A block of a cluster has a single turn, so once all have met, the inbox may lie over the stages.
  KREG_DEVICE void exchange_in_cluster() const {
    const Barrier filled = inbox_filled(seat_.warp);
    meet_cluster();
    int owned = 0;
#pragma unroll 1
    for (int octet = seat_.way; octet < octets(); octet += turns_.ways) {
      const int block = owner(octet);
      const Octet sums = of_block(octet);
      const uint32_t letter = in_block(inbox(octet) + turn_.slice * octet_bytes, block);
#pragma unroll
      for (int half = 0; half < 2; ++half)
        send_to_block(letter + half * quad_stride, bits_as<uint4>(sums[half]), {in_block(filled.address, block)});
      owned += block == turn_.slice ? 1 : 0;
    }
    if (lane_index() == 0) filled.arrive_expecting(owned * turns_.slices.value() * octet_bytes);
    filled.wait(0);
  }

  const QuantizedParams& params_;
  const Turns& turns_;
  const Turn& turn_;
  const Seat& seat_;
  const Sums& sums_;
};

}  // namespace kreg
