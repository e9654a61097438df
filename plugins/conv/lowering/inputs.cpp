#include "conv/lowering/inputs.hpp"

#include <numeric>
#include <stdexcept>

namespace kreg {
namespace {

int64_t per_unit(kreg_type type) { return unit_bytes / bytes_of(type, 1); }

int narrowed(int64_t count) {
  if (count > INT32_MAX - INT16_MAX) throw std::length_error("an input is too large to rearrange");
  return static_cast<int>(count);
}

CopyAxis plain_axis(int64_t size, int64_t stride) {
  return {.size = Divisor(narrowed(size)), .valid = narrowed(size), .stride = stride};
}

CopyAxis channel_axis(int64_t size, int64_t valid, int64_t step = 1) {
  return {.size = Divisor(narrowed(size)), .valid = narrowed(valid), .channel_step = narrowed(step)};
}

// Marks the two rows that a complex filter becomes, by moving through neither memory nor channels.
CopyAxis block_axis(kreg_type type) { return plain_axis(parts_of(type), 0); }

// The fewest pixels, from `width` on, that fill whole units.
int64_t whole_width(kreg_type type, int64_t width, int64_t channels) {
  return round_up(width, per_unit(type) / std::gcd(per_unit(type), channels));
}

Images packed_images(const Stored& source, int64_t groups, int64_t group_stride, const Extents& extents) {
  const int64_t parts = parts_of(source.type);
  const int64_t pixel = groups * group_stride * parts;
  Images images;
  images.type = loaded_type(source.type);
  images.channels = source.channels / groups * parts;
  images.group_stride = group_stride * parts;
  images.sizes = {extents[0], extents[1], extents[2], source.images};
  images.strides = {pixel, pixel * extents[0], pixel * extents[0] * extents[1], pixel * volume(extents)};
  return images;
}

// A packed stack of lines: by tap, then column, then group.
Matrices packed_matrices(kreg_type type, int64_t extent, int64_t depth, int64_t taps, int64_t line) {
  const int64_t parts = parts_of(type);
  Matrices matrices;
  matrices.type = loaded_type(type);
  matrices.extent = extent * parts;
  matrices.depth = depth * parts;
  matrices.taps = taps;
  matrices.tap_stride = line * parts;
  matrices.line_stride = matrices.tap_stride * taps;
  matrices.group_stride = matrices.line_stride * matrices.extent;
  return matrices;
}

// A unit must hold whole lines of the first axis or lie within one, and its channels must be evenly spaced.
void mark_if_regular(Gathering& gathering, int unit_elements) {
  const int line = gathering.axes[0].size.value();
  if ((unit_elements % line != 0 && line % unit_elements != 0) || gathering.channels.block_shift != View::unblocked) {
    return;
  }
  const auto stride = [&](const CopyAxis& axis) {
    return axis.stride + axis.channel_step * gathering.channels.column_stride;
  };
  for (int i = 0; i < unit_elements; ++i) {
    const int64_t offset = i % line * stride(gathering.axes[0]) + i / line * stride(gathering.axes[1]);
    if (std::abs(offset) > INT32_MAX) return;
    gathering.neighbours[i] = {static_cast<int>(offset), static_cast<int16_t>(i % line),
                               static_cast<int16_t>(i / line)};
  }
  gathering.regular = true;
}

// For a fast copy that takes `pixels` of each image.
void count_items(CopyJob& job, int64_t images, int64_t pixels) {
  if (job.method == CopyMethod::regroup) {
    job.regrouping.pixels = Divisor(pixels);
    job.items = narrowed(images * pixels * job.regrouping.units_per_pixel.value());
    job.blocks = ceil_div(job.items, helper_threads * CopyJob::whole_units_per_thread);
    return;
  }
  Transposition& shape = job.transposition;
  shape.vectors_per_row = Divisor(narrowed(pixels / shape.vector));
  job.items = narrowed(images * pixels / shape.vector);
  job.blocks = narrowed(ceil_div(int64_t{job.items}, helper_threads / Transposition::block_units) *
                        shape.blocks_per_line.value());
}

CopyJob regrouped(const Stored& source) {
  const int64_t unit = per_unit(source.type);
  CopyJob job;
  job.method = CopyMethod::regroup;
  job.element_bits = kreg_type_bits(source.type);
  job.is_signed = is_signed_integer(source.type);
  job.regrouping = {
      Divisor(source.channels / unit), Divisor(source.block / unit), {}, static_cast<int>(source.pixels()), {}};
  count_items(job, source.images, source.pixels());
  return job;
}

}  // namespace

int64_t Images::bytes() const {
  int64_t elements = 0;
  for (size_t digit = 0; digit < sizes.size(); ++digit)
    elements = std::max(elements, sizes.at(digit) * strides.at(digit));
  return bytes_of(type, elements);
}

int64_t Matrices::bytes(int64_t groups) const {
  return bytes_of(type, std::max({(k_major ? extent : depth) * line_stride, taps * tap_stride,
                                  groups > 1 ? groups * group_stride : 0}));
}

int64_t copy_bytes(const CopyJob& job) {
  const Transposition& shape = job.transposition;
  return int64_t{job.items} * unit_bytes *
         (job.method == CopyMethod::transpose ? int64_t{shape.vector} * shape.units_per_line : 1);
}

CopyJob InputRouter::gather(const Stored& source, std::initializer_list<CopyAxis> axes) const {
  CopyJob job;
  job.element_bits = kreg_type_bits(source.type);
  job.is_signed = is_signed_integer(source.type);
  Gathering& gathering = job.gathering;
  gathering.channels = source.view();
  int count = 0;
  int64_t elements = 1;
  for (const CopyAxis& axis : axes) {
    if (count > 0 && axis.size.value() == 1 && axis.before == 0) continue;
    if (count > 0 && axis.stride == 0 && axis.channel_step == 0) {
      count = gathering.block_axis = std::max(count, 2);
    }
    gathering.axes[count++] = axis;
    elements *= axis.size.value();
  }
  gathering.axis_count = std::max(count, 2);

  const CopyAxis& first = gathering.axes[0];
  const int64_t unit = per_unit(source.type);
  gathering.units_per_line = Divisor(narrowed(int64_t{first.size.value()} * gathering.axes[1].size.value()) / unit);
  int64_t piece = std::gcd(std::gcd(unit, source.block), std::gcd(first.size.value(), first.valid));
  piece = std::min<int64_t>(piece, int64_t{align_} * 8 / job.element_bits);
  if (first.channel_step != 1 || gathering.block_axis != Gathering::none || (job.element_bits == 4 && piece < 8))
    piece = 1;
  gathering.piece_elements = static_cast<int>(piece);
  if (piece == 1 && job.element_bits >= 8 && job.element_bits <= 32) mark_if_regular(gathering, static_cast<int>(unit));

  job.items = narrowed(elements / unit);
  job.blocks = ceil_div(job.items, helper_threads * (piece == unit ? CopyJob::whole_units_per_thread : 1));
  return job;
}

CopyJob InputRouter::transpose(int element_bits, int64_t matrices, int64_t rows, int64_t columns) const {
  CopyJob job;
  job.method = CopyMethod::transpose;
  job.element_bits = element_bits;
  Transposition& shape = job.transposition;
  shape.rows = narrowed(rows);
  shape.columns = columns;
  shape.units_per_line = narrowed(ceil_div(rows * element_bits / 8, unit_bytes));
  for (const int vector : {4, element_bits == 16 ? 8 : 4}) {
    if (columns % vector == 0 && vector * element_bits <= align_ * 8) shape.vector = vector;
  }
  shape.blocks_per_line = Divisor(ceil_div(shape.units_per_line, Transposition::block_units));
  count_items(job, matrices, columns);
  return job;
}

Images InputRouter::channels_last(const Stored& source, int64_t groups) const {
  const int64_t channels = source.channels / groups;
  const int64_t line = round_up(channels, per_unit(source.type));
  const int bits = kreg_type_bits(source.type);
  Images images = packed_images(source, groups, line, source.extents);
  if (source.channels_last() && line == channels && bits >= 8 && align_ >= unit_bytes) return images;

  const int64_t block_bits = source.block * bits;
  if (line == channels && source.block % per_unit(source.type) == 0 && align_ >= unit_bytes) {
    images.copy = regrouped(source);
  } else if (!source.channels_last() && bits >= 8 && block_bits <= std::min(32, align_ * 8) &&
             (groups == 1 || line == channels)) {
    // A small block of channels moves as one element.
    images.copy =
        transpose(static_cast<int>(block_bits), source.images, source.channels / source.block, source.pixels());
  } else {
    images.copy =
        gather(source, {channel_axis(line, channels), channel_axis(groups, groups, channels),
                        plain_axis(source.pixels(), source.block), plain_axis(source.images, source.image_stride())});
  }
  return images;
}

std::optional<Images> InputRouter::sampled(const Stored& source, int64_t groups, const Extents& extents,
                                           const Extents& stride) const {
  const Images whole = channels_last(source, groups);
  if (!whole.copy || whole.copy->method == CopyMethod::gather || source.extents[2] > 1) return {};
  CopyJob job = *whole.copy;
  // A stride past the image's side is never taken.
  const Sampling sampling{Divisor(extents[0]),
                          static_cast<int>(std::min(stride[1], source.extents[1]) * source.extents[0]),
                          static_cast<int>(stride[0])};
  job.regrouping.sampling = job.transposition.sampling = sampling;
  job.transposition.vector = 1;
  count_items(job, source.images, volume(extents));

  Images images = packed_images(source, groups, whole.group_stride / parts_of(source.type), extents);
  images.copy = job;
  return images;
}

Images InputRouter::padded(const Stored& source, int64_t groups, const Margins& margins) const {
  const int64_t channels = source.channels / groups;
  const int64_t line = margins.channels > 0 ? margins.channels : round_up(channels, per_unit(source.type));
  Extents extents = margins.extents;
  extents[0] = whole_width(source.type, extents[0], line);
  const View view = source.view();
  const auto spatial = [&](int axis) {
    return CopyAxis{.size = Divisor(narrowed(extents.at(axis))),
                    .before = static_cast<int>(margins.before.at(axis)),
                    .valid = static_cast<int>(source.extents.at(axis)),
                    .stride = view.row_strides[axis]};
  };
  Images images = packed_images(source, groups, line, extents);
  images.copy = gather(source, {channel_axis(line, channels), channel_axis(groups, groups, channels), spatial(0),
                                spatial(1), spatial(2), plain_axis(source.images, source.image_stride())});
  return images;
}

Matrices InputRouter::filters(const Stored& filter, int64_t groups) const {
  const int64_t line = round_up(filter.channels, per_unit(filter.type));
  Matrices matrices = packed_matrices(filter.type, filter.images / groups, filter.channels, filter.pixels(), line);
  if (is_complex(filter.type)) {
    matrices.copy = gather(filter, {channel_axis(line, filter.channels), plain_axis(filter.pixels(), filter.block),
                                    block_axis(filter.type), plain_axis(filter.images, filter.image_stride())});
  } else {
    matrices.copy = channels_last(filter, 1).copy;
  }
  return matrices;
}

Matrices InputRouter::folded_filters(const Stored& filter, int64_t channels, bool flipped) const {
  const int64_t width = filter.extents[0];
  const int64_t padded_width = whole_width(filter.type, readable_width(filter.type, width, channels), channels);
  const int64_t rows = filter.pixels() / width;
  Matrices matrices =
      packed_matrices(filter.type, filter.images, padded_width * channels, rows, padded_width * channels);
  const CopyAxis along_row{.size = Divisor(padded_width),
                           .valid = static_cast<int>(width),
                           .stride = flipped ? -filter.block : filter.block};
  CopyJob job =
      gather(filter, {channel_axis(channels, filter.channels), along_row, plain_axis(rows, width * filter.block),
                      block_axis(filter.type), plain_axis(filter.images, filter.image_stride())});
  if (flipped) job.gathering.origin = (width - 1) * filter.block;
  matrices.copy = job;
  return matrices;
}

Matrices InputRouter::transposed_filters(const Stored& filter, int64_t groups) const {
  const int64_t depth = filter.images / groups;
  const int64_t line = round_up(depth, per_unit(filter.type));
  const int bits = kreg_type_bits(filter.type);
  Matrices matrices = packed_matrices(filter.type, filter.channels, depth, filter.pixels(), line);
  if (bits >= 8 && bits <= 32 && (filter.channels_last() || filter.block == 1)) {
    matrices.copy = transpose(bits, groups, depth, filter.image_stride());
    if (filter.channels_last()) {
      matrices.line_stride = line;
      matrices.tap_stride = line * filter.channels;
    }
    return matrices;
  }
  const CopyAxis along_k{.size = Divisor(line), .valid = static_cast<int>(depth), .stride = filter.image_stride()};
  matrices.copy = gather(
      filter, {along_k, plain_axis(filter.pixels(), filter.block), block_axis(filter.type),
               channel_axis(filter.channels, filter.channels), plain_axis(groups, depth * filter.image_stride())});
  return matrices;
}

}  // namespace kreg
