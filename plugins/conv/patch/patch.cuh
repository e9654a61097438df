// See conv/params/patch.hpp. A block loads its next patch while it finishes a tile, and other blocks of the SM multiply
// meanwhile.
#pragma once

#include "common/device/epilogue/repair.cuh"
#include "common/device/multiplier/mma_instruction.cuh"
#include "conv/patch/loads.cuh"
#include "conv/patch/output.cuh"

namespace kreg {

template <PatchConfig Config>
class Patch {
 public:
  using Params = PatchParams;
  static constexpr int threads = Config.max_warps * warp_size;
  static constexpr int min_blocks = Config.min_blocks();

  static KREG_DEVICE void run(const Params& params) {
    const Divisor::Result place = params.sets.divide(blockIdx.x);
    const Divisor::Result set = params.sets_per_group.divide(place.remainder);
    const SetStart start{set.quotient * params.groups_per_set, set.remainder * panels * Config.panel_columns};
    const PatchLoads loads(params, start);
    loads.list_pixels();
    list_corners(params);
    __syncthreads();
    wait_for_prior_grid();
    loads.start_patch(origin_of(params, place.quotient));
    loads.start_weights();
    Output::load_terms(params, start);

    for (int number = place.quotient; number < params.tile_count; number += params.tile_stride) {
      commit_copies();
      wait_for_copies<0>();
      __syncthreads();
      Tile tile{};
      multiply(params, tile);
      if constexpr (std::is_same_v<Sum, float>) {
        Output::apply_terms(params, tile);
        repair(params, start, number, tile);
      }
      if (const int next = number + params.tile_stride; next < params.tile_count) {
        __syncthreads();
        loads.start_patch(origin_of(params, next));
      }
      Output(params, start, origin_of(params, number)).finish(tile);
    }
  }

 private:
  static constexpr int panels = Config.panels;
  using Sum = Accumulator<Config.type>;
  using Tile = WarpTile<Sum, Config.warp_strips, panels * Config.panel_columns>;
  using Output = PatchOutput<Config.type, Tile>;

  static KREG_DEVICE RowIndex origin_of(const Params& params, int tile) {
    RowIndex origin = params.tiles.split_in_four(tile);
#pragma unroll
    for (int digit = 0; digit < max_row_digits; ++digit) origin.digits[digit] *= params.box_sizes[digit];
    return origin;
  }

  // The windows that the box lacks take the first one's.
  static KREG_DEVICE void list_corners(const Params& params) {
    const int warp = warp_index();
#pragma unroll
    for (int i = 0; i < Config.warp_windows / warp_size; ++i) {
      const int row = i * warp_size + lane_index();
      const RowIndex window = params.box.split_in_four(warp * Config.warp_windows + row);
      windows_of(params, warp).corners[row] = window.digits[3] < params.box_sizes[3] ? params.corner(window) : 0;
    }
  }

  static KREG_DEVICE uint32_t operand(uint32_t word) {
    if constexpr (Config.type == KREG_TYPE_TF32) return rounded_for_tf32_mma(word);
    return word;
  }

  // Each set of panels that steps may meet has a loop of its own, so that no step tests for any.
  static KREG_DEVICE void multiply(const Params& params, Tile& tile) {
    const int lane = lane_index();
    const PatchWindows& windows = windows_of(params, warp_index());
    uint32_t corners[Tile::strips];
#pragma unroll
    for (int strip = 0; strip < Tile::strips; ++strip)
      corners[strip] = dynamic_shared_address() + params.patch_offset +
                       windows.corners[strip * strip_rows + lane % strip_rows] * unit_bytes;
    uint32_t slot = dynamic_shared_address() + params.weights_offset +
                    (lane / 8 % 2 * params.slot_columns + min(lane % 8, params.slot_columns - 1)) * unit_bytes;
#pragma unroll 1
    for (int step = 0; step < params.steps;) {
      with_constant<1 << panels, 1>(params.units[step][0].panels, [&](int met) {
#pragma unroll 1
        do {
          multiply_step(params, corners, params.units[step], met, slot, tile);
        } while (++step < params.step_ends[met]);
      });
    }
  }

