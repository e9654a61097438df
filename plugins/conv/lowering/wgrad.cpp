// The two lowerings of a wgrad.
#include <utility>

#include "conv/lowering/lowering.hpp"

namespace kreg {
namespace {

// Each row is cut into `count` pieces, which become the outer batches.
void cut_into_batches(OutputShape& shape, int64_t count) {
  shape.columns /= count;
  shape.outer_batches = count;
  shape.out.outer_stride = shape.c.outer_stride = shape.column_vector.outer_stride = shape.columns;
}

// A wgrad of small groups runs on several at once, and keeps the sums that pair a group with itself.
int64_t merged_groups(const ConvShape& geometry) {
  constexpr int64_t tile_side = 64;
  int64_t merged = std::max<int64_t>(tile_side / std::max(geometry.group_c, geometry.group_k), 1);
  while (geometry.groups % merged != 0) --merged;
  return merged;
}

}  // namespace

void Lowering::lower_wgrad(const Abilities& abilities) {
  const int64_t folded = channels_to_fold(abilities);
  const int64_t merged = merged_groups(geometry_);
  const bool filter_flipped = std::exchange(geometry_.flipped, false);
  groups /= merged;
  route_windows(geometry_.x(problem_.type, problem_.layout), folded);
  split_into_bands();

  const Images gradients = router_.channels_last(geometry_.y(problem_.type, problem_.layout), groups);
  matrices = {.type = gradients.type,
              .k_major = false,
              .extent = gradients.channels,
              .depth = gradients.pixels(),
              .line_stride = gradients.strides[0],
              .group_stride = gradients.group_stride,
              .copy = gradients.copy};

  const Stored filter = geometry_.w(problem_.out_type, problem_.out_layout);
  const int64_t taps = geometry_.taps() / (folded > 0 ? geometry_.filter[0] : 1);
  const int64_t tap_columns = round_up(images.channels, abilities.panel_channels);
  const bool taps_adjoin = taps == 1 || tap_columns == images.channels;
  if (folded == 0 && merged == 1 && !is_complex(problem_.type) && (taps == 1 || filter.channels_last()) &&
      (taps_adjoin || abilities.taps_as_batches)) {
    flipped = filter_flipped;
    output_ = packed_output(matrices.extent, filter.image_stride(), groups);
    if (!taps_adjoin) cut_into_batches(*output_, taps);
    return;
  }
  output_ = packed_output(matrices.extent, taps * tap_columns, groups);
  unpacking = {.block = Divisor(filter.block),
               .taps = Divisor(geometry_.taps()),
               .width = Divisor(geometry_.taps() / taps),
               .group_filters = Divisor(geometry_.group_k),
               .merged_groups = Divisor(merged),
               .group_channels = static_cast<int>(geometry_.group_c),
               .row_columns = static_cast<int>(tap_columns),
               .width_columns = static_cast<int>(folded * parts_of(problem_.type)),
               .flipped = filter_flipped};
}

// Tensor cores take tf32 only with the depth contiguous. With the images innermost, a wgrad is an fprop of x by dy: its
// channels are the images, its taps the pixels of dy, and its windows the taps of each channel of the filter.
void Lowering::lower_wgrad_as_fprop() {
  constexpr int64_t few_images = 8;
  const Stored x = geometry_.x(problem_.type, problem_.layout);
  const Stored dy = geometry_.y(problem_.type, problem_.layout);
  ConvShape swapped = geometry_;
  std::swap(swapped.out, swapped.filter);
  std::swap(swapped.stride, swapped.dilation);
  const auto set_sweeps = [&] {
    for (int axis = 0; axis < spatial_axes; ++axis) {
      if (swapped.filter.at(axis) == 1) swapped.dilation.at(axis) = 1;
      sweeps_.at(axis) = Sweep::forwards(swapped, axis);
      meets_padding_ = meets_padding_ || sweeps_.at(axis).meets_padding();
    }
  };
  set_sweeps();
  const bool sampled = geometry_.taps() == 1 && !meets_padding_;
  if (sampled) {
    swapped.size = swapped.filter;
    swapped.dilation = {1, 1, 1};
    set_sweeps();
  }

  // Short lines are slow and long rows are beyond TMA, so then a whole row of dy is one tap.
  int64_t width = dy.extents[0];
  const bool folds = width > 1 && geometry_.stride[0] == 1 && (!sampled || swapped.size == geometry_.size) &&
                     (x.images <= few_images || width > im2col_corner_limit);
  const Images gradients =
      folds ? router_.padded_images_last(dy, groups, 0, width) : router_.images_last(dy, groups, dy.extents, {1, 1, 1});
  matrices = {.type = gradients.type,
              .extent = gradients.sizes[3],
              .depth = folds ? gradients.strides[1] : gradients.channels,
              .taps = dy.pixels() / (folds ? width : 1),
              .line_stride = gradients.strides[3],
              .tap_stride = gradients.strides[folds ? 1 : 0],
              .group_stride = gradients.group_stride,
              .copy = gradients.copy};
  if (folds) {
    const int64_t step = geometry_.dilation[0];
    images = router_.padded_images_last(x, groups, geometry_.pad[0], geometry_.reach(0) + std::max(width, step));
    images.folded = true;
    fold_ = {Divisor(images.strides[0]), static_cast<int>(step), static_cast<int>(geometry_.pad[0]),
             static_cast<int>(geometry_.size[0])};
    images.channels = matrices.depth;
    images.sizes[0] = geometry_.filter[0];
    images.strides[0] *= step;
    sweeps_[0] = Sweep::each_pixel(geometry_.filter[0]);
    width = 1;
  } else {
    images = router_.images_last(x, groups, swapped.size, sampled ? geometry_.stride : Extents{1, 1, 1});
  }
  tap_weights_ = {1, width, width * dy.extents[1]};

  const Stored filter = geometry_.w(problem_.out_type, problem_.out_layout);
  output_ = packed_output(filter.image_stride(), geometry_.group_k, groups);
  View& view = output_->out;
  view.row_strides[0] = 1;
  view.column_stride = filter.image_stride();
  if (filter.block > 1 && geometry_.taps() > 1) {
    output_->row_radix = {1, {Divisor(geometry_.taps())}};
    view.row_strides[0] = filter.block;
    view.row_strides[1] = 1;
  }
  output_->c = view;
}

}  // namespace kreg
