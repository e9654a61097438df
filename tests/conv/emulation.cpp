#include "emulation.hpp"

#include <cmath>
#include <stdexcept>

namespace kreg::test {
namespace {

void require(bool holds, const char* otherwise) {
  if (!holds) throw std::logic_error(otherwise);
}

void store_once(Numbers& out, int64_t offset, float value) {
  require(std::isnan(out.at(offset)), "an element is written twice");
  out.at(offset) = value;
}

Numbers gathered(const CopyJob& job, kreg_type type, const Numbers& source, int padding) {
  const Gathering& gathering = job.gathering;
  const int64_t parts = parts_of(type);
  const auto per_unit = static_cast<int>(unit_bytes / bytes_of(type, 1));
  Numbers copy;
  for (int unit = 0; unit < job.items; ++unit) {
    const Divisor::Result place = gathering.units_per_line.divide(unit);
    const Gathering::Source line = gathering.line(place.quotient);
    for (int element = 0; element < per_unit; element += gathering.piece_elements) {
      const int first = place.remainder * per_unit;
      const Gathering::Piece piece = gathering.regular ? gathering.neighbour(gathering.anchor(line, first), element)
                                                       : gathering.piece(line, first + element);
      const bool from_source = piece.fill == Gathering::Fill::source;
      require(!from_source || piece.offset % gathering.piece_elements == 0, "a piece is misaligned");
      const float fill = piece.fill == Gathering::Fill::padding ? static_cast<float>(padding) : 0;
      for (int64_t i = 0; i < gathering.piece_elements * parts; ++i) {
        copy.push_back(from_source ? source.at(piece.offset * parts + i) : fill);
      }
      if (gathering.block_axis == Gathering::none) continue;
      if (line.second_row) {
        std::swap(copy.back(), copy[copy.size() - 2]);
      } else {
        copy.back() = -copy.back();
      }
    }
  }
  return copy;
}

Numbers regrouped(const CopyJob& job, kreg_type type, const Numbers& source) {
  const int64_t per_unit = unit_bytes / bytes_of(type, 1) * parts_of(type);
  Numbers copy;
  for (int unit = 0; unit < job.items; ++unit) {
    for (int64_t i = 0; i < per_unit; ++i) copy.push_back(source.at(job.regrouping.source_unit(unit) * per_unit + i));
  }
  return copy;
}

Numbers transposed(const CopyJob& job, kreg_type type, const Numbers& source) {
  const Transposition& shape = job.transposition;
  const int64_t taken = int64_t{shape.vectors_per_row.value()} * shape.vector;
  const int64_t numbers = job.element_bits / kreg_type_bits(type);
  Numbers copy;
  for (int64_t line = 0; line < int64_t{job.items} * shape.vector; ++line) {
    for (int row = 0; row < shape.units_per_line * unit_bytes * 8 / job.element_bits; ++row) {
      const int64_t element = (line / taken * shape.rows + row) * shape.columns +
                              shape.sampling.source_pixel(static_cast<int>(line % taken));
      for (int64_t i = 0; i < numbers; ++i) copy.push_back(row < shape.rows ? source.at(element * numbers + i) : 0);
    }
  }
  return copy;
}

Numbers loaded(const std::optional<CopyJob>& job, kreg_type type, const Numbers& source, int padding) {
  if (!job) return source;
  if (job->method == CopyMethod::regroup) return regrouped(*job, type, source);
  return job->method == CopyMethod::gather ? gathered(*job, type, source, padding) : transposed(*job, type, source);
}

class Emulation {
 public:
  Emulation(const kreg_problem& problem, const Lowering& lowering, const Numbers& a, const Numbers& b)
      : problem_(problem),
        lowering_(lowering),
        images_(loaded(lowering.images.copy, problem.type, lowering.images_are_b ? b : a, problem.a_zero)),
        matrices_(loaded(lowering.matrices.copy, problem.b_type, lowering.images_are_b ? a : b, 0)) {
    const Images& images = lowering.images;
    const Matrices& matrices = lowering.matrices;
    int64_t strides = images.group_stride | matrices.line_stride | matrices.tap_stride | matrices.group_stride;
    if (lowering.groups == 1) strides = matrices.line_stride | matrices.tap_stride;
    for (const int64_t stride : images.strides) strides |= stride;
    require(bytes_of(images.type, strides) % unit_bytes == 0, "a stride is not of whole units");
  }

  [[nodiscard]] float gather_sum(const Part& part, BatchIndex batch, int row, int column) const {
    const PhaseTaps taps(part.windows, batch);
    const int group = part.windows.group(batch);
    const auto a_zero = static_cast<float>(problem_.a_zero);
    const auto b_zero = static_cast<float>(problem_.b_zero);
    float sum = static_cast<float>(taps.count() * lowering_.terms_per_tap) * a_zero * b_zero;
    for (int step = 0; step < taps.count() * lowering_.images.channels; ++step) {
      const auto [tap, channel] = taps.step(step);
      const float pixel = image(part, group, row, tap.offset, channel);
      const float weight = matrix(group, tap.number, column, channel);
      sum += pixel * weight - b_zero * pixel - a_zero * weight;
    }
    return sum;
  }

