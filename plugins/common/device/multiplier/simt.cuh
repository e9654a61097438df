// The SIMT multiplier: each lane multiplies a column of A's values by a row of B's, for the sums that it would hold in
// mma.sync's layout. common/device/pipeline/portable_loop.cuh states what a multiplier must do.
#pragma once

#include "common/device/ptx/convert.cuh"
#include "common/device/ptx/ptx.cuh"
#include "common/device/stages/portable_config.hpp"

namespace kreg {

template <PortableConfig Config>
class SimtMath {
  using Tile = PortableTile<Config>;
  // Integers are unsigned here, so that they wrap.
  using Value = std::conditional_t<is_integer(Config.a_type), uint32_t, typename Tile::Sum>;

  static constexpr int parts = Config.parts();
  static constexpr int rows = Tile::strips * 2;
  static constexpr int columns = Tile::columns / 4;
  static constexpr int per_load = StagedOperand::load_bytes / sizeof(Value);
  using Load = Vector<Value, per_load>;
  static_assert(rows * parts % per_load == 0 && columns % per_load == 0);

 public:
  struct Fragments {
    Value a[rows * parts], b[columns];
  };

  KREG_DEVICE explicit SimtMath(const WarpShare& share) {
    constexpr PortableConfig config = Config;
    const Cell cell = accumulator_cell(lane_index(), 0);
    a_offset_ = config.a().offset({(share.row + cell.row) * parts, share.depth});
    b_offset_ = config.b().offset({share.column + cell.column, share.depth});
  }

  KREG_DEVICE void load(uint32_t a_tile, uint32_t b_tile, int substep, Fragments& fragments) const {
    constexpr PortableConfig config = Config;
    const int depth = substep * config.substep_depth();
#pragma unroll
    for (int i = 0; i < rows * parts; i += per_load) {
      load_values(a_tile + config.a().moved(a_offset_, {i * 8, depth}), &fragments.a[i]);
    }
#pragma unroll
    for (int j = 0; j < columns; j += per_load) {
      load_values(b_tile + config.b().moved(b_offset_, {j * 4, depth}), &fragments.b[j]);
    }
  }

  // Columns go back and forth, so that each instruction shares an operand with the one before: the register file cannot
  // deliver three new ones every cycle.
  static KREG_DEVICE void multiply(const Fragments& fragments, Tile& tile) {
#pragma unroll
    for (int j = 0; j < columns; ++j) {
#pragma unroll
      for (int turn = 0; turn < rows * parts; ++turn) {
        const int i = j % 2 == 0 ? turn : rows * parts - 1 - turn;
        auto& sum = tile.accumulators[i / parts / 2][j / 2 * 4 + i / parts % 2 * 2 + j % 2];
        const bool imaginary = i % parts != 0;
        const Value b = !imaginary ? fragments.b[j] : j % 2 == 0 ? -fragments.b[j + 1] : fragments.b[j - 1];
        sum = multiply_add(fragments.a[i], b, sum);
      }
    }
  }

 private:
  static KREG_DEVICE void load_values(uint32_t address, Value* values) {
    const Load loaded = shared_at<Load>(address);
#pragma unroll
    for (int i = 0; i < per_load; ++i) values[i] = loaded[i];
  }

  static KREG_DEVICE Value multiply_add(Value a, Value b, Value sum) {
    if constexpr (Config.instruction == Instruction::dp4a) {
      constexpr bool a_signed = is_signed_integer(Config.a_type);
      constexpr bool b_signed = is_signed_integer(Config.b_type);
      if constexpr (a_signed && b_signed) asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
      if constexpr (a_signed && !b_signed) asm("dp4a.s32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
      if constexpr (!a_signed && b_signed) asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
      if constexpr (!a_signed && !b_signed) asm("dp4a.u32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
      return sum;
    } else if constexpr (std::is_integral_v<Value>) {
      return a * b + sum;
    } else {
      return fma(a, b, sum);
    }
  }

  uint32_t a_offset_, b_offset_;
};

}  // namespace kreg
