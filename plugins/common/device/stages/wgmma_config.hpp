// A wgmma kernel's parameters, and all that host and device derive from them.
#pragma once

#include <algorithm>

#include "common/device/epilogue/params.hpp"
#include "common/device/scheduler/schedule.hpp"

namespace kreg {

// An operand's tile in shared memory: `extent` rows of A or columns of B, by `depth`, as a row of swizzled panels.
// One panel is one TMA box, and the wgmma descriptor follows from the same figures.
struct OperandTile {
  kreg_type type;
  bool k_major;
  int extent, depth;
  int line_bytes;  // along the contiguous side of a panel: the swizzle's width

  [[nodiscard]] constexpr int bytes() const { return static_cast<int>(bytes_of(type, int64_t{extent} * depth)); }
  [[nodiscard]] constexpr int line_elements() const { return line_bytes * 8 / kreg_type_bits(type); }
  // Boxes end on whole units of 16 bytes.
  [[nodiscard]] constexpr int unit_elements() const { return 128 / kreg_type_bits(type); }
  [[nodiscard]] constexpr int lines() const { return k_major ? extent : depth; }
  [[nodiscard]] constexpr int panel_bytes() const { return lines() * line_bytes; }
  [[nodiscard]] constexpr int panels() const { return bytes() / panel_bytes(); }
  [[nodiscard]] constexpr int box_extent() const { return k_major ? extent : line_elements(); }

  [[nodiscard]] constexpr bool valid() const {
    return (k_major || kreg_type_bits(type) == 16) && bytes() % panel_bytes() == 0 && lines() <= 256 &&
           bytes() % 1024 == 0;
  }
};

// What a row's epilogue has beside the direct and the fused path.
enum class EpilogueKind {
  lean,
  unswitched,  // the fused path's copies for the commonest cases
  general,     // the general path, and the join of a serial split
  gating,      // none of those paths: see common/device/epilogue/gating.cuh
};

// The f32 scales that come with each step of an fp8 product: one for each row of A, and some for B.
enum class StepScales {
  none,
  spans,    // one for each span of columns: see scale_span()
  columns,  // one for each column
};

struct WgmmaConfig {
  kreg_type a_type, b_type;
  kreg_type out_type;  // of the epilogue's fast path
  bool a_k_major, b_k_major;
  Tile tile;
  int stages;
  bool promote = false;  // adds each step's products to the sums outside the tensor cores, whose fp8 sums are short
  int line_bytes = 128;
  bool scatters = false;  // the rows of its output are often not evenly spaced, which TMA needs
  EpilogueKind epilogue = EpilogueKind::general;
  bool ping_pong = false;  // two warpgroups have a tile each, and one multiplies while the other finishes
  StepScales scales = StepScales::none;

  // Warps that take turns to load the steps. One needs 400 to 700 cycles for a step of a convolution, which is longer
  // than a small tile's products take. Four are no faster than two.
  static constexpr int producers = 2;
  static constexpr int atom_rows = 64;  // of one instruction
  static constexpr int atom_depth_bytes = 32;
  static constexpr int warpgroup_size = 128;
  static constexpr int shared_bytes_per_sm = 228 * 1024;
  static constexpr int reserved_bytes_per_block = 1024;

  [[nodiscard]] constexpr OperandTile a() const { return {a_type, a_k_major, tile.m, tile.k, line_bytes}; }
  // Lines that run along n are halved where the tile would otherwise end within one.
  [[nodiscard]] constexpr OperandTile b() const {
    const bool ends_within = !b_k_major && bytes_of(b_type, tile.n) % line_bytes != 0;
    return {b_type, b_k_major, tile.n, tile.k, ends_within ? line_bytes / 2 : line_bytes};
  }

  [[nodiscard]] constexpr int atom_depth() const { return atom_depth_bytes * 8 / kreg_type_bits(a_type); }
  [[nodiscard]] constexpr int atom_steps() const { return tile.k / atom_depth(); }

  // The warpgroups that share a tile are stacked along m.
  [[nodiscard]] constexpr int tile_warpgroups() const { return ping_pong || tile.m == 64 ? 1 : tile.m == 192 ? 3 : 2; }
  [[nodiscard]] constexpr int tile_warps() const { return tile_warpgroups() * 4; }
  [[nodiscard]] constexpr int consumers() const { return ping_pong ? 2 : tile_warpgroups(); }
  [[nodiscard]] constexpr int consumer_warps() const { return consumers() * 4; }
  [[nodiscard]] constexpr int atoms() const { return tile.m / atom_rows / tile_warpgroups(); }
  // Registers move only between whole warpgroups. A lone consumer needs none moved, so its producers need not be one.
  [[nodiscard]] constexpr int threads() const {
    return consumers() * warpgroup_size + (consumers() == 1 ? producers * warp_size : warpgroup_size);
  }

  // The columns that share one of B's scales. A gate and its partner never do.
  [[nodiscard]] constexpr int scale_span() const {
    return scales == StepScales::columns ? 1 : std::min(tile.n / 2, 64);
  }
  [[nodiscard]] constexpr int b_scales() const { return tile.n / scale_span(); }

