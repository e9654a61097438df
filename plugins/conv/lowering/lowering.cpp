#include "conv/lowering/lowering.hpp"

#include <utility>

namespace kreg {
namespace {

constexpr int64_t max_index = INT32_MAX / 4;

bool suits_wgrad_as_fprop(const ConvProblem& problem, const ConvShape& geometry) {
  return has_unblocked_layouts(problem) && !geometry.flipped &&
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
  const int64_t folded = channels_to_fold(abilities);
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

// With few channels, or a stride that the kernel cannot take, a row of taps lies side by side in a padded copy of x,
// and is loaded as one wide pixel. Returns the channels of that copy, which make every window start on a unit, or 0
// where this does not pay.
int64_t Lowering::channels_to_fold(const Abilities& abilities) const {
  const int64_t bytes = bytes_of(problem_.type, 1);
  if (geometry_.groups > 1 || geometry_.filter[0] == 1 || geometry_.dilation[0] > 1 ||
      (problem_.c * bytes > 2 * unit_bytes && !(abilities.limits_stride && folds_for_stride(problem_)))) {
    return 0;
  }
  int64_t channels = problem_.c;
  while (channels * bytes % (abilities.cuts_units ? 4 : unit_bytes) != 0 ||
         channels * bytes * geometry_.stride[0] % unit_bytes != 0) {
    ++channels;
  }
  return channels;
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
  hash ^= static_cast<uint64_t>(problem_.filter_order) << 2;
  weights = {static_cast<int64_t>(hash >> 1 | 1), static_cast<size_t>(filters.bytes(filter_groups))};
}

void Lowering::flatten_pixels() {
  if (!geometry_.pointwise()) return;
  output_ = part(0).output;
  plain_rows = true;
  images.sizes = {images.pixels(), 1, 1, 1};
  sweeps_ = {Sweep::each_pixel(images.sizes[0]), Sweep(), Sweep()};
}

}  // namespace kreg
