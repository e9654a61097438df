// The parameters of a SIMT or mma.sync kernel, and all that host and device derive from them.
#pragma once

#include "common/device/epilogue/thread_map.hpp"
#include "common/device/scheduler/schedule.hpp"
#include "common/device/stages/operand.hpp"

namespace kreg {

#ifdef __CUDA_ARCH__
inline constexpr int compiled_arch = __CUDA_ARCH__ / 10;
#else
inline constexpr int compiled_arch = 0;
#endif

enum class Instruction : int32_t {
  fma,   // gathered tiles of any real or complex type; narrow types are widened to 32 bits on the way
  dp4a,  // gathered tiles of s8 or u8
  mma,   // swizzled tiles; cf64 arrives as K-major f64 of twice the depth
};

struct PortableConfig {
  Instruction instruction;
  kreg_type a_type, b_type;
  kreg_type out_type;                       // of the epilogue's fast path; KREG_TYPE_NONE leaves that out
  bool a_k_major = true, b_k_major = true;  // of swizzled tiles; 8-bit types must have true
  Tile tile;                                // counts complex numbers as one
  Tile warps;                               // along each side of the tile; more than one along k is sliced-k
  int stages;
  int a_unit_bytes = 16, b_unit_bytes = 16;  // of swizzled tiles: 2, 4, 8 or 16
  // Has the epilogue's direct path and may share its tail, in place of the general path and of serial splits.
  bool lean = false;
  bool half_sums = false;  // of f16 inputs, as acc_type=f16 permits

  static constexpr int registers_per_sm = 65536;

  [[nodiscard]] constexpr int parts() const { return is_complex(a_type) ? 2 : 1; }
  [[nodiscard]] constexpr int sum_bytes() const { return kreg_type_bits(accumulator_type(a_type)) / 8; }
  [[nodiscard]] constexpr bool gathered() const { return instruction != Instruction::mma; }

  [[nodiscard]] constexpr int threads() const { return warps.m * warps.n * warps.k * warp_size; }
  [[nodiscard]] constexpr int finishing_warps() const { return warps.m * warps.n; }
  // Of the output, as the epilogue counts them.
  [[nodiscard]] constexpr int columns() const { return tile.n * parts(); }
  [[nodiscard]] constexpr int warp_rows() const { return tile.m / warps.m; }
  [[nodiscard]] constexpr int warp_columns() const { return columns() / warps.n; }

  [[nodiscard]] constexpr StagedOperand a() const { return operand(a_type, false, a_k_major, tile.m, a_unit_bytes); }
  [[nodiscard]] constexpr StagedOperand b() const { return operand(b_type, true, b_k_major, tile.n, b_unit_bytes); }

  // A warp goes through its share of a step in substeps, each as deep as one instruction.
  [[nodiscard]] constexpr int substep_depth() const {
    return instruction == Instruction::mma ? 256 / a().bits() : a().unit_elements();
  }
  [[nodiscard]] constexpr int substeps() const { return a().depth / substep_depth() / warps.k; }

  // Copies that cp.async cannot make wait in registers, which then are the one step that is fetched ahead.
  [[nodiscard]] constexpr bool copies_async(int arch) const {
    return arch >= first_async_arch && stages > 1 && a().unit_bytes >= 4 && b().unit_bytes >= 4;
  }
  [[nodiscard]] constexpr bool has_address_per_pass(int arch) const { return lean && copies_async(arch); }
  [[nodiscard]] constexpr int stages_on(int arch) const { return copies_async(arch) || stages < 2 ? stages : 2; }

  [[nodiscard]] constexpr StoreConfig store() const {
    return {.type = out_type, .buffers = lean ? 2 : 1, .unrolls_units = lean, .general = !lean};
  }

  // After the last step, the stages' memory holds the epilogue's staging and then the sums of the slices of k.
  [[nodiscard]] constexpr int stage_bytes() const { return a().bytes() + b().bytes(); }
  [[nodiscard]] constexpr int inbox_offset() const { return finishing_warps() * store().staging_bytes(); }
  [[nodiscard]] constexpr int shared_bytes(int arch) const {
    const int multiplying = stages_on(arch) * stage_bytes();
    const int finishing = inbox_offset() + (warps.k - 1) * tile.m * columns() * sum_bytes();
    return multiplying > finishing ? multiplying : finishing;
  }

  // As many as registers allow, going by how many the sums take.
  [[nodiscard]] constexpr int max_blocks_per_sm() const {
    const int sums = warp_rows() * warp_columns() * sum_bytes() / 4 / warp_size;
    const int blocks = registers_per_sm / threads() / (sums > 64 ? 256 : sums > 32 ? 168 : 128);
    return blocks > 0 ? blocks : 1;
  }

 private:
  [[nodiscard]] constexpr StagedOperand operand(kreg_type type, bool is_b, bool k_major, int extent,
                                                int swizzled_unit_bytes) const {
    const int bytes = swizzled_unit_bytes;
    if (!gathered()) return {part_type(type), is_b, false, k_major, extent, tile.k * parts(), bytes, bytes, threads()};
    const int unit_bytes = instruction == Instruction::dp4a ? 4 : kreg_type_bits(part_type(type)) / 8;
    return {type, is_b, true, k_major, extent * parts(), tile.k, unit_bytes, sum_bytes(), threads()};
  }
};

// `Loader` is the operation's own part: what its loader needs to find the operands.
template <class Loader>
struct PortableParams {
  Loader loader;
  EpilogueParams epilogue;
  Schedule schedule;
};

// A warp's part of its block's tile.
struct WarpShare {
  int row, column, depth;
};

template <PortableConfig Config>
using PortableTile = WarpTile<Accumulator<Config.a_type>, Config.warp_rows() / strip_rows, Config.warp_columns()>;

}  // namespace kreg