  // Shared memory holds the stages, then the epilogue's staging, then each stage's scales, then the barriers: two for
  // each stage, and one for each consumer warp's inbox.
  [[nodiscard]] constexpr int stage_bytes() const { return a().bytes() + b().bytes(); }
  [[nodiscard]] constexpr int staging_offset() const { return stages * stage_bytes(); }
  [[nodiscard]] constexpr int scale_bytes() const {
    return scales == StepScales::none ? 0 : round_up((tile.m + b_scales()) * 4, 16);
  }
  // Up to a buffer for each 128 bytes of a strip's output, where the stages leave room and no second block wants it.
  [[nodiscard]] constexpr int staging_buffers() const {
    constexpr int most = 4;
    constexpr int barrier_bytes = 256;
    const int room =
        shared_bytes_per_sm - reserved_bytes_per_block - barrier_bytes - staging_offset() - stages * scale_bytes();
    const auto wanted = static_cast<int>(bytes_of(out_type, int64_t{atoms()} * tile.n) / piece_bytes);
    if (consumers() == 1) return scales == StepScales::none ? 2 : 1;
    return std::clamp(std::min(wanted, room / consumer_warps() / staging_buffer_bytes), 2, most);
  }
  [[nodiscard]] constexpr int staging_bytes_per_warp() const { return staging_buffers() * staging_buffer_bytes; }
  [[nodiscard]] constexpr int scales_offset() const {
    return staging_offset() + consumer_warps() * staging_bytes_per_warp();
  }
  [[nodiscard]] constexpr int barrier_offset() const { return scales_offset() + stages * scale_bytes(); }
  [[nodiscard]] constexpr int barriers() const { return 2 * stages + consumer_warps(); }
  [[nodiscard]] constexpr int shared_bytes() const { return barrier_offset() + barriers() * 8; }

  [[nodiscard]] constexpr int blocks_per_sm() const {
    return consumers() == 1 && 2 * (shared_bytes() + reserved_bytes_per_block) <= shared_bytes_per_sm ? 2 : 1;
  }

  [[nodiscard]] constexpr bool is_small() const { return consumers() == 1 && tile.n <= 64; }

  // Whether the epilogue has unrolled stores beside TMA's. The blocked layouts need them for bytes.
  [[nodiscard]] constexpr bool unrolls_units() const { return scatters || kreg_type_bits(out_type) == 8; }

  [[nodiscard]] constexpr int producer_registers() const { return consumers() == 3 ? 32 : 40; }
  [[nodiscard]] constexpr int consumer_registers() const { return consumers() == 3 ? 160 : 232; }
  [[nodiscard]] constexpr int accumulator_registers() const { return atoms() * tile.n / 2; }

  // The epilogue gets what the accumulators and the loop leave of a consumer's registers. Wide outputs need more for
  // the loop, and so do groups.
  [[nodiscard]] constexpr StoreConfig store() const {
    const bool gates = epilogue == EpilogueKind::gating;
    const int loop_registers = is_integer(a_type) || kreg_type_bits(out_type) == 32 || gates ? 48 : 40;
    const int spare = consumer_registers() - accumulator_registers() - loop_registers;
    const bool has_spare = tile_warpgroups() > 1 && (!promote || scales != StepScales::none);
    return {.type = out_type,
            .tma = true,
            .buffers = staging_buffers(),
            .spare_registers = has_spare ? spare : 0,
            .unrolls_units = unrolls_units(),
            .general = epilogue == EpilogueKind::general,
            .unswitched = epilogue == EpilogueKind::unswitched,
            .narrow_inputs = kreg_type_bits(a_type) <= 8,
            .gates = gates};
  }

  // Smaller blocks come in pairs to an SM, and their last wave evens out by itself.
  [[nodiscard]] constexpr bool may_share_tail() const { return tile_warpgroups() > 1; }

  // By how many steps the other warpgroups trail the first between tiles, so that the tensor cores have work while each
  // turns round. A tile needs room for the lag at both ends and for its side tasks. It must also be longer than the
  // ring, which keeps the first warpgroup from getting a whole tile ahead.
  [[nodiscard]] KREG_HOST_DEVICE constexpr int lag(int steps) const {
    constexpr int wanted = 2;
    constexpr int side_task_steps = 2;
    return tile_warpgroups() > 1 && steps > 2 * wanted + side_task_steps && steps > stages ? wanted : 0;
  }

  // What join_in_cluster() needs of the stages.
  [[nodiscard]] constexpr int cluster_inbox_bytes(int slices) const {
    return ceil_div(consumer_warps(), slices) * (slices - 1) * (tile.m / consumer_warps()) * tile.n * 4;
  }
};

// Memory that the blocks share out and ask L2 for as they start, so that a small product does not wait for each step.
struct ByteSpan {
  const void* data = nullptr;
  int bytes = 0;
};

// `Loader` is the operation's own part: what its loader needs to fill a stage.
template <class Loader, class Scheduler = Schedule>
struct WgmmaParams {
  Loader loader;
  EpilogueParams epilogue;
  Scheduler schedule;
  ByteSpan wanted[2] = {};
};

// TMA takes far longer to fill a box with zeros than to fetch it. So an operand that ends within a box has a second
// map, whose box ends with it. The rest of that tile holds whatever was there, and its products are never stored.
struct BoxMaps {
  TensorMap whole, edge;
};

// A batch of matrices. Its maps' axes are the contiguous side, the other side and the two batch axes.
struct TiledOperand {
  BoxMaps maps;
  int extent;             // TileBoxes::extent()
  BatchIndex batch_step;  // 0 along an axis that is broadcast, which a tensor map cannot express; else 1
  bool streamed = false;  // each element is loaded once
};

}  // namespace kreg
