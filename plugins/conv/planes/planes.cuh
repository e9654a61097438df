// See conv/params/planes.hpp. In each step a thread copies one window's elements, in several rows or columns.
#pragma once

#include "conv/params/planes.hpp"
#include "conv/portable/mainloop.cuh"

namespace kreg {

// The pixel under a window's first tap, by w, h, d and image.
KREG_DEVICE RowIndex corner_of(const PlanesParams& params, int window) {
  RowIndex corner = params.windows.split_in_four(window);
#pragma unroll
  for (int axis = 0; axis < spatial_axes; ++axis)
    corner.digits[axis] = corner.digits[axis] * params.axes[axis].stride - params.axes[axis].pad;
  return corner;
}

// How far a column's tap lies from that corner along w, h and d, and its channel.
KREG_DEVICE RowIndex tap_of(const PlanesParams& params, int column) {
  RowIndex tap = params.taps.split_in_four(column);
#pragma unroll
  for (int axis = 0; axis < spatial_axes; ++axis) {
    int& place = tap.digits[axis];
    place = (params.flipped ? params.taps.sizes[axis].value() - 1 - place : place) * params.axes[axis].dilation;
  }
  return tap;
}

// Of x, where the last digit counts `outer_stride` elements.
KREG_DEVICE int offset_of(const PlanesParams& params, const RowIndex& at, int outer_stride) {
  return (at.digits[2] * params.axes[1].size + at.digits[1]) * params.axes[0].size + at.digits[0] +
         at.digits[3] * outer_stride;
}

KREG_DEVICE int gradient_offset(const Planes& dy, int window) {
  const auto [image, pixel] = dy.pixels.divide(window);
  return image * dy.image_stride + pixel;
}

template <StagedOperand Operand>
class GradientReader {
 public:
  KREG_DEVICE GradientReader(const PlanesParams& params, const Work& work)
      : params_(params),
        first_unit_(StagedOperand(Operand).first_unit(threadIdx.x, true)),
        row_(work.tile_row * Operand.extent + first_unit_.row),
        row_start_(work.batch.inner * params.dy.group_stride + row_ * params.dy.pixels.value()),
        window_(work.first_step * Operand.depth + first_unit_.depth) {}

  KREG_DEVICE Spot first_unit() const { return first_unit_; }

  KREG_DEVICE Source source(int pass) {
    if (pass == 0) {
      start_ = params_.dy.data + (row_start_ + gradient_offset(params_.dy, window_));
      rows_left_ = window_ < params_.window_count ? params_.rows - row_ : 0;
    }
    const int by = StagedOperand(Operand).pass_offset(pass).row;
    return {moved_by<sizeof(float)>(start_, by * params_.dy.pixels.value()), by < rows_left_};
  }

  KREG_DEVICE void advance() { window_ += Operand.depth; }

 private:
  const PlanesParams& params_;
  Spot first_unit_;
  int row_, row_start_, window_;
  const float* start_;
  int rows_left_;
};

// A warp's lanes have the same columns, so each holds just one pass's. The three axes are tested together, each in a
// field of one word, whose top bit stays set unless the tap is outside.
template <StagedOperand Operand>
class PlaneReader {
 public:
  static_assert(Operand.depth == warp_size && Operand.passes() <= warp_size);

  KREG_DEVICE PlaneReader(const PlanesParams& params, const Work& work)
      : params_(params),
        first_unit_(StagedOperand(Operand).first_unit(threadIdx.x, true)),
        group_start_(work.batch.inner * params.x.group_stride),
        window_(work.first_step * Operand.depth + first_unit_.depth) {
    const int column = first_unit_.row + StagedOperand(Operand).pass_offset(lane_index()).row;
    const RowIndex tap = tap_of(params, min(work.tile_column * Operand.extent + column, params.columns - 1));
    offset_ = offset_of(params, tap, params.x.pixels.value());
    tap_ = settled(params.padded ? fields([&](int axis) { return tap.digits[axis]; }) : 0);
  }

  KREG_DEVICE Spot first_unit() const { return first_unit_; }

  KREG_DEVICE Source source(int pass) {
    if (pass == 0) enter_window();
    const uint32_t tap = __shfl_sync(all_lanes, tap_, pass);
    return {moved_by<sizeof(float)>(corner_, __shfl_sync(all_lanes, offset_, pass)),
            (~((from_first_ + tap) & (to_last_ - tap)) & top_bits) == 0};
  }

  KREG_DEVICE void advance() { window_ += Operand.depth; }

 private:
  static constexpr int field_bits = 10;
  static constexpr int top_bit = 1 << (field_bits - 1);
  static constexpr uint32_t top_bits = top_bit | top_bit << field_bits | top_bit << 2 * field_bits;
  static_assert(PlanesParams::max_reach < top_bit - 1);

  template <class Field>
  static KREG_DEVICE uint32_t fields(Field field) {
    return field(0) + (field(1) << field_bits) + (field(2) << 2 * field_bits);
  }

  KREG_DEVICE void enter_window() {
    const RowIndex corner = corner_of(params_, window_);
    const auto clamped = [](int distance) { return min(max(distance, 0), top_bit - 1); };
    const auto room = [&](int axis) { return clamped(params_.axes[axis].size - corner.digits[axis]); };
    corner_ = params_.x.data + (group_start_ + offset_of(params_, corner, params_.x.image_stride));
    from_first_ = top_bits - fields([&](int axis) { return clamped(-corner.digits[axis]); });
    to_last_ = fields([](int) { return top_bit - 1; }) + (window_ < params_.window_count ? fields(room) : 0);
  }

  const PlanesParams& params_;
  Spot first_unit_;
  int group_start_, window_;
  uint32_t offset_, tap_;
  const float* corner_;
  uint32_t from_first_, to_last_;
};

template <PortableConfig Config>
struct PlanesLoader {
  using Params = PlanesParams;

  struct Padding {
    static constexpr Factor unpadded = Factor::a;

    static KREG_DEVICE bool exists(const Params& params) { return params.padded; }

    static KREG_DEVICE float exact_sum(const Params& params, const Work& work, Cell at) {
      const RowIndex tap = tap_of(params, at.column);
      const float* x =
          params.x.data + (work.batch.inner * params.x.group_stride + offset_of(params, tap, params.x.pixels.value()));
      const float* dy =
          params.dy.data + (work.batch.inner * params.dy.group_stride + at.row * params.dy.pixels.value());
      const int end = min((work.first_step + work.steps) * Config.tile.k, params.window_count);
      float sum = 0;
#pragma unroll 1
      for (int window = work.first_step * Config.tile.k; window < end && !isnan(sum); ++window) {
        const RowIndex corner = corner_of(params, window);
        const auto is_inside = [&](int axis) {
          return static_cast<uint32_t>(corner.digits[axis] + tap.digits[axis]) <
                 static_cast<uint32_t>(params.axes[axis].size);
        };
        if (!is_inside(0) || !is_inside(1) || !is_inside(2)) continue;
        sum = fmaf(x[offset_of(params, corner, params.x.image_stride)], dy[gradient_offset(params.dy, window)], sum);
      }
      return sum;
    }
  };

  GradientReader<Config.a()> a;
  PlaneReader<Config.b()> b;

  KREG_DEVICE PlanesLoader(const Params& params, const Work& work) : a(params, work), b(params, work) {}
};

template <PortableConfig Config>
using WgradPlanes = MmaMainloop<Config, PlanesLoader<Config>>;

}  // namespace kreg
