#include "conv/plan.hpp"

#include "common/host/cost.hpp"
#include "conv/rows.hpp"

namespace kreg {
namespace {

constexpr kreg_scalars plain_scalars;
constexpr int word_bytes = 4;

Launch helper_launch(Rows<NoConfig> rows, const kreg_device& device, int64_t blocks) {
  return {*rows.front().kernel, device, {.blocks = blocks, .threads = helper_threads}};
}

RearrangeParams one_copy(CopyJob job, const void* from, void* to) {
  job.from = from;
  job.to = to;
  return {{job, {}}};
}

// An operand's sums are multiplied by the other one's zero point.
int64_t window_sum_count(const kreg_problem& problem, const Part& part) {
  return problem.b_zero == 0 ? 0 : part.output.rows * part.output.inner_batches;
}

int64_t filter_sum_count(const kreg_problem& problem, const Part& part) {
  return problem.a_zero == 0 ? 0 : part.output.columns * part.output.inner_batches;
}

SumWindowsParams sums_of(const kreg_problem& problem, const Lowering& lowering, const Part& part) {
  const Images& images = lowering.images;
  const Matrices& filters = lowering.matrices;
  SumWindowsParams params{{.is_signed = is_signed_integer(images.type),
                           .count = static_cast<int>(window_sum_count(problem, part)),
                           .per_group = Divisor(part.output.rows),
                           .group_stride = images.group_stride},
                          {.is_signed = is_signed_integer(filters.type),
                           .count = static_cast<int>(filter_sum_count(problem, part)),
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

template <class Pointer>
Pointer* advanced(Pointer* pointer, kreg_type type, int64_t elements) {
  using Byte = std::conditional_t<std::is_const_v<Pointer>, const std::byte, std::byte>;
  return pointer == nullptr ? nullptr : static_cast<Byte*>(pointer) + bytes_of(part_type(type), elements);
}

}  // namespace

HelperCosts::HelperCosts(const kreg_problem& problem, const Lowering& lowering, const Part& largest,
                         const kreg_device& device) {
  if (lowering.images.copy) images_offset = layout.take(copy_bytes(*lowering.images.copy));
  if (lowering.matrices.copy) matrices_offset = layout.take(copy_bytes(*lowering.matrices.copy));
  if (layout.bytes() > 0) us += helper_us(device, 2.0 * static_cast<double>(layout.bytes()));

  if (needs_correction(problem)) {
    if (window_sum_count(problem, largest) > INT32_MAX / 2)
      throw std::length_error("there are too many windows to sum");
    window_sums_offset = layout.take(bytes_of(KREG_TYPE_S32, window_sum_count(problem, largest)));
    filter_sums_offset = layout.take(bytes_of(KREG_TYPE_S32, filter_sum_count(problem, largest)));
    us += static_cast<double>(lowering.parts()) * helper_us(device, operand_bytes(lowering, largest));
  }
  if (lowering.unpacking) {
    const int64_t bytes = bytes_of(KREG_TYPE_F32, largest.output.rows * largest.output.columns * lowering.groups);
    output_offset = layout.take(bytes);
    us += helper_us(device, 2.0 * static_cast<double>(bytes));
  }
  if (lowering.output_copy) {
    output_offset = layout.take(copy_bytes(*lowering.output_copy));
    us += helper_us(device, 2.0 * static_cast<double>(copy_bytes(*lowering.output_copy)));
  }
  us += static_cast<double>(lowering.parts() - 1) * helper_us(device, 0);
}

void announce_weights(const kreg_problem& problem, const Lowering& lowering, Offers& offers) {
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

LoweredPlan::LoweredPlan(const kreg_problem& problem, const Lowering& lowering, const HelperCosts& costs,
                         const kreg_device& device)
    : problem_(problem), lowering_(lowering), costs_(costs) {
  const int64_t blocks =
      int64_t{lowering.images.copy.value_or(CopyJob{}).blocks} + lowering.matrices.copy.value_or(CopyJob{}).blocks;
  if (blocks > 0) rearrange_ = helper_launch(rearrange_rows, device, blocks);
  if (const auto& copy = lowering.weights_copy()) copy_weights_ = helper_launch(rearrange_rows, device, copy->blocks);
  if (lowering.output_copy) copy_output_ = helper_launch(rearrange_rows, device, lowering.output_copy->blocks);

  if (lowering.unpacking) {
    filter_shape_ = whole_output(problem);
    const int64_t runs_per_row = ceil_div(bytes_of(KREG_TYPE_F32, filter_shape_.columns), run_bytes);
    const int64_t runs = runs_per_row * filter_shape_.rows;
    if (runs > max_blocks - helper_threads) throw PluginError(KREG_UNSUPPORTED, "the filter is too large to unpack");
    unpacking_.row_stride = lowering.part(0).output.columns;
    unpacking_.places = *lowering.unpacking;
    unpacking_.complex = is_complex(problem.type);
    unpacking_.runs = static_cast<int>(runs);
    unpacking_.runs_per_row = Divisor(runs_per_row);
    unpack_filter_ = helper_launch(unpack_filter_rows, device, ceil_div(runs, helper_threads));
  }
}

void LoweredPlan::add_part(const Part& part, const OutputStage& output, Product product, const kreg_device& device) {
  PlannedPart& planned = parts_.emplace_back(PlannedPart{part, output, std::move(product), {}, {}});
  if (!needs_correction(problem_)) return;
  planned.sums = sums_of(problem_, lowering_, part);
  const int64_t warps = int64_t{planned.sums.images.count} + planned.sums.filters.count;
  planned.sum_windows = helper_launch(sum_windows_rows, device, ceil_div(warps, helper_threads / warp_size));
}

void LoweredPlan::run(const kreg_operands& operands, std::byte* workspace, void* stream) const {
  const LoadedInputs inputs = load(operands, workspace, stream);
  for (const PlannedPart& planned : parts_) {
    const Correction correction =
        planned.sum_windows ? correct(planned, inputs, *operands.scalars, workspace, stream) : Correction{};
    const kreg_operands outputs = outputs_of(planned.part, operands, workspace);
    const EpilogueParams epilogue = planned.output.begin(outputs, correction, workspace, stream);
    planned.product(inputs, epilogue, stream);
    planned.output.end(epilogue, outputs, stream);
  }
  if (unpack_filter_) unpack(operands, workspace, stream);
  if (lowering_.output_copy)
    copy_output_(one_copy(*lowering_.output_copy, workspace + costs_.output_offset, operands.out), stream);
}

void LoweredPlan::prepare_weights(const void* weights, void* prepared, void* stream) const {
  const std::optional<CopyJob>& copy = lowering_.weights_copy();
  if (!copy)
    throw PluginError(KREG_INVALID, "this plan takes prepared weights: prepare them with one that has no w_format");
  copy_weights_(one_copy(*copy, weights, prepared), stream);
}

LoadedInputs LoweredPlan::load(const kreg_operands& operands, std::byte* workspace, void* stream) const {
  LoadedInputs inputs{operands.a, operands.b};
  if (lowering_.images_are_b) std::swap(inputs.images, inputs.matrices);
  if (!rearrange_) return inputs;

  RearrangeParams params;
  const auto redirect = [&](const std::optional<CopyJob>& copy, CopyJob& job, const void*& input, size_t offset) {
    if (!copy) return;
    job = *copy;
    job.from = input;
    input = job.to = workspace + offset;
  };
  // The images go last, so that most of what L2 still holds is theirs.
  redirect(lowering_.matrices.copy, params.jobs[0], inputs.matrices, costs_.matrices_offset);
  redirect(lowering_.images.copy, params.jobs[1], inputs.images, costs_.images_offset);
  params.jobs[1].gathering.padding_word = (static_cast<uint32_t>(operands.scalars->a_zero) & 0xffU) * 0x01010101U;
  rearrange_(params, stream);
  return inputs;
}

// sum((a - x)(b - y)) = sum(ab) - y sum(a) - x sum(b) + kxy, where the padding of a holds x.
Correction LoweredPlan::correct(const PlannedPart& planned, const LoadedInputs& inputs, const kreg_scalars& scalars,
                                std::byte* workspace, void* stream) const {
  SumWindowsParams params = planned.sums;
  params.images.from = inputs.images;
  params.filters.from = inputs.matrices;
  if (params.images.count > 0) params.images.sums = reinterpret_cast<int32_t*>(workspace + costs_.window_sums_offset);
  if (params.filters.count > 0) params.filters.sums = reinterpret_cast<int32_t*>(workspace + costs_.filter_sums_offset);
  planned.sum_windows(params, stream);

  const auto term = [](int32_t* sums, const View& view, int32_t zero) {
    return Term{.tensor = {sums, view, KREG_TYPE_S32}, .factor = {.s32 = -zero}};
  };
  return {.offset = wrapped(planned.part.taps * lowering_.terms_per_tap * scalars.a_zero * scalars.b_zero),
          .row_term = term(params.images.sums, row_sums_view(planned.part.output), scalars.b_zero),
          .column_term = term(params.filters.sums, {.column_stride = 1}, scalars.a_zero)};
}

kreg_operands LoweredPlan::outputs_of(const Part& part, kreg_operands operands, std::byte* workspace) const {
  if (lowering_.unpacking) return {.out = workspace + costs_.output_offset, .scalars = &plain_scalars};
  if (lowering_.output_copy) operands.out = workspace + costs_.output_offset;
  operands.out = advanced(operands.out, problem_.out_type, part.first_element);
  operands.c = advanced(operands.c, problem_.c_type, part.first_element);
  operands.mask = advanced(operands.mask, problem_.out_type, part.first_element);
  operands.pre_activation = advanced(operands.pre_activation, problem_.out_type, part.first_element);
  if (operands.row_scale != nullptr) operands.row_scale += part.first_pixel;
  return operands;
}

void LoweredPlan::unpack(const kreg_operands& operands, std::byte* workspace, void* stream) const {
  UnpackFilterParams params = unpacking_;
  params.epilogue = bind_output(problem_, filter_shape_, {}, StoreMode::general, operands, {});
  params.sums = reinterpret_cast<const float*>(workspace + costs_.output_offset);
  unpack_filter_(params, stream);
}

}  // namespace kreg
