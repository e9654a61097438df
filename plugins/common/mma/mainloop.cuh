// The mma.sync mainloop, for sm_75 and later. common/portable/pipeline.cuh states what a loader must do.
#pragma once

#include "common/mma/instruction.cuh"
#include "common/portable/pipeline.cuh"

namespace kreg {

// Types of up to 32 bits: ldmatrix takes 16 rows by 32 bytes of depth from a swizzled tile.
template <PortableConfig Config>
class SwizzledMma {
  using Tile = PortableTile<Config>;
  static constexpr int block_rows = 16;
  static constexpr int column_blocks = Tile::columns / block_rows;
  static constexpr int substep_depth = Config.substep_depth();

 public:
  struct Fragments {
    Words a[Tile::strips], b[column_blocks];
  };

  KREG_DEVICE explicit SwizzledMma(const WarpShare& share)
      : a_offset_(lane_offset<Config.a()>(share.row, share.depth)),
        b_offset_(lane_offset<Config.b()>(share.column, share.depth)) {}

  KREG_DEVICE void load(uint32_t a_tile, uint32_t b_tile, int substep, Fragments& fragments) const {
    load_blocks<Config.a()>(a_tile, a_offset_, substep, fragments.a);
    load_blocks<Config.b()>(b_tile, b_offset_, substep, fragments.b);
  }

  // Back and forth, so that each instruction shares an operand with the one before.
  static KREG_DEVICE void multiply(const Fragments& fragments, Tile& tile) {
#pragma unroll
    for (int strip = 0; strip < Tile::strips; ++strip) {
#pragma unroll
      for (int turn = 0; turn < 2 * column_blocks; ++turn) {
        const int j = strip % 2 == 0 ? turn : 2 * column_blocks - 1 - turn;
        mma<Config.a_type, Config.b_type>(&tile.sums[strip][j * 4], fragments.a[strip], &fragments.b[j / 2][j % 2 * 2]);
      }
    }
  }

 private:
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
#pragma unroll
    for (int i = 0; i < Blocks; ++i) {
      blocks[i] =
          load_matrices<!operand.k_major>(tile + operand.moved(offset, {i * block_rows, substep * substep_depth}));
    }
  }

  uint32_t a_offset_, b_offset_;
};

// f64 and cf64, from gathered tiles. Lane l holds depth l % 4 of rows l / 4 and l / 4 + 8, and of column l / 4.
// A complex product is two real ones: A's real parts times B, and its imaginary parts times iB.
template <PortableConfig Config>
class GatheredMma {
  using Tile = PortableTile<Config>;
  using Pair = Vector<double, 2>;
  static constexpr int parts = Config.parts();
  static constexpr int column_blocks = Tile::columns / 8;

 public:
  struct Fragments {
    Pair a[Tile::strips * parts];  // the two rows of a strip, or the two parts of a row
    double b[parts][column_blocks];
  };

  KREG_DEVICE explicit GatheredMma(const WarpShare& share) {
    constexpr PortableConfig config = Config;
    const int depth = share.depth + lane_index() % 4;
    a_offset_ = config.a().offset({(share.row + lane_index() / 4) * parts, depth});
    b_offset_ = config.b().offset({share.column + lane_index() / 4, depth});
  }

  KREG_DEVICE void load(uint32_t a_tile, uint32_t b_tile, int substep, Fragments& fragments) const {
    constexpr PortableConfig config = Config;
    const int depth = substep * config.substep_depth();
#pragma unroll
    for (int i = 0; i < Tile::strips * parts; ++i) {
      fragments.a[i] = shared_at<Pair>(a_tile + config.a().moved(a_offset_, {i * strip_rows, depth}));
    }
#pragma unroll
    for (int part = 0; part < parts; ++part) {
#pragma unroll
      for (int j = 0; j < column_blocks; ++j) {
        const uint32_t offset = b_offset_ ^ (part * sizeof(double));
        fragments.b[part][j] = shared_at<double>(b_tile + config.b().moved(offset, {j * 8, depth}));
      }
    }
  }

  static KREG_DEVICE void multiply(const Fragments& fragments, Tile& tile) {
    // Flipping the bit keeps the f64 units, which are few on most cards, out of it.
    const int real_column_sign = lane_index() / 4 % 2 == 0 ? INT32_MIN : 0;
#pragma unroll
    for (int part = 0; part < parts; ++part) {
#pragma unroll
      for (int strip = 0; strip < Tile::strips; ++strip) {
        const Pair* a = &fragments.a[strip * parts];
#pragma unroll
        for (int j = 0; j < column_blocks; ++j) {
          double b = fragments.b[part][j];
          if (part == 1) b = __hiloint2double(__double2hiint(b) ^ real_column_sign, __double2loint(b));
          mma_f64(&tile.sums[strip][j * 4], a[0][part], parts == 1 ? a[0][1] : a[parts - 1][part], b);
        }
      }
    }
  }

 private:
  uint32_t a_offset_, b_offset_;
};

template <PortableConfig Config, class Loader>
using MmaMainloop =
    Pipeline<Config, std::conditional_t<Config.gathered(), GatheredMma<Config>, SwizzledMma<Config>>, Loader>;

}  // namespace kreg
