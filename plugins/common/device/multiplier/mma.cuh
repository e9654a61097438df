// The mma.sync multipliers, for sm_75 and later. common/device/pipeline/portable_loop.cuh has their contract.
#pragma once

#include "common/device/multiplier/mma_instruction.cuh"
#include "common/device/ptx/convert.cuh"
#include "common/device/stages/portable_config.hpp"

namespace kreg {

// Types of up to 32 bits: ldmatrix takes 16 rows by 32 bytes of depth at a time.
template <PortableConfig Config>
class MatrixMma {
  using Tile = PortableTile<Config>;
  static constexpr int block_rows = 16;
  static constexpr int column_blocks = Tile::columns / block_rows;
  static constexpr int substep_depth = Config.substep_depth();

 public:
  struct Fragments {
    Words a[Tile::strips], b[column_blocks];
  };

  KREG_DEVICE explicit MatrixMma(const WarpShare& share)
      : a_offset_(lane_offset<Config.a()>(share.row, share.depth)),
        b_offset_(lane_offset<Config.b()>(share.column, share.depth)) {}

  KREG_DEVICE void load(uint32_t a_tile, uint32_t b_tile, int substep, Fragments& fragments) const {
    load_blocks<Config.a()>(a_tile, a_offset_, substep, fragments.a);
    load_blocks<Config.b()>(b_tile, b_offset_, substep, fragments.b);
  }

  static KREG_DEVICE void multiply(Fragments fragments, Tile& tile) {
    if constexpr (Config.a_type == KREG_TYPE_TF32) round_blocks(fragments.a), round_blocks(fragments.b);
    for_each_product(fragments, [&](int strip, int j, const Words& a, const uint32_t* b) {
      mma<Config.a_type, Config.b_type>(&tile.accumulators[strip][j * 4], a, b);
    });
  }

 protected:
  // Of 16 x 8 sums. Back and forth, so that each instruction shares an operand with the one before.
  template <class Visit>
  static KREG_DEVICE void for_each_product(const Fragments& fragments, Visit visit) {
#pragma unroll
    for (int strip = 0; strip < Tile::strips; ++strip) {
#pragma unroll
      for (int turn = 0; turn < 2 * column_blocks; ++turn) {
        const int j = strip % 2 == 0 ? turn : 2 * column_blocks - 1 - turn;
        visit(strip, j, fragments.a[strip], &fragments.b[j / 2][j % 2 * 2]);
      }
    }
  }

 private:
  template <int Blocks>
  static KREG_DEVICE void round_blocks(Words (&blocks)[Blocks]) {
#pragma unroll
    for (Words& block : blocks) block = transformed<uint32_t>(block, rounded_for_tf32_mma);
  }

  // The four matrices of a block come in the order in which instructions take them: A's by rows first, B's by depth.
  template <StagedOperand Operand>
  static KREG_DEVICE uint32_t lane_offset(int row, int depth) {
    constexpr StagedOperand operand = Operand;
    const int matrix = lane_index() / 8;
    Spot spot{row + (operand.is_b ? matrix / 2 : matrix % 2) * 8,
              depth + (operand.is_b ? matrix % 2 : matrix / 2) * (substep_depth / 2)};
    (operand.k_major ? spot.row : spot.depth) += lane_index() % 8;
    return operand.offset(spot);
  }

  template <StagedOperand Operand, int Blocks>
  static KREG_DEVICE void load_blocks(uint32_t tile, uint32_t offset, int substep, Words (&blocks)[Blocks]) {
    constexpr StagedOperand operand = Operand;
#if __CUDA_ARCH__ < 800
    // Each swizzled offset would keep a register for the whole loop, and here the copies need those.
    offset += tile, tile = 0;
#endif
#pragma unroll
    for (int i = 0; i < Blocks; ++i) {
      blocks[i] =
          load_matrices<!operand.k_major>(tile + operand.moved(offset, {i * block_rows, substep * substep_depth}));
    }
  }

