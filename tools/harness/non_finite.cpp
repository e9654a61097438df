#include "harness/non_finite.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace kreg::harness {
namespace {

constexpr std::array<double, 3> spoilers{INFINITY, -INFINITY, NAN};
constexpr int64_t many_lines = 8;  // three plants in each factor then leave over a third of the outputs finite

// The NaN has the least payload, which whatever drops low bits turns into an Inf. e4m3 has only a NaN.
uint64_t code_of(const Format& format, double spoiler) {
  if (!format.has_infinity()) return format.encode(NAN);
  return std::isnan(spoiler) ? format.encode(INFINITY) + 1 : format.encode(spoiler);
}

template <class IndexAlong>
void plant(Planting& planting, kreg_operand operand, const Tensor& tensor, double spoiler, IndexAlong index_along) {
  if (tensor.bytes() == 0 || tensor.format().is_integer()) return;
  int64_t slot = 0;
  for (size_t i = 0; i < tensor.axes().size(); ++i) {
    slot += tensor.axes()[i].offset(index_along(i, tensor.axes()[i].extent));
  }
  planting.push_back({operand, static_cast<size_t>(slot), code_of(tensor.format(), spoiler)});
}

// The outputs fall into about this many sets, of which one element of the factor spoils one.
int64_t lines_of(const Problem& problem, kreg_operand factor) {
  const bool is_a = factor == KREG_OPERAND_A;
  if (problem.op == KREG_OP_GEMM) return is_a ? problem.m : problem.n;
  if (problem.pass == KREG_PASS_WGRAD) return is_a ? problem.c : problem.k;
  if (!is_a) return problem.pass == KREG_PASS_FPROP ? problem.k : problem.c;
  int64_t windows = problem.n * problem.groups;
  for (int i = 0; i < problem.axes; ++i) {
    windows *= std::max<int64_t>(1, kreg_output_size(&problem, i) / problem.filter[i]);
  }
  return windows;
}

// The first plant ends the first line and the second starts the last, so each borders on padding, on the zeros that
// fill a tile, and in memory on a line that must stay finite. The third lies midway, but at an image's side.
void plant_factor(Planting& planting, const Problem& problem, kreg_operand factor) {
  const Tensor tensor(problem, factor);
  if (tensor.bytes() == 0 || (factor == KREG_OPERAND_B && problem.b_layout == KREG_LAYOUT_TILED)) return;
  const bool gemm = problem.op == KREG_OP_GEMM;
  const size_t last_axis = tensor.axes().size() - (is_complex(tensor.type()) ? 2 : 1);
  const auto runs_along_line = [&](size_t axis) {
    if (!gemm) return axis > 0;
    return axis > last_axis || axis == (factor == KREG_OPERAND_A ? last_axis : last_axis - 1);
  };
  const int64_t count = std::clamp<int64_t>(lines_of(problem, factor) - 1, 1, spoilers.size());
  for (int64_t i = 0; i < count; ++i) {
    plant(planting, factor, tensor, spoilers.at(i), [&](size_t axis, int64_t extent) -> int64_t {
      if (i == 2) return !gemm && axis == last_axis ? extent - 1 : extent / 2;
      return runs_along_line(axis) == (i == 0) ? extent - 1 : 0;
    });
  }
}

// Away from the lines that the factors spoil, and from each other.
void plant_epilogue(Planting& planting, const Problem& problem) {
  const auto at_seventh = [](int64_t seventh) { return [=](size_t, int64_t extent) { return extent * seventh / 7; }; };
  const Tensor c(problem, KREG_OPERAND_C);
  plant(planting, KREG_OPERAND_C, c, INFINITY, at_seventh(1));
  plant(planting, KREG_OPERAND_C, c, -INFINITY, at_seventh(2));
  plant(planting, KREG_OPERAND_C, c, NAN, at_seventh(5));
  plant(planting, KREG_OPERAND_MASK, Tensor(problem, KREG_OPERAND_MASK), NAN, at_seventh(3));
  if (const Tensor bias(problem, KREG_OPERAND_BIAS); bias.count() >= many_lines) {
    plant(planting, KREG_OPERAND_BIAS, bias, -INFINITY, at_seventh(6));
  }
}

// Factors that turn out to be 0 must keep the plants from the output.
Planting with_zero_factors(Planting planting, const Problem& problem) {
  for (const kreg_operand factor : {KREG_OPERAND_DEVICE_ALPHA, KREG_OPERAND_DEVICE_BETA}) {
    const Tensor number(problem, factor);
    for (size_t part = 0; part < number.slots(); ++part) planting.push_back({factor, part, number.format().encode(0)});
  }
  return planting;
}

// A kernel may take the zero point off a sum of activations, and a gate may underflow, so an Inf can become a NaN.
void keep_to_nans(Planting& planting, const Problem& problem) {
  if (problem.b_layout != KREG_LAYOUT_TILED && problem.gate == KREG_GATE_NONE) return;
  for (Plant& each : planting) each.code = code_of(format_of(operand_type(problem, each.operand)), NAN);
}

// A convolution's kernel may repair a sum in one thread, so there the length of the sums matters as well.
bool is_small(const Problem& problem) {
  constexpr double most_operations = 0x1p28;
  constexpr int64_t most_terms = 2048;
  return operation_count(problem) <= most_operations &&
         (problem.op == KREG_OP_GEMM || terms_per_output(problem) <= most_terms);
}

}  // namespace

std::vector<Planting> plantings(const Problem& problem) {
  if (!is_small(problem)) return {};
  const bool apart = std::min(lines_of(problem, KREG_OPERAND_A), lines_of(problem, KREG_OPERAND_B)) < many_lines;
  std::vector<Planting> all(apart ? 2 : 1);
  plant_factor(all.front(), problem, KREG_OPERAND_A);
  plant_factor(all.back(), problem, KREG_OPERAND_B);
  plant_epilogue(all.back(), problem);
  for (Planting& planting : all) keep_to_nans(planting, problem);
  std::erase_if(all, [](const Planting& planting) { return planting.empty(); });
  if (problem.device_scalars != 0 && !all.empty()) all.push_back(with_zero_factors(all.back(), problem));
  return all;
}

}  // namespace kreg::harness
