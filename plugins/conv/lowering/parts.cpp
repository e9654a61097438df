// The launches of a lowered convolution, and what each is told.
#include <span>

#include "conv/lowering/lowering.hpp"

namespace kreg {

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
