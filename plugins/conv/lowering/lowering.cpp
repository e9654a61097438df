#include "conv/lowering/lowering.hpp"

#include <span>
#include <utility>

namespace kreg {
namespace {

constexpr int64_t max_index = INT32_MAX / 4;

Stored written_tensor(const ConvProblem& problem, const ConvShape& geometry) {
  switch (problem.pass) {
    case KREG_PASS_FPROP: return geometry.y(problem.out_type, problem.out_layout).in_parts();
    case KREG_PASS_DGRAD: return geometry.x(problem.out_type, problem.out_layout).in_parts();
    default: return geometry.w(problem.out_type, problem.out_layout).in_parts();
  }
}

// Each row is cut into `count` pieces, which become the outer batches.
void cut_into_batches(OutputShape& shape, int64_t count) {
  shape.columns /= count;
  shape.outer_batches = count;
  shape.out.outer_stride = shape.c.outer_stride = shape.column_vector.outer_stride = shape.columns;
}

// An output whose rows are every `spacing`-th pixel of `tensor`. With `joined`, digits that run on from each other
// become one, because only rows of one digit can leave by TMA.
OutputShape pixel_output(const Stored& tensor, const Extents& rows, const Extents& spacing, bool joined) {
  OutputShape shape;
  shape.rows = volume(rows) * tensor.images;
  shape.columns = tensor.channels;
  shape.out = tensor.view();
  shape.row_vector = {};
  const View pixels = Stored(tensor.type, KREG_LAYOUT_NHWC, tensor.images, 1, tensor.extents, tensor.plane).view();
  const View elements = shape.out;
  std::fill_n(shape.out.row_strides, max_row_digits, 0);

  int last = -1;
  int64_t last_size = 1;
  for (int digit = 0; digit < max_row_digits; ++digit) {
    const int64_t size = digit < spatial_axes ? rows.at(digit) : tensor.images;
    const int64_t step = digit < spatial_axes ? spacing.at(digit) : 1;
    if (joined && size == 1) continue;
    if (joined && last >= 0 && elements.row_strides[digit] * step == shape.out.row_strides[last] * last_size &&
        pixels.row_strides[digit] * step == shape.row_vector.row_strides[last] * last_size) {
      last_size *= size;
      continue;
    }
    if (last >= 0) shape.row_radix.sizes[shape.row_radix.divisors++] = Divisor(last_size);
    ++last;
    last_size = size;
    shape.out.row_strides[last] = elements.row_strides[digit] * step;
    shape.row_vector.row_strides[last] = pixels.row_strides[digit] * step;
  }
  shape.c = shape.out;
  return shape;
}

// With few channels, or a stride that the kernel cannot take, a row of taps lies side by side in a padded copy of x,
// and is loaded as one wide pixel. Returns the channels of that copy, which make every window start on a unit, or 0
// where this does not pay.
int64_t folded_channels(const ConvProblem& problem, const ConvShape& geometry, const Abilities& abilities) {
  const int64_t bytes = bytes_of(problem.type, 1);
  if (geometry.groups > 1 || geometry.filter[0] == 1 || geometry.dilation[0] > 1 ||
      (problem.c * bytes > 2 * unit_bytes && !(abilities.limits_stride && folds_for_stride(problem)))) {
    return 0;
  }
  int64_t channels = problem.c;
  while (channels * bytes % (abilities.cuts_units ? 4 : unit_bytes) != 0 ||
         channels * bytes * geometry.stride[0] % unit_bytes != 0) {
    ++channels;
  }
  return channels;
}

bool suits_wgrad_as_fprop(const ConvProblem& problem, const ConvShape& geometry) {
  const auto unblocked = [](kreg_layout layout) { return layout == KREG_LAYOUT_NCHW || layout == KREG_LAYOUT_NHWC; };
  return unblocked(problem.layout) && unblocked(problem.out_layout) && !geometry.flipped &&
         volume(geometry.out) * (problem.n + unit_bytes) <= max_index;
}

// The pixels that a strided pointwise layer sees can be copied into planes, if each slice of them is whole units.
bool suits_sampled_planes(const ConvProblem& problem, const ConvShape& geometry) {
  for (int axis = 0; axis < spatial_axes; ++axis) {
    if ((geometry.out.at(axis) - 1) * geometry.stride.at(axis) >= geometry.size.at(axis)) return false;
  }
  return geometry.taps() == 1 && geometry.pad == Extents{} &&
         bytes_of(problem.type, geometry.out[0] * geometry.out[1]) % unit_bytes == 0;
}

// A wgrad of small groups runs on several at once, and keeps the sums that pair a group with itself.
int64_t merged_groups(const ConvShape& geometry) {
  constexpr int64_t tile_side = 64;
  int64_t merged = std::max<int64_t>(tile_side / std::max(geometry.group_c, geometry.group_k), 1);
  while (geometry.groups % merged != 0) --merged;
  return merged;
}

}  // namespace

const char* lowering_objection(const ConvProblem& problem) {
  const ConvShape geometry(problem);
  const int64_t pixels = std::max(volume(geometry.size), volume(geometry.out)) * problem.n;
  const int64_t channels = std::max(problem.c, problem.k);
  if (pixels > 2 * max_index || std::max({channels, geometry.taps()}) > max_index ||
      (std::max(geometry.group_c, geometry.group_k) + 64) * geometry.taps() > max_index) {
    return "pixels must be under 2^30, and channels and a filter's elements under 2^29";
  }
  for (int axis = 0; axis < spatial_axes; ++axis) {
    if (std::max({geometry.pad.at(axis), geometry.stride.at(axis),
                  geometry.filter.at(axis) * geometry.dilation.at(axis),
                  (geometry.out.at(axis) - 1) * geometry.stride.at(axis) / 2}) > max_index) {
      return "the padding, the stride and the filter's reach must each be under 2^29";
    }
  }
  if (problem.align < bytes_of(problem.type, 1)) return "complex inputs must be aligned to whole numbers";
  const bool nibbles = std::min(kreg_type_bits(problem.out_type), kreg_type_bits(problem.c_type)) == 4;
  if (problem.pass == KREG_PASS_DGRAD && nibbles && volume(geometry.stride) > 1 &&
      written_tensor(problem, geometry).block % 2 != 0) {
    return "with a 4-bit output, a strided dgrad needs each pixel to start on a byte";
  }
  return epilogue_objection(problem);
}

bool has_product(const ConvProblem& problem) {
  return (problem.alpha != 0 || problem.alpha_imag != 0) && problem.n != 0 && problem.c != 0 && problem.k != 0 &&
         volume(ConvShape(problem).size) != 0;
}

bool folds_for_stride(const ConvProblem& problem) {
  const ConvShape geometry(problem);
  const int64_t stride = geometry.stride[0];
  const int64_t pixel_bytes = bytes_of(loaded_type(problem.type), problem.c);
  const bool in_bands = geometry.outermost_axis() == 0 && geometry.pad[0] == 0 && geometry.reach(0) < stride &&
                        geometry.size[0] == geometry.out[0] * stride;
  return problem.pass != KREG_PASS_DGRAD && stride > max_im2col_stride && geometry.out[0] > 1 && !in_bands &&
         pixel_bytes > 2 * unit_bytes && pixel_bytes % unit_bytes == 0;
}

bool suits_planes(const ConvProblem& problem) {
  const ConvShape geometry(problem);
  const int64_t plane = volume(geometry.out);
  const bool wgrad = problem.pass == KREG_PASS_WGRAD;
  return (geometry.pointwise() ? problem.x_plane == plane : wgrad && suits_sampled_planes(problem, geometry)) &&
         problem.layout == KREG_LAYOUT_NCHW && problem.groups == 1 && problem.y_plane == plane &&
         (problem.out_layout == KREG_LAYOUT_NCHW || wgrad) && !is_complex(problem.type) && !is_integer(problem.type) &&
         problem.align >= unit_bytes && bytes_of(problem.type, plane) % unit_bytes == 0;
}

OutputShape packed_output(int64_t rows, int64_t columns, int64_t groups) {
  OutputShape shape;
  shape.rows = rows;
  shape.columns = columns;
  shape.inner_batches = groups;
  shape.out = shape.c = {.inner_stride = groups > 1 ? rows * columns : 0, .row_strides = {columns}, .column_stride = 1};
  return shape;
}

OutputShape whole_output(const ConvProblem& problem) {
  if (problem.pass != KREG_PASS_WGRAD) return output_by_pixels(problem);
  const Stored filter = written_tensor(problem, ConvShape(problem));
  return packed_output(filter.images, filter.image_stride());
}

OutputShape output_by_pixels(const ConvProblem& problem) {
  const Stored tensor = written_tensor(problem, ConvShape(problem));
  return pixel_output(tensor, tensor.extents, {1, 1, 1}, true);
}

Extents phase_launches(const ConvProblem& problem, bool merges_phases) {
  Extents launches{1, 1, 1};
  if (problem.pass != KREG_PASS_DGRAD) return launches;
  for (int axis = 0; axis < problem.axes; ++axis) {
    const int given = problem.axes - 1 - axis;
    const int64_t phases = std::min(problem.stride[given], problem.size[given]);
    // A product has two batch axes, and groups need one. Zero points need a correction for each phase.
    const bool has_batch_axis = axis == 1 || (axis == 0 && problem.groups == 1);
    const bool merged = merges_phases && has_batch_axis && !needs_correction(problem);
    launches.at(axis) = merged ? ceil_div(phases, WindowAxis::max_phases) : phases;
  }
  return launches;
}

Part::Span Part::span(int axis) const {
  const WindowAxis& along = windows.axes[axis];
  int low = INT32_MAX;
  int high = INT32_MIN;
  for (const TapRun& run : std::span(along.phases, phases.at(axis))) {
    if (run.empty) continue;
    low = std::min(low, run.first_offset);
    high = std::max(high, run.first_offset + (run.count.value() - 1) * along.dilation);
  }
  if (low > high) low = high = 0;
  return {low, static_cast<int>(low + (rows.at(axis) - 1) * along.stride - (along.size - 1)), high - low};
}

std::optional<Lowering> Lowering::of(const ConvProblem& problem, const Abilities& abilities) {
  Lowering lowering(problem);
  const bool wgrad = problem.pass == KREG_PASS_WGRAD;
  lowering.groups = problem.groups;
  if (abilities.form == Form::wgrad) {
    if (!wgrad) return {};
    lowering.lower_wgrad(abilities);
  } else if (abilities.k_major == wgrad && suits_planes(problem)) {
    lowering.lower_planes();
  } else if (wgrad && abilities.sums_images && suits_wgrad_as_fprop(problem, lowering.geometry_)) {
    lowering.lower_wgrad_as_fprop();
  } else if (problem.pass == KREG_PASS_FPROP && abilities.k_major) {
    lowering.lower_fprop(abilities);
  } else if (problem.pass == KREG_PASS_DGRAD && (abilities.k_major || !is_complex(problem.type))) {
    lowering.lower_dgrad(abilities);
  } else {
    return {};
  }
  if (problem.w_format != 0) {
    if (problem.w_format != lowering.weights.format) return {};
    (lowering.images_are_b ? lowering.images.copy : lowering.matrices.copy).reset();
  }
  return lowering;
}

// The filter, or dy in a wgrad, stands as the images. Images are the groups of the product, or in a wgrad its taps.
void Lowering::lower_planes() {
  const ConvProblem& problem = problem_;
  const int64_t plane = volume(geometry_.out);
  images_are_b = plain_rows = true;
  images.type = matrices.type = problem.type;
  matrices.line_stride = plane;
  if (problem.pass == KREG_PASS_WGRAD) {
    images.channels = matrices.depth = plane;
    images.sizes = {problem.k, problem.n, 1, 1};
    images.strides = {plane, plane * problem.k, 0, 0};
    matrices.extent = problem.c;
    matrices.taps = problem.n;
    matrices.tap_stride = plane * problem.c;
    if (!geometry_.pointwise())
      matrices.copy =
          router_.sampled_planes(geometry_.x(problem.type, problem.layout), geometry_.out, geometry_.stride);
    sweeps_ = {Sweep::each_pixel(problem.k), Sweep::all_pixels(problem.n), Sweep()};
    output_ = packed_output(problem.k, problem.c);
    return;
  }

  const Stored filter = geometry_.w(problem.b_type, problem.layout);
  const Matrices filters =
      problem.pass == KREG_PASS_FPROP ? router_.filters(filter, 1) : router_.transposed_filters(filter, 1);
  images.channels = matrices.depth = filters.depth;
  images.sizes = {filters.extent, 1, 1, 1};
  images.strides = {filters.line_stride, 0, 0, 0};
  images.copy = filters.copy;
  name_weights(filters, 1);
  groups = problem.n;
  matrices.k_major = false;
  matrices.extent = plane;
  matrices.group_stride = plane * filters.depth;
  sweeps_[0] = Sweep::each_pixel(filters.extent);
  output_ = packed_output(filters.extent, plane, problem.n);
  output_->transposed = true;
  output_->column_vector.inner_stride = plane;
}

void Lowering::lower_fprop(const Abilities& abilities) {
  const int64_t folded = folded_channels(problem_, geometry_, abilities);
  merge_groups(geometry_.group_c, abilities);
  route_windows(geometry_.x(problem_.type, problem_.layout), folded);
  const Stored filter = geometry_.w(problem_.b_type, problem_.layout);
  matrices =
      folded > 0 ? router_.folded_filters(filter, folded, geometry_.flipped) : router_.filters(filter, problem_.groups);
  name_weights(matrices, problem_.groups);
  flatten_pixels();
  split_into_bands();
}

void Lowering::lower_dgrad(const Abilities& abilities) {
  merge_groups(geometry_.group_k, abilities);
  route_windows(geometry_.y(problem_.type, problem_.layout), 0);
  launches_ = phase_launches(problem_, abilities.merges_phases);
  // A phase of a plane is every few elements of it, and each pass over partial sectors costs as much as a whole one.
  const int bits = kreg_type_bits(problem_.out_type);
  const Stored planes = geometry_.x(problem_.out_type, problem_.out_layout);
  const bool out_alone = problem_.beta == 0 && problem_.derivative == KREG_ACTIVATION_NONE && !problem_.pre_activation;
  if (sweeps_[0].phases() > 1 && out_alone && planes.block == 1 && planes.packed() &&
      bytes_of(planes.type, planes.channels) % unit_bytes == 0 && bits >= 8 && bits <= 32 && !is_complex(planes.type) &&
      problem_.align >= unit_bytes && bytes_of(planes.type, planes.pixels()) % unit_bytes == 0) {
    output_copy = plan_copy({planes.type, unit_bytes},
                            {strided_axis(planes.pixels(), planes.channels), strided_axis(planes.channels, 1),
                             strided_axis(planes.images, planes.image_stride())});
    problem_.out_layout = KREG_LAYOUT_NHWC;
  }
  const Stored filter = geometry_.w(problem_.b_type, problem_.layout);
  if (abilities.k_major) {
    matrices = router_.transposed_filters(filter, problem_.groups);
  } else {
    matrices = router_.filters(filter, problem_.groups);
    matrices.k_major = false;
    std::swap(matrices.extent, matrices.depth);
  }
  name_weights(matrices, problem_.groups);
  flatten_pixels();
}

void Lowering::lower_wgrad(const Abilities& abilities) {
  const int64_t folded = folded_channels(problem_, geometry_, abilities);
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

// Where the stride along the outermost axis is beyond TMA, but the windows do not overlap along it, each band of them
// counts as an image.
void Lowering::split_into_bands() {
  const int axis = geometry_.outermost_axis();
  const int64_t stride = geometry_.stride.at(axis);
  const int64_t bands = geometry_.out.at(axis);
  if (stride <= max_im2col_stride || (axis == 0 && images.folded) || geometry_.pad.at(axis) != 0 ||
      geometry_.reach(axis) >= stride || images.sizes.at(axis) != bands * stride ||
      images.strides[3] != images.sizes.at(axis) * images.strides.at(axis)) {
    return;
  }
  if (problem_.pass == KREG_PASS_FPROP) output_ = part(0).output;
  ConvShape band = geometry_;
  band.size.at(axis) = images.sizes.at(axis) = stride;
  band.out.at(axis) = 1;
  sweeps_.at(axis) = Sweep::forwards(band, axis);
  images.sizes[3] *= bands;
  images.strides[3] /= bands;
}

// Groups of one or two words would otherwise each be padded to a unit, in a copy.
void Lowering::merge_groups(int64_t group_channels, const Abilities& abilities) {
  const int64_t bytes = bytes_of(loaded_type(problem_.type), group_channels);
  if (!abilities.merges_groups || (bytes != 4 && bytes != 8) || groups % (unit_bytes / bytes) != 0 ||
      needs_correction(problem_)) {
    return;
  }
  groups_per_unit = unit_bytes / bytes;
  groups /= groups_per_unit;
}

// Padding that is not zeros must be written out, as must the padding within a folded row of taps.
void Lowering::route_windows(const Stored& source, int64_t folded_channels) {
  const bool dgrad = problem_.pass == KREG_PASS_DGRAD;
  for (int axis = 0; axis < spatial_axes; ++axis)
    sweeps_.at(axis) = (dgrad ? Sweep::backwards : Sweep::forwards)(geometry_, axis);
  terms_per_tap = source.channels / groups;
  meets_padding_ =
      std::any_of(sweeps_.begin(), sweeps_.end(), [](const Sweep& sweep) { return sweep.meets_padding(); });
  // A copy for a strided pointwise layer takes only the pixels that it sees, and leaves a layer of stride 1.
  if (!dgrad && geometry_.taps() == 1 && volume(geometry_.stride) > 1 && !meets_padding_ &&
      router_.needs_copy(source, groups)) {
    images = router_.sampled(source, groups, geometry_.out, std::exchange(geometry_.stride, {1, 1, 1}));
    geometry_.size = geometry_.out;
    std::ranges::transform(geometry_.out, sweeps_.begin(), Sweep::each_pixel);
    return;
  }

  Margins margins{.before = {}, .extents = source.extents, .channels = folded_channels};
  bool padded = false;
  for (int axis = 0; axis < spatial_axes; ++axis) {
    Sweep& sweep = sweeps_.at(axis);
    if (!(axis == 0 && folded_channels > 0) && !(problem_.a_zero != 0 && sweep.meets_padding())) continue;
    margins.before.at(axis) = -sweep.lowest();
    margins.extents.at(axis) = sweep.end() - sweep.lowest();
    sweep.cover_padding();
    padded = true;
  }
  int64_t width = geometry_.filter[0];
  if (folded_channels > 0) margins.extents[0] += readable_width(source.type, width, folded_channels) - width;
  images = padded ? router_.padded(source, groups, margins) : router_.channels_last(source, groups);

  if (folded_channels > 0) {
    images.folded = true;
    fold_ = {Divisor(images.strides[0]), static_cast<int>(geometry_.stride[0]), static_cast<int>(geometry_.pad[0]),
             static_cast<int>(geometry_.size[0])};
    images.channels = width * images.strides[0];
    images.sizes[0] = geometry_.out[0];
    images.strides[0] *= geometry_.stride[0];
    sweeps_[0] = Sweep::each_pixel(geometry_.out[0]);
    terms_per_tap *= std::exchange(width, 1);
  }
  tap_weights_ = {1, width, width * geometry_.filter[1]};
}

// An FNV-1a hash of all that decides where each weight goes. Hosts may store it: raise `revision` if a form changes.
void Lowering::name_weights(const Matrices& filters, int64_t filter_groups) {
  constexpr int64_t revision = 1;
  const Extents& size = geometry_.filter;
  const int64_t folding = !images.folded ? 0 : (geometry_.flipped ? -1 : 1) * images.channels;
  uint64_t hash = 0xcbf29ce484222325;
  for (const int64_t fact :
       {revision, int64_t{problem_.pass}, int64_t{problem_.b_type}, problem_.c, problem_.k, filter_groups, size[0],
        size[1], size[2], folding, int64_t{filters.k_major}, filters.line_stride, filters.tap_stride}) {
    hash = (hash ^ static_cast<uint64_t>(fact)) * 0x100000001b3;
  }
  weights = {static_cast<int64_t>(hash >> 1 | 1), static_cast<size_t>(filters.bytes(filter_groups))};
}

void Lowering::flatten_pixels() {
  if (!geometry_.pointwise()) return;
  output_ = part(0).output;
  plain_rows = true;
  images.sizes = {images.pixels(), 1, 1, 1};
  sweeps_ = {Sweep::each_pixel(images.sizes[0]), Sweep(), Sweep()};
}

Part Lowering::part(int64_t number) const {
  Part part;
  Extents first_phase{};
  part.taps = part.most_taps = 1;
  part.windows.pixels.divisors = plain_rows ? 0 : spatial_axes;
  for (int axis = 0; axis < spatial_axes; ++axis) {
    const Sweep& sweep = sweeps_.at(axis);
    const int64_t per_launch = ceil_div(sweep.phases(), launches_.at(axis));
    const int64_t first = first_phase.at(axis) = number % launches_.at(axis) * per_launch;
    const int64_t phases = part.phases.at(axis) = std::min(per_launch, sweep.phases() - first);
    number /= launches_.at(axis);
    part.windows.axes[axis] = sweep.axis(first, phases, tap_weights_.at(axis));
    part.rows.at(axis) = sweep.phase(first).rows;
    part.windows.pixels.sizes[axis] = Divisor(part.rows.at(axis));
    int64_t taps = 0;
    int64_t most_taps = 0;
    for (int64_t phase = first; phase < first + phases; ++phase) {
      const int64_t own_taps = sweep.phase(phase).taps;
      taps += own_taps;
      most_taps = std::max(most_taps, own_taps);
    }
    part.taps *= taps;
    part.most_taps *= most_taps;
  }
  if (output_) {
    part.output = *output_;
  } else {
    place_pixels(part, first_phase);
  }
  return part;
}

void Lowering::place_pixels(Part& part, const Extents& first_phase) const {
  const Stored tensor = written_tensor(problem_, geometry_);
  OutputShape& shape = part.output;
  const auto long_phases = [&](int axis) { return sweeps_.at(axis).long_phases() - first_phase.at(axis); };
  const auto uneven = [&](int axis) { return long_phases(axis) > 0 && part.phases.at(axis) > long_phases(axis); };
  shape = pixel_output(tensor, part.rows, {sweeps_[0].spacing(), sweeps_[1].spacing(), sweeps_[2].spacing()},
                       !uneven(0) && !uneven(1));
  for (const int axis : {0, 1}) {
    if (!uneven(axis)) continue;
    MissingRows& missing = shape.missing_rows;
    (axis == 0 ? missing.from.inner : missing.from.outer) = static_cast<int>(long_phases(axis));
    missing.digits[axis] = static_cast<int>(part.rows.at(axis) - 1);
  }
  shape.columns /= groups;
  shape.inner_batches = groups;
  if (groups > 1) shape.columns_per_inner_batch = shape.columns;

  const int64_t width = tensor.extents[0];
  if (part.phases[0] > 1) {
    part.windows.inner_is_phase = true;
    shape.inner_batches = part.phases[0];
    shape.row_vector.inner_stride = 1;
  }
  shape.outer_batches = part.phases[1];
  if (shape.outer_batches > 1) shape.row_vector.outer_stride = width;
  shape.out.inner_stride = shape.row_vector.inner_stride * tensor.block;
  shape.out.outer_stride = shape.row_vector.outer_stride * tensor.block;
  shape.c = shape.out;
  part.first_pixel = first_phase[0] + width * (first_phase[1] + tensor.extents[1] * first_phase[2]);
  part.first_element = part.first_pixel * tensor.block;
}

PaddedTerms Lowering::padded_terms(const Part& part) const {
  PaddedTerms terms{.padded = meets_padding_,
                    .channels = static_cast<int>(images.channels),
                    .windows = static_cast<int>(volume(part.rows) * images.sizes[3]),
                    .fold = fold_,
                    .image_group_stride = images.group_stride,
                    .extent_stride = matrices.k_major ? matrices.line_stride : 1,
                    .depth_stride = matrices.k_major ? 1 : matrices.line_stride,
                    .tap_stride = matrices.tap_stride,
                    .matrix_group_stride = matrices.group_stride};
  std::copy(images.strides.begin(), images.strides.end(), terms.pixel_strides);
  return terms;
}

TapColumns Lowering::tap_columns(const Part& part, int panel_channels) const {
  return {Divisor(round_up(images.channels, panel_channels)), static_cast<int>(part.taps), flipped};
}

OutputProblem Lowering::output_problem(const Part& part) const {
  if (unpacking) {
    OutputProblem sums(problem_.type, KREG_TYPE_F32);
    sums.kernel = problem_.kernel;
    return sums;
  }
  OutputProblem problem = problem_;
  for (const kreg_type type : {problem.out_type, problem.c_type}) {
    while (bytes_of(part_type(type), part.first_element) % problem.align != 0) problem.align /= 2;
  }
  return problem;
}

}  // namespace kreg
