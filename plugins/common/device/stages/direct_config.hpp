// The parameters of a direct kernel, which reads inputs of any layout and alignment where they lie.
#pragma once

#include "common/device/epilogue/lean_params.hpp"
#include "common/device/scheduler/schedule.hpp"
#include "common/device/stages/matrix.hpp"

namespace kreg {

// An operand's tile in shared memory. Its lines run as they do in global memory. Each has a spare unit, which takes the
// end of a line that arrives misaligned.
//
// ldmatrix reads one unit from each of eight lines, and plain loads two units from each of four. For plain loads, two
// units of padding keep those in different banks. For ldmatrix one would, but cp.async is then far slower, since every
// other line starts within a sector. Such lines are swizzled instead, and their spare units follow each pass.
struct DirectTile {
  int element_bytes;
  int extent, depth;
  bool k_major;

  static constexpr int unit_bytes = 16;
  static constexpr int units_per_pass = 128;  // one for each thread
  static constexpr int swizzled_bits = 0x70;

  [[nodiscard]] constexpr bool suits_ldmatrix() const { return element_bytes == 2 || (element_bytes == 4 && k_major); }
  [[nodiscard]] constexpr int units_per_line() const { return (k_major ? depth : extent) * element_bytes / unit_bytes; }
  [[nodiscard]] constexpr int lines_per_pass() const { return units_per_pass / units_per_line(); }
  [[nodiscard]] constexpr int passes() const { return (k_major ? extent : depth) / lines_per_pass(); }
  [[nodiscard]] constexpr int pass_bytes() const {
    return (units_per_pass + lines_per_pass() * (suits_ldmatrix() ? 1 : 2)) * unit_bytes;
  }
  [[nodiscard]] constexpr int bytes() const { return passes() * pass_bytes(); }

  [[nodiscard]] constexpr uint32_t line_offset(uint32_t line, uint32_t byte) const {
    const uint32_t line_bytes = units_per_line() * unit_bytes;
    if (!suits_ldmatrix()) return line * (line_bytes + 2 * unit_bytes) + byte;
    const uint32_t swizzle = (units_per_line() == 4 ? line / 2 % 4 : line % 8) * unit_bytes;
    return line / lines_per_pass() * pass_bytes() + line % lines_per_pass() * line_bytes + (byte ^ swizzle);
  }
  // Of a line of the first pass.
  [[nodiscard]] constexpr uint32_t spare_offset(uint32_t line) const {
    return suits_ldmatrix() ? (units_per_pass + line) * unit_bytes : line_offset(line, units_per_line() * unit_bytes);
  }

  [[nodiscard]] constexpr uint32_t offset(int row, int depth_index) const {
    return k_major ? line_offset(row, depth_index * element_bytes) : line_offset(depth_index, row * element_bytes);
  }
  // So many rows and depths on from an address. They must have no bit in common with its own.
  [[nodiscard]] constexpr uint32_t moved(uint32_t address, int rows, int depths) const {
    const uint32_t by = offset(rows, depths);
    return suits_ldmatrix() ? (address ^ (by & swizzled_bits)) + (by & ~swizzled_bits) : address + by;
  }
};

struct DirectGemmConfig {
  kreg_type type;  // f16 stands for bf16 too. f32 is multiplied by plain arithmetic, and the others by mma.sync
  Tile tile;
  int stages;  // the fewest. A block that has room takes more

  static constexpr int most_stages = 6;
  static constexpr int warps = 4;
  static constexpr int threads = warps * warp_size;
  static_assert(threads == DirectTile::units_per_pass);

  [[nodiscard]] constexpr int element_bytes() const { return kreg_type_bits(type) / 8; }
  [[nodiscard]] constexpr DirectTile operand(int extent, bool k_major) const {
    return {element_bytes(), extent, tile.k, k_major};
  }
  // Room for either layout.
  [[nodiscard]] constexpr int operand_bytes(int extent) const {
    const int along = operand(extent, true).bytes();
    const int across = operand(extent, false).bytes();
    return along > across ? along : across;
  }
  [[nodiscard]] constexpr int stage_bytes() const { return operand_bytes(tile.m) + operand_bytes(tile.n); }

  // The parts of a step's depth that warps sum apart. A smaller share of the tile would load too much for its products.
  [[nodiscard]] constexpr int warp_slices() const { return tile.m * tile.n < 64 * 64 ? warps : 1; }
  // A tile with a short side serves the transposed product too, with A and B swapped.
  [[nodiscard]] constexpr bool may_swap() const { return tile.m != tile.n; }

  // After the last step, the stages' memory holds the sums. The padding keeps their stores and loads in different
  // banks.
  [[nodiscard]] constexpr int sum_offset(int slice, int row, int column) const {
    const int pitch = tile.n + (may_swap() ? 4 : 8);
    return ((slice * tile.m + row) * pitch + column) * (type == KREG_TYPE_F64 ? 8 : 4);
  }
  // A short product does not use all stages.
  [[nodiscard]] constexpr int shared_bytes(int used_stages) const {
    const int sums = sum_offset(warp_slices(), 0, 0);
    return used_stages * stage_bytes() > sums ? used_stages * stage_bytes() : sums;
  }
  [[nodiscard]] constexpr int max_blocks_per_sm() const { return tile.m * tile.n > 64 * 64 ? 2 : 4; }
};

struct DirectMatrix {
  StridedMatrix matrix;
  bool k_major;
  bool aligned;  // every line starts on a unit
  // In bytes: between the lines that one thread copies, and between steps.
  int64_t pass_stride, step_stride;
};

struct DirectMatrices {
  DirectMatrix a, b;
  int plain_steps;  // in the first so many, every unit may be copied whole
  int stages;
};

struct DirectGemmParams {
  DirectMatrices inputs;
  Schedule schedule;
  bool swapped;
  LeanParams epilogue;
};

}  // namespace kreg
