// The rolled way out: adds the residual, applies the activation, converts and stores, 32 columns at a time. Each of
// its run-time switches stands here once, and is taken once for 16 values a lane.
//
// The staging is a ring of slots. A fragment's residual is copied into its slot ahead of time, and the result leaves
// from the same place.
#pragma once

#include "common/epilogue/chunk_outlet.cuh"

namespace kreg {

template <class Tile, StoreConfig Config>
class FusedStore {
  template <kreg_type Type>
  using Fragments = Chunks<Tile, Type, fragment_columns>;

 public:
  using Fragment = Fragments<Config.type>;
  using Values = typename Fragment::Values;

  // Asks L2 for all of the tile's residual.
  static KREG_DEVICE void prefetch_residual(const EpilogueParams& params, const WarpPlace& place) {
    constexpr int line_bytes = 128;
    const int row_bytes = min(params.columns - place.column, Tile::columns) << params.fast.element_shift;
#pragma unroll 1
    for (int row = lane_index(); row < Tile::strips * strip_rows; row += warp_size) {
      const char* start = residual_row(params, place, place.row + row / strip_rows * Tile::pitch + row % strip_rows);
#pragma unroll 1
      for (int byte = 0; start != nullptr && byte < row_bytes; byte += line_bytes) prefetch_to_l2(start + byte);
    }
  }

  // Starts on the first fragments' residual, in free staging. With TMA, the last slot is left alone.
  static KREG_DEVICE void request_residual(const EpilogueParams& params, const WarpPlace& place, uint32_t staging) {
    __syncwarp();
#pragma unroll 1
    for (int number = 0; number < lookahead(params); ++number) copy_residual(params, place, staging, number);
  }

  // For each fragment in turn. With `OnlyBoxes`, the code for the other store modes is left out.
  template <bool OnlyBoxes>
  static KREG_DEVICE void store(const EpilogueParams& params, const WarpPlace& place, uint32_t staging, int number,
                                Values values) {
    const uint32_t slot = slot_of(params, staging, number);
    const bool has_residual = params.fast.residual != FastTerms::absent;
    if (has_residual) {
      with_slots(params, [](auto slots) { wait_for_copies<slots() - 1 - draining_slots>(); });
      __syncwarp();
    } else if constexpr (Config.tma) {
      with_slots(params, [](auto slots) { wait_for_box_stores<slots() - 1>(); });
    }
    add_residual_and_activate(
        params.fast.residual_last,
        [&] {
          if (has_residual) values = with_residual(params, slot, values);
        },
        [&] { values = activated(params, values); });
    if (params.on_device.out_scale.exist()) {
      values =
          transformed<float>(values, [scale = params.on_device.out_scale.times(1.0F)](float v) { return v * scale; });
    }

    __syncwarp();
    with_output_type(params, [&](auto type) {
      Fragments<type()>::template stage<Config.tma>(slot, Fragments<type()>::convert(params.quantizer, values));
    });
    send<OnlyBoxes>(params, place, slot, number);

    if (has_residual) {
      if constexpr (Config.tma) wait_for_box_stores<draining_slots>();
      __syncwarp();
      copy_residual(params, place, staging, number + lookahead(params));
    }
  }

 private:
  static constexpr bool integer_sums = std::is_integral_v<typename Tile::Sum>;
  // That TMA may still be reading once a fragment is sent.
  static constexpr int draining_slots = Config.tma ? 1 : 0;
  static constexpr int narrow_slot_bytes = Fragments<KREG_TYPE_F16>::bytes;

  template <kreg_type Type>
  using Known = std::integral_constant<kreg_type, Type>;

  static KREG_DEVICE bool is_wide(const EpilogueParams& params) {
    return Config.tma ? params.fast.element_shift == 2 : Fragment::element_bytes == 4;
  }
  static KREG_DEVICE int slot_bytes(const EpilogueParams& params) { return narrow_slot_bytes << is_wide(params); }
  static KREG_DEVICE int lookahead(const EpilogueParams& params) {
    return (Config.staging_bytes() / narrow_slot_bytes >> is_wide(params)) - draining_slots;
  }
  static KREG_DEVICE uint32_t slot_of(const EpilogueParams& params, uint32_t staging, uint32_t number) {
    return staging + number * slot_bytes(params) % Config.staging_bytes();
  }

  template <class Body>
  static KREG_DEVICE void with_slots(const EpilogueParams& params, Body body) {
    constexpr int narrow_slots = Config.staging_bytes() / narrow_slot_bytes;
    if (is_wide(params)) return body(std::integral_constant<int, narrow_slots / 2>{});
    body(std::integral_constant<int, narrow_slots>{});
  }