  uint32_t a_offset_, b_offset_;
};

// f16 with sums in f16, which GeForce cards multiply twice as fast. The epilogue gets them as f32.
template <PortableConfig Config>
class HalfSumMma : public MatrixMma<Config> {
  using Base = MatrixMma<Config>;
  using Tile = PortableTile<Config>;
  static constexpr int pairs_per_strip = Tile::per_strip / 2;
  static_assert(Config.a_type == KREG_TYPE_F16);

 public:
  struct Sums {
    uint32_t pairs[Tile::strips][pairs_per_strip];
  };

  using Base::Base;

  static KREG_DEVICE void multiply(const typename Base::Fragments& fragments, Sums& sums) {
    Base::for_each_product(fragments, [&](int strip, int j, const Words& a, const uint32_t* b) {
      mma_half_sums(&sums.pairs[strip][j * 2], a, b);
    });
  }

  static KREG_DEVICE Tile widened(const Sums& sums) {
    Tile tile;
#pragma unroll
    for (int i = 0; i < Tile::strips * Tile::per_strip; ++i) {
      const uint32_t pair = sums.pairs[i / Tile::per_strip][i % Tile::per_strip / 2];
      tile.accumulators[i / Tile::per_strip][i % Tile::per_strip] = to_float<KREG_TYPE_F16>(pair >> i % 2 * 16);
    }
    return tile;
  }
};

// f64 and cf64, which ldmatrix cannot move. Lane l loads one depth, chosen by l % 4, of rows l / 4 and l / 4 + 8 and of
// column l / 4. Complex operands are real ones of twice the depth, and each row (re, im) of B serves two columns of
// sums: as (re, -im) and as (im, re).
template <PortableConfig Config>
class DoubleMma {
  using Tile = PortableTile<Config>;
  static constexpr int parts = Config.parts();
  static constexpr int column_blocks = Tile::columns / 8;
  static_assert(Config.substeps() % 4 == 0 && (parts == 1 || (Config.a_k_major && Config.b_k_major)));

 public:
  struct Fragments {
    double a[2 * Tile::strips], b[column_blocks];
  };

  KREG_DEVICE explicit DoubleMma(const WarpShare& share) {
    constexpr PortableConfig config = Config;
    const int line = lane_index() / 4;
    const int depth = share.depth + double_depth(lane_index() % 4, 0, parts == 2);
    a_offset_ = config.a().offset({share.row + line, depth});
    b_offset_ = config.b().offset({(share.column + line) / parts, depth ^ line % parts});
    b_sign_ = lane_index() % 2 > line % 2 ? INT32_MIN : 0;
  }

  KREG_DEVICE void load(uint32_t a_tile, uint32_t b_tile, int substep, Fragments& fragments) const {
    load_values<Config.a()>(a_tile, a_offset_, 8, substep, fragments.a);
    load_values<Config.b()>(b_tile, b_offset_, 8 / parts, substep, fragments.b);
  }

  KREG_DEVICE void multiply(const Fragments& fragments, Tile& tile) const {
#pragma unroll
    for (int j = 0; j < column_blocks; ++j) {
      // Flipping the bit keeps the f64 units, which are few on most cards, out of it.
      double b = fragments.b[j];
      if constexpr (parts == 2) b = __hiloint2double(__double2hiint(b) ^ b_sign_, __double2loint(b));
#pragma unroll
      for (int strip = 0; strip < Tile::strips; ++strip) {
        mma_f64(&tile.accumulators[strip][j * 4], fragments.a[2 * strip], fragments.a[2 * strip + 1], b);
      }
    }
  }

 private:
  template <StagedOperand Operand, int Count>
  static KREG_DEVICE void load_values(uint32_t tile, uint32_t offset, int pitch, int substep, double (&values)[Count]) {
    constexpr StagedOperand operand = Operand;
    offset ^= operand.offset({0, double_depth(0, substep % 4, parts == 2)});
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      values[i] = shared_at<double>(tile + operand.moved(offset, {i * pitch, substep / 4 * 16}));
    }
  }

  uint32_t a_offset_, b_offset_;
  int b_sign_;
};

template <PortableConfig Config>
using MmaMath = std::conditional_t<Config.sum_bytes() == 8, DoubleMma<Config>,
                                   std::conditional_t<Config.half_sums, HalfSumMma<Config>, MatrixMma<Config>>>;

}  // namespace kreg