  [[nodiscard]] float wgrad_sum(const Part& part, BatchIndex batch, int row, int column, int panel_channels) const {
    const auto tap_columns = static_cast<int>(round_up(lowering_.images.channels, panel_channels));
    const int channel = column % tap_columns;
    if (channel >= lowering_.images.channels) return NAN;
    const int stored_tap = batch.outer + column / tap_columns;
    const auto tap = static_cast<int>(lowering_.flipped ? part.taps - 1 - stored_tap : stored_tap);
    const Point offset = PhaseTaps(part.windows, {}).step(tap).tap.offset;
    float sum = 0;
    for (int window = 0; window < lowering_.matrices.depth; ++window) {
      sum += matrix(batch.inner, 0, row, window) * image(part, batch.inner, window, offset, channel);
    }
    return sum;
  }

 private:
  [[nodiscard]] float image(const Part& part, int group, int number, Point tap, int channel) const {
    const Window window = part.windows.window(number);
    const Point pixel = window.corner + tap;
    if (!part.windows.inside(pixel)) return 0;
    const auto& strides = lowering_.images.strides;
    return images_.at(pixel.w * strides[0] + pixel.h * strides[1] + pixel.d * strides[2] + window.image * strides[3] +
                      group * lowering_.images.group_stride + channel);
  }

  [[nodiscard]] float matrix(int group, int tap, int along_extent, int along_depth) const {
    const Matrices& matrices = lowering_.matrices;
    const int64_t within = matrices.k_major ? along_extent * matrices.line_stride + along_depth
                                            : along_depth * matrices.line_stride + along_extent;
    return matrices_.at(group * matrices.group_stride + tap * matrices.tap_stride + within);
  }

  const kreg_problem& problem_;
  const Lowering& lowering_;
  Numbers images_, matrices_;
};

void unpack(const kreg_problem& problem, const FilterSums& places, const Numbers& sums, int64_t row_stride,
            Numbers& out) {
  const OutputShape shape = whole_output(problem);
  const auto parts = static_cast<int>(parts_of(problem.type));
  for (int filter = 0; filter < shape.rows; ++filter) {
    for (int element = 0; element < shape.columns / parts; ++element) {
      const int64_t from = int64_t{filter} * parts * row_stride + places.column(filter, element, parts);
      const int64_t to = filter * shape.columns + int64_t{element} * parts;
      store_once(out, to, sums.at(from) - (parts == 2 ? sums.at(from + row_stride + 1) : 0));
      if (parts == 2) store_once(out, to + 1, sums.at(from + 1) + sums.at(from + row_stride));
    }
  }
}

}  // namespace

void emulate(const kreg_problem& problem, const Lowering& lowering, const Abilities& abilities, const Numbers& a,
             const Numbers& b, Numbers& out) {
  const Emulation emulation(problem, lowering, a, b);
  const OutputShape first = lowering.part(0).output;
  Numbers unpacked(lowering.unpacking ? first.rows * first.columns * first.batches() : 0, NAN);
  for (int64_t number = 0; number < lowering.parts(); ++number) {
    const Part part = lowering.part(number);
    const OutputShape& shape = part.output;
    for (int64_t index = 0; index < shape.batches() * shape.rows * shape.columns; ++index) {
      const auto column = static_cast<int>(index % shape.columns);
      const auto row = static_cast<int>(index / shape.columns % shape.rows);
      const int64_t matrix = index / shape.columns / shape.rows;
      const BatchIndex batch{static_cast<int>(matrix / shape.inner_batches),
                             static_cast<int>(matrix % shape.inner_batches)};
      if (shape.missing_rows.include(batch, shape.row_radix.split(row))) continue;
      const float sum = abilities.form == Form::gather
                            ? emulation.gather_sum(part, batch, row, column)
                            : emulation.wgrad_sum(part, batch, row, column, abilities.panel_channels);
      const int64_t offset =
          shape.out.row_offset(batch, shape.row_radix.split(row)) +
          shape.out.column_offset(static_cast<int>(column + batch.inner * shape.columns_per_inner_batch));
      store_once(lowering.unpacking ? unpacked : out, part.first_element + offset, sum);
    }
  }
  if (lowering.unpacking) unpack(problem, *lowering.unpacking, unpacked, first.columns, out);
  if (lowering.output_copy) out = transposed(*lowering.output_copy, problem.out_type, out);
}

}  // namespace kreg::test