  // Only TMA stores other types than the kernel's own. Integers of one width differ only in their Quantizer, and s32
  // travels as bits.
  template <class Body>
  static KREG_DEVICE void with_output_type(const EpilogueParams& params, Body body) {
    if constexpr (!Config.tma) {
      body(Known<Config.type>{});
    } else if (params.fast.element_shift == 1) {
      params.out.type == KREG_TYPE_F16 ? body(Known<KREG_TYPE_F16>{}) : body(Known<KREG_TYPE_BF16>{});
    } else if (params.fast.element_shift == 2) {
      body(Known<KREG_TYPE_F32>{});
    } else if (is_fp8(params.out.type)) {
      params.out.type == KREG_TYPE_E4M3 ? body(Known<KREG_TYPE_E4M3>{}) : body(Known<KREG_TYPE_E5M2>{});
    } else {
      body(Known<KREG_TYPE_S8>{});
    }
  }

  // Null if the output lacks the row. The residual has the output's type, and rows of whole aligned units.
  static KREG_DEVICE const char* residual_row(const EpilogueParams& params, const WarpPlace& place, int row) {
    const int64_t offset = row_offset(params, params.fast.residual_view, place.batch, row);
    if (offset == no_row) return nullptr;
    return params.fast.residual_data + ((offset + first_column(params, place)) << params.fast.element_shift);
  }

  // Two lanes take each row, a sector at a time. Past the last fragment the group of copies is empty, so that the count
  // of groups in flight stays the same.
  static KREG_DEVICE void copy_residual(const EpilogueParams& params, const WarpPlace& place, uint32_t staging,
                                        int number) {
    constexpr int sector_bytes = 32;
    const int shift = params.fast.element_shift;
    const Cell origin = Fragment::origin(place, number);
    const char* row = residual_row(params, place, origin.row + lane_index() / 2);
    if (number < Fragment::count && row != nullptr) {
      const int row_bytes = fragment_columns << shift;
      const int end = min(params.columns - origin.column, fragment_columns) * (1 << shift);
#pragma unroll
      for (int sector = 0; sector < 4; ++sector) {
        const int byte = sector * sector_bytes + lane_index() % 2 * 16;
        if (byte >= end) break;
        copy_unit_async(slot_of(params, staging, number) + swizzled(lane_index() / 2 * row_bytes + byte, row_bytes),
                        row + ((origin.column - place.column) << shift) + byte);
      }
    }
    commit_copies();
  }

  static KREG_DEVICE Values with_residual(const EpilogueParams& params, uint32_t slot, Values values) {
    const FastTerms& fast = params.fast;
    float beta = fast.beta.f32;
    if (params.on_device.beta.exist()) {
      beta = params.on_device.beta.times(beta);
      if (beta == 0) return values;
    }
    with_output_type(params, [&](auto type) {
      if constexpr (!is_fp8(type())) {
        const auto bits = Fragments<type()>::unstage(slot);
        const auto add_each = [&](auto add) {
#pragma unroll
          for (int i = 0; i < Fragment::per_lane; ++i) values[i] = add(values[i], bits[i]);
        };
        if constexpr (kreg_type_bits(type()) == 8) {
          const bool is_signed = is_signed_integer(params.out.type);
          add_each([&](float value, uint32_t element) {
            return value + beta * (static_cast<float>(to_integer(element, 8, is_signed)) - fast.residual_zero);
          });
        } else if (integer_sums && kreg_type_bits(type()) == 32 && params.exact) {
          add_each([&](float value, uint32_t element) {
            return __uint_as_float(__float_as_uint(value) + fast.beta.as<uint32_t>() * element);
          });
        } else {
          add_each([&](float value, uint32_t element) { return value + beta * to_float<type()>(element); });
        }
      }
    });
    return values;
  }

  // Up to relu, out_scale is folded into the other factors. It always is into that of a residual that comes last.
  static KREG_DEVICE Values activated(const EpilogueParams& params, const Values& values) {
    if (params.activation == KREG_ACTIVATION_NONE) return values;
    if (integer_sums && params.exact) return transformed<float>(values, relu_of_bits);
    if (Config.type == KREG_TYPE_S32 && !Config.tma) return values;
    if (params.activation == KREG_ACTIVATION_RELU) return transformed<float>(values, relu<float>);
    return transformed<float>(apply_curve(params.activation, params.slope.f32, values),
                              [&](float v) { return v * params.out_scale.f32; });
  }

  template <bool OnlyBoxes>
  static KREG_DEVICE void send(const EpilogueParams& params, const WarpPlace& place, uint32_t slot, int number) {
    const Cell origin = Fragment::origin(place, number);
    if constexpr (Config.tma) {
      if (OnlyBoxes || params.store == StoreMode::boxes) {
        publish_to_async_proxy();
        __syncwarp();
        if (elect_one())
          store_box(params.out_map, {origin.column, origin.row, place.batch.inner, place.batch.outer}, slot);
        return;
      }
    }
    __syncwarp();
    ChunkOutlet<Fragment>(params, place.batch, origin, lane_row_offset(params, place.batch, origin.row), slot).copy();
  }
};

}  // namespace kreg
