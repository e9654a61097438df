#include "conv/portable/units.hpp"

namespace kreg {
namespace {

uint32_t in_units(kreg_type type, int64_t elements) {
  return static_cast<uint32_t>(bytes_of(type, elements) / unit_bytes);
}

}  // namespace

UnitImages unit_images(const Images& images, const Part& part) {
  UnitImages units{.data = nullptr,
                   .strides = {},
                   .group_stride = in_units(images.type, images.group_stride),
                   .channels = static_cast<int>(images.channels),
                   .windows = static_cast<int>(volume(part.rows) * images.sizes[3])};
  for (int digit = 0; digit < max_row_digits; ++digit)
    units.strides[digit] = in_units(images.type, images.strides.at(digit));
  return units;
}

UnitFilters unit_filters(const Matrices& filters) {
  return {nullptr, in_units(filters.type, filters.line_stride), in_units(filters.type, filters.tap_stride),
          in_units(filters.type, filters.group_stride), static_cast<int>(filters.extent)};
}

bool offsets_fit(const Lowering& lowering, const Part& part) {
  const Images& images = lowering.images;
  const Matrices& matrices = lowering.matrices;
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  double image_span = real(images.sizes[3] * images.strides[3] + lowering.groups * images.group_stride);
  for (int axis = 0; axis < spatial_axes; ++axis) {
    const WindowAxis& along = part.windows.axes[axis];
    int64_t reach = 0;
    for (const TapRun& run : along.phases) {
      reach = std::max(reach, std::abs(run.first_offset) + int64_t{run.count.value() - 1} * along.dilation);
    }
    image_span += real(reach + (part.rows.at(axis) - 1) * along.stride) * real(images.strides.at(axis));
  }
  const double filter_span = real(matrices.extent * matrices.line_stride + matrices.taps * matrices.tap_stride +
                                  (lowering.groups - 1) * matrices.group_stride);
  return std::max(image_span, filter_span) * real(bytes_of(images.type, 1)) / unit_bytes < INT32_MAX;
}

}  // namespace kreg
