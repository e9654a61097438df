#include "gemm_quantized/inputs.hpp"

#include <algorithm>

#include "common/plan/copies.hpp"
#include "common/sdk/tensor_maps.hpp"

namespace kreg {
namespace {

Decoding decoding_of(const kreg_problem& problem) {
  switch (problem.b_type) {
    case KREG_TYPE_U4: return problem.group_offset == KREG_GROUP_OFFSET_ZERO ? Decoding::u4_less_zero : Decoding::u4;
    case KREG_TYPE_S8: return Decoding::s8;
    case KREG_TYPE_E4M3: return Decoding::e4m3;
    case KREG_TYPE_E2M1: return problem.type == KREG_TYPE_BF16 ? Decoding::e2m1 : Decoding::table;
    default: return Decoding::table;
  }
}

// A single group also covers the padding, up to the end of any stage.
int64_t group_atoms(const kreg_problem& problem) {
  const bool single = problem.group_size >= problem.k;
  return (single ? round_up(problem.k + 1, step_depth) : problem.group_size) / atom_depth;
}

int shortcut_of(const kreg_problem& problem) {
  const bool usual_groups = (group_atoms(problem) == 1) == (problem.scale_type == KREG_TYPE_E4M3);
  if (!usual_groups || problem.group_offset == KREG_GROUP_OFFSET_MIN) return shortcuts;
  int shortcut = 0;
  while (shortcut < shortcuts && usual_scale_type(problem.type, decoding_of(problem), shortcut) != problem.scale_type)
    ++shortcut;
  return shortcut;
}

// Gives the copy that an input needs, if any, and then describes that copy instead. `step` lies between a line's
// elements, and `unit` counts those that must stay together.
std::optional<Copy> repack(InputLines& input, int64_t step, int64_t unit, int align) {
  const auto fits = [&](int64_t count) { return count % unit == 0 && count < tma_max_stride_bytes / 4; };
  if (input.lines == 1) input.stride = round_up(input.length, unit);
  if (input.batch_stride == 0 || input.batches == 1) input.batches = 1, input.batch_stride = 0;
  if (step == 1 && align >= tma_alignment && fits(input.length) && fits(input.stride) && fits(input.batch_stride))
    return {};

  const int64_t length = round_up(input.length, unit);
  const Copy copy =
      plan_copy({input.type, align}, {strided_axis(length, step, input.length), strided_axis(input.lines, input.stride),
                                      strided_axis(input.batches, input.batch_stride)});
  input.length = input.stride = length;
  input.batch_stride = input.batches > 1 ? length * input.lines : 0;
  return copy;
}

}  // namespace

QuantizedInputs::QuantizedInputs(const kreg_problem& problem, const kreg_device& device, Steps& steps)
    : depth(problem.alpha == 0 ? 0 : problem.k),
      format{.decoding = decoding_of(problem),
             .scale_type_bit = 1U << problem.scale_type,
             .offset = problem.group_offset,
             .zero = 0,
             .group_atoms = Divisor(group_atoms(problem)),
             .shortcut = shortcut_of(problem),
             .straddles_steps = group_atoms(problem) % step_atoms != 0 && step_atoms % group_atoms(problem) != 0} {
  const bool by_rows = problem.a_layout == KREG_LAYOUT_ROW;
  const int64_t rows = problem.a_rows > 0 ? problem.a_rows : problem.m;
  tokens = {problem.type, depth, rows, problem.batch, by_rows ? problem.lda : 1, problem.a_batch_stride};

  // A line is a strip, in words.
  const int64_t words = kreg_tiled_bytes(kreg_type_bits(problem.b_type), 1, depth) / 4;
  const int64_t strips = ceil_div(problem.n, strip_columns);
  codes = {KREG_TYPE_S32, words, strips, problem.batch, words, words * strips};

  const int64_t groups = ceil_div(depth, std::min(problem.group_size, problem.k + 1));
  const kreg_type scale_bits = kreg_type_bits(problem.scale_type) == 8 ? KREG_TYPE_U8 : problem.scale_type;
  scales = {scale_bits, problem.n, groups, problem.batch, problem.n, problem.n * groups};
  if (problem.group_offset != KREG_GROUP_OFFSET_NONE) offsets = scales;
  if (problem.group_offset == KREG_GROUP_OFFSET_ZERO) offsets.type = KREG_TYPE_U8;
  if (depth == 0) return;

  const auto repack_groups = [&](InputLines& input) {
    return input.lines == 0 ? std::nullopt : repack(input, 1, strip_columns, problem.align);
  };
  add_input_copies(steps, device, {&kreg_operands::b_group_scales, repack_groups(scales)},
                   {&kreg_operands::b_group_offsets, repack_groups(offsets)});
  add_input_copies(steps, device, {&kreg_operands::b, {}},
                   {&kreg_operands::a, repack(tokens, by_rows ? 1 : problem.lda, tma_alignment / 2, problem.align)});
}

}  // namespace kreg
