#include "conv/plan/plan.hpp"

#include "common/plan/copies.hpp"
#include "common/plan/cost.hpp"
#include "conv/params/rows.hpp"

namespace kreg {
namespace {

constexpr kreg_scalars plain_scalars;
constexpr int word_bytes = 4;

Launch helper_launch(Rows<NoConfig> rows, const kreg_device& device, int64_t blocks) {
  return {*rows.front().kernel, device, {.blocks = blocks, .threads = helper_threads}};
}

// An operand's sums are multiplied by the other one's zero point.
SumWindowsParams sums_of(const ConvProblem& problem, const Lowering& lowering, const Part& part) {
  const int64_t window_count = problem.b_zero == 0 ? 0 : part.output.rows * part.output.inner_batches;
  const int64_t filter_count = problem.a_zero == 0 ? 0 : part.output.columns * part.output.inner_batches;
  if (window_count > INT32_MAX / 2) throw std::length_error("there are too many windows to sum");
  const Images& images = lowering.images;
  const Matrices& filters = lowering.matrices;
  SumWindowsParams params{{.is_signed = is_signed_integer(images.type),
                           .count = static_cast<int>(window_count),
                           .per_group = Divisor(part.output.rows),
                           .group_stride = images.group_stride},
                          {.is_signed = is_signed_integer(filters.type),
                           .count = static_cast<int>(filter_count),
                           .per_group = Divisor(part.output.columns),
                           .group_stride = filters.group_stride,
                           .strides = {filters.tap_stride, filters.line_stride}},
                          part.windows,
                          Divisor(ceil_div(images.channels, word_bytes))};
  std::copy(images.strides.begin(), images.strides.end(), params.images.strides);
  return params;
}

// A packed vector for each group, with an element for each row.
View row_sums_view(const OutputShape& shape) {
  View view{.inner_stride = shape.rows, .row_strides = {1}};
  for (int digit = 0; digit < shape.row_radix.divisors; ++digit) {
    view.row_strides[digit + 1] = view.row_strides[digit] * shape.row_radix.sizes[digit].value();
  }
  return view;
}

// sum((a - x)(b - y)) = sum(ab) - y sum(a) - x sum(b) + kxy, where the padding of a holds x.
Step correction_step(const ConvProblem& problem, const Lowering& lowering, const Part& part,
                     std::array<size_t, 2> offsets, const kreg_device& device) {
  const SumWindowsParams planned = sums_of(problem, lowering, part);
  const int64_t warps = int64_t{planned.images.count} + planned.filters.count;
  const Launch launch = helper_launch(sum_windows_rows, device, ceil_div(warps, helper_threads / warp_size));
  const int64_t terms = part.taps * lowering.terms_per_tap;
  const View rows = row_sums_view(part.output);
  return [=, images = lowering.images_operand(), matrices = lowering.matrices_operand()](Run& run) {
    SumWindowsParams params = planned;
    params.images.from = run.operands.*images;
    params.filters.from = run.operands.*matrices;
    if (params.images.count > 0) params.images.sums = reinterpret_cast<int32_t*>(run.workspace + offsets[0]);
    if (params.filters.count > 0) params.filters.sums = reinterpret_cast<int32_t*>(run.workspace + offsets[1]);
    launch(params, run.stream);

    const kreg_scalars& scalars = *run.operands.scalars;
    const auto term = [](int32_t* sums, const View& view, int32_t zero) {
      return Term{.tensor = {sums, view, KREG_TYPE_S32}, .factor = {.s32 = -zero}};
    };
    run.correction = {.offset = wrapped(terms * scalars.a_zero * scalars.b_zero),
                      .row_term = term(params.images.sums, rows, scalars.b_zero),
                      .column_term = term(params.filters.sums, {.column_stride = 1}, scalars.a_zero)};
  };
}

// Points the outputs at the part's own, or at `offset` in the workspace where another step is to finish them.
Step product_step(const ConvProblem& problem, const Lowering& lowering, const Part& part, size_t offset,
                  PlannedPart&& planned) {
  const Step multiply =
      std::move(planned.output)
          .around([product = planned.product, images = lowering.images_operand(),
                   matrices = lowering.matrices_operand()](const Run& run, const EpilogueParams& epilogue) {
            product({run.operands.*images, run.operands.*matrices}, epilogue, run.stream);
          });
  return [multiply, offset, unpacked = lowering.unpacking.has_value(), copied = lowering.output_copy.has_value(),
          start = OutputStart(problem, part.first_element, part.first_pixel)](Run run) {
    kreg_operands& operands = run.operands;
    if (unpacked) operands = {.a = operands.a, .b = operands.b, .scalars = &plain_scalars};
    if (unpacked || copied) operands.out = run.workspace + offset;
    start.move(operands);
    multiply(run);
  };
}

}  // namespace

OutputStart::OutputStart(const ConvProblem& problem, int64_t element, int64_t first_pixel)
    : out_bytes(bytes_of(part_type(problem.out_type), element)),
      c_bytes(bytes_of(part_type(problem.c_type), element)),
      pixel(first_pixel) {}

void OutputStart::move(kreg_operands& operands) const {
  advance(operands.out, out_bytes);
  advance(operands.c, c_bytes);
  advance(operands.mask, out_bytes);
  advance(operands.pre_activation, out_bytes);
  if (operands.row_scale != nullptr) operands.row_scale += pixel;
}

Step unpacking_step(const ConvProblem& problem, const StoredSums& sums, const kreg_device& device) {
  const OutputShape filter = whole_output(problem);
  const int64_t runs_per_row = ceil_div(bytes_of(KREG_TYPE_F32, filter.columns), run_bytes);
  const int64_t runs = runs_per_row * filter.rows;
  if (runs > max_blocks - helper_threads) throw PluginError(KREG_UNSUPPORTED, "the filter is too large to unpack");
  UnpackFilterParams planned{};
  planned.row_stride = sums.row_stride;
  planned.places = sums.places;
  planned.complex = sums.of_parts;
  planned.runs = static_cast<int>(runs);
  planned.runs_per_row = Divisor(runs_per_row);
  const Launch launch = helper_launch(unpack_filter_rows, device, ceil_div(runs, helper_threads));
  return [=](const Run& run) {
    UnpackFilterParams params = planned;
    params.epilogue = bind_output(problem, filter, {}, StoreMode::general, run.operands, {});
    params.lean = LeanOutput::of(params.epilogue);
    params.sums = reinterpret_cast<const float*>(run.workspace + sums.offset);
    launch(params, run.stream);
  };
}

void announce_weights(const ConvProblem& problem, const Lowering& lowering, Offers& offers) {
  const Lowering::Weights weights =
      lowering.weights_copy() || problem.w_format != 0 ? lowering.weights : Lowering::Weights{};
  offers.set_weights(weights.format, weights.bytes);
}

double operand_bytes(const Lowering& lowering, const Part& part) {
  const Images& images = lowering.images;
  const Matrices& matrices = lowering.matrices;
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const double pixels = std::min(real(images.pixels()), real(volume(part.rows) * images.sizes[3]) * real(part.taps));
  // The pixels of a folded row overlap.
  const double channels =
      std::min(real(images.channels * (images.group_stride == 0 ? 1 : lowering.groups)), real(images.strides[0]));
  return real(bytes_of(images.type, 1)) *
         (pixels * channels + real(matrices.extent * matrices.depth) * real(matrices.taps * lowering.groups));
}

Steps lowered_steps(const ConvProblem& problem, const Lowering& lowering, const Part& largest,
                    const kreg_device& device, const PartPlanner& plan_part) {
  Steps steps = plan_part ? Steps::for_plan() : Steps{};
  WorkspaceLayout& workspace = steps.workspace;
  add_input_copies(steps, device, {lowering.matrices_operand(), lowering.matrices.copy},
                   {lowering.images_operand(), lowering.images.copy});

  std::array<size_t, 2> offsets{};  // of the sums for zero points
  const bool corrected = needs_correction(problem);
  if (corrected) {
    const SumWindowsParams sums = sums_of(problem, lowering, largest);
    offsets = {workspace.take(bytes_of(KREG_TYPE_S32, sums.images.count)),
               workspace.take(bytes_of(KREG_TYPE_S32, sums.filters.count))};
    steps.us += static_cast<double>(lowering.parts()) * helper_us(device, operand_bytes(lowering, largest));
  }
  int64_t output_bytes = lowering.output_copy ? lowering.output_copy->target_bytes() : 0;
  if (lowering.unpacking)
    output_bytes = bytes_of(KREG_TYPE_F32, largest.output.rows * largest.output.columns * lowering.groups);
  const size_t output = workspace.take(output_bytes);

  for (int64_t number = 0; steps.plan && number < lowering.parts(); ++number) {
    const Part part = number == 0 ? largest : lowering.part(number);
    if (corrected) steps.add(correction_step(problem, lowering, part, offsets, device));
    steps.add(product_step(problem, lowering, part, output, plan_part(part, workspace)));
  }

  if (lowering.unpacking) {
    steps.add(copy_us(device, output_bytes), [&] {
      return unpacking_step(problem, {output, largest.output.columns, *lowering.unpacking, is_complex(problem.type)},
                            device);
    });
  } else if (const auto& job = lowering.output_copy) {
    steps.add(copy_us(device, output_bytes), [&] {
      return [copy = copier(*job, device), output](const Run& run) {
        copy(run.workspace + output, run.operands.out, run.stream);
      };
    });
  }
  if (const auto& job = lowering.weights_copy(); job && steps.plan) steps.plan->weights_step = copier(*job, device);
  return steps;
}

}  // namespace kreg