  static KREG_DEVICE void multiply_step(const Params& params, const uint32_t (&corners)[Tile::strips],
                                        const PatchUnit (&halves)[2], int met, uint32_t& slot, Tile& tile) {
    uint32_t weights[panels][2];
#pragma unroll
    for (int panel = 0; panel < panels; ++panel) {
      if ((met >> panel & 1) == 0) continue;
      asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0,%1}, [%2];"
                   : "=r"(weights[panel][0]), "=r"(weights[panel][1])
                   : "r"(slot)
                   : "memory");
      for (uint32_t& word : weights[panel]) word = operand(word);
      slot += params.slot_bytes();
    }
    // An absent unit's offset leads past the zeros.
    const uint32_t zeros = dynamic_shared_address() + params.zeros_offset;
    const uint32_t offset = (lane_index() < strip_rows ? halves[0].offset : halves[1].offset) * unit_bytes;
    Words windows[Tile::strips];
#pragma unroll
    for (int strip = 0; strip < Tile::strips; ++strip)
      windows[strip] = transformed<uint32_t>(load_matrices<false>(min(corners[strip] + offset, zeros)), operand);
#pragma unroll
    for (int strip = 0; strip < Tile::strips; ++strip) {
#pragma unroll
      for (int panel = 0; panel < panels; ++panel) {
        if ((met >> panel & 1) != 0)
          mma<Config.type, Config.type>(&tile.accumulators[strip][panel * 4], windows[strip], weights[panel]);
      }
    }
  }

  // From the patch and the weights in shared memory, without the padding and the other groups. It stops at its first
  // NaN.
  static KREG_DEVICE float exact_sum(const Params& params, SetStart start, const RowIndex& origin, int warp,
                                     Cell cell) {
    constexpr int bits = kreg_type_bits(Config.type);
    constexpr int unit_elements = unit_bytes * 8 / bits;
    const auto element = [](uint32_t unit, int index) {
      const uint32_t word = shared_at<Vector<Unsigned<bits>, unit_elements>>(unit)[index];
      if constexpr (bits == 16) return to_float<Config.type>(word);
      return __uint_as_float(from_float<KREG_TYPE_TF32>(__uint_as_float(word)));
    };
    const int panel = cell.column / Config.panel_columns;
    const int within = cell.column % Config.panel_columns;
    const int member = params.group_columns.divide(start.column + params.panels[panel].column + within).quotient;
    const uint32_t patch = dynamic_shared_address() + params.patch_offset;
    const uint32_t corner = windows_of(params, warp).corners[cell.row];
    float sum = 0;
    if (within >= params.slot_columns) return sum;

    uint32_t slots = dynamic_shared_address() + params.weights_offset + within * unit_bytes;
#pragma unroll 1
    for (int half = 0; half < 2 * params.steps && !isnan(sum); ++half) {
      const uint32_t met = params.units[half / 2][0].panels;
      const uint32_t weights = slots + (2 * __popc(met & ((1 << panel) - 1)) + half % 2) * params.slot_bytes() / 2;
      if (half % 2 == 1) slots += __popc(met) * params.slot_bytes();
      const PatchUnit& unit = params.units[half / 2][half % 2];
      if ((met >> panel & 1) == 0 || unit.offset == PatchUnit::absent) continue;

      const uint32_t place = corner + unit.offset;
      const auto [row, in_row] = params.row_pitch.divide(place);
      RowIndex pixel = params.patch.split_in_four(row * params.patch_sizes[0]);
      pixel.digits[0] = params.pixel_pitch.divide(in_row).quotient;
      bool inside = true;
#pragma unroll
      for (int axis = 0; axis < spatial_axes; ++axis) {
        pixel.digits[axis] += origin.digits[axis] * params.strides[axis] + params.lowest[axis];
        inside = inside && static_cast<uint32_t>(pixel.digits[axis]) < params.sizes[axis];
      }
#pragma unroll 1
      for (int i = 0; inside && i < unit_elements; ++i) {
        if ((i << params.merge_shift) / unit_elements == member &&
            !params.fold.is_padding(pixel.digits[0], unit.channel_unit * unit_elements + i)) {
          sum = fmaf(element(patch + place * unit_bytes, i), element(weights, i), sum);
        }
      }
    }
    return sum;
  }

  // It also trips on an overflow.
  static KREG_DEVICE bool has_non_finite(const Tile& tile) {
    float totals[Tile::strips] = {};
#pragma unroll
    for (int strip = 0; strip < Tile::strips; ++strip) {
#pragma unroll
      for (int i = 0; i < Tile::per_strip; i += 2)
        totals[strip] = fmaf(tile.accumulators[strip][i], tile.accumulators[strip][i + 1], totals[strip]);
      if (strip > 0) totals[0] += totals[strip];
    }
    return __any_sync(all_lanes, !isfinite(totals[0]));
  }

  static KREG_DEVICE void repair(const Params& params, SetStart start, int number, Tile& tile) {
    constexpr Cell extent{Config.warp_windows, Tile::columns};
    if (params.merge_shift > 0 ? !has_non_finite(tile) : !params.padded || !met_non_finite<Factor::b>(tile, extent))
        [[likely]] {
      return;
    }
    const int warp = warp_index();  // a shuffle, which the lanes must take together
    const RowIndex origin = origin_of(params, number);
    replace_nans(tile, extent, [&](Cell cell) {
      const auto terms =
          shared_at<float2>(dynamic_shared_address() + params.terms_offset + cell.column * sizeof(float2));
      return fmaf(exact_sum(params, start, origin, warp, cell), terms.x, terms.y);
    });
  }
};

}  // namespace kreg
