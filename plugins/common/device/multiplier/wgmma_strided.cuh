// The multiplier for a tf32 A whose depth is strided. wgmma transposes only 16-bit tiles, so this one brings A through
// registers. common/device/pipeline/wgmma.cuh has the contract.
#pragma once

#include "common/device/multiplier/wgmma.cuh"

namespace kreg {

#define KREG_WGMMA_TF32(count, a0, a1, a2, a3, b_at, n_at)                                         \
  if constexpr (N == (count)) {                                                                    \
    asm volatile("wgmma.mma_async.sync.aligned.m64n%" #n_at "k8.f32.tf32.tf32 {" KREG_REGS_##count \
                 "}, {%" #a0 ", %" #a1 ", %" #a2 ", %" #a3 "}, %" #b_at ", 1, 1, 1;"               \
                 : KREG_BIND_##count                                                               \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(2 * N));                \
  }

// Starts d += a * b. Of the four words of A, odd ones are the lower eight rows and the last two the later depths.
template <int N>
KREG_DEVICE void wgmma_tf32(uint32_t (&d)[N], const uint32_t (&a)[4], uint64_t b) {
  static_assert(N == 32 || N == 64 || N == 128);
  KREG_WGMMA_TF32(32, 32, 33, 34, 35, 36, 37)
  KREG_WGMMA_TF32(64, 64, 65, 66, 67, 68, 69)
  KREG_WGMMA_TF32(128, 128, 129, 130, 131, 132, 133)
}

#undef KREG_WGMMA_TF32

// A step is two groups of instructions, so that one's fragments load while the other multiplies.
template <WgmmaConfig Config>
class StridedMultiplier {
 public:
  using Tile = WgmmaTile<Config>;

  // The fragments take the registers in which the epilogue would keep the end of a tile.
  static constexpr StoreConfig store() {
    StoreConfig config = Config.store();
    config.spare_registers = 0;
    return config;
  }

  KREG_DEVICE StridedMultiplier(Ring<Config>& ring, int first_row, TileSteps steps) : ring_(ring), steps_(steps.count) {
    static_assert(Config.a_type == KREG_TYPE_TF32 && !Config.a_k_major && Config.atoms() == 1);
    const int row = first_row + static_cast<int>(threadIdx.x) / warp_size % 4 * strip_rows + lane_index() / 4;
    const int depth = lane_index() % 4 + (starts_late() ? 4 : 0);
    offset_ = row / line_rows * Config.a().panel_bytes() +
              swizzled<line_bytes>(depth * line_bytes + row % line_rows * sizeof(float));
  }

  // The side tasks come last, when the loop needs no more registers. Each wait frees those of the half that follows.
  template <class... SideTasks>
  KREG_DEVICE void start(SideTasks... side_tasks) {
    const Stage first = ring_.await_next();
    start_half(first, 0);
    start_half(first, 1);
#pragma unroll 1
    for (int step = 1; step < steps_; ++step) {
      const Stage stage = ring_.await_next();
      wgmma_wait<1>();
      start_half(stage, 0);
      wgmma_wait<1>();
      ring_.release_oldest();
      start_half(stage, 1);
    }
    (side_tasks(), ...);
  }

  KREG_DEVICE void finish(Tile& tile) {
    wgmma_wait<0>();
    ring_.release_oldest();
#pragma unroll
    for (int i = 0; i < Tile::per_strip; ++i) tile.accumulators[0][i] = arrived<float>(accumulators_[i]);
  }

 private:
  static constexpr int line_bytes = Config.line_bytes;
  static constexpr int line_rows = Config.a().line_elements();
  static constexpr int half_atoms = Config.atom_steps() / 2;

  // Odd lanes load their later depth first, which spreads each of a warp's loads over all banks.
  static KREG_DEVICE bool starts_late() { return lane_index() % 2 != 0; }

  KREG_DEVICE void load_fragment(uint32_t tile, int atom_step, uint32_t (&words)[4]) const {
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      const auto load = [&](int depth) {
        const uint32_t flipped = swizzled<line_bytes>(depth * line_bytes + lower * 8 * sizeof(float));
        return shared_at<uint32_t>(tile + (offset_ ^ flipped) + atom_step * Config.atom_depth() * line_bytes);
      };
      const uint32_t first = load(0);
      const uint32_t second = load(4);
      words[lower] = starts_late() ? second : first;
      words[lower + 2] = starts_late() ? first : second;
    }
#pragma unroll
    for (uint32_t& word : words) asm volatile("" : "+r"(word));  // ahead of the fence
  }

  KREG_DEVICE void start_half(const Stage& stage, int half) {
    uint32_t fragments[half_atoms][4];
#pragma unroll
    for (int i = 0; i < half_atoms; ++i) load_fragment(stage.a, half * half_atoms + i, fragments[i]);
    const uint32_t b = descriptor_address(stage.b);
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < half_atoms; ++i)
      wgmma_tf32(accumulators_, fragments[i], describe<Config.b()>(b, 0, half * half_atoms + i));
    wgmma_commit();
  }

  Ring<Config>& ring_;
  uint32_t accumulators_[Tile::per_strip] = {};
  uint32_t offset_;
  int steps_;
};

}  // namespace kreg
