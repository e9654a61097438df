#include "terms.hpp"

namespace kreg::test {

Terms::Terms(const Problem& problem) : pass_(problem.pass) {
  const int64_t group_c = problem.c / problem.groups;
  const int64_t group_k = problem.k / problem.groups;
  for (int64_t n = 0; n < problem.n; ++n) {
    for (int64_t k = 0; k < problem.k; ++k) {
      for (int64_t c = 0; c < group_c; ++c) meet(0, {n, k / group_k * group_c + c}, {k, c}, {n, k});
    }
  }
  for (int axis = 0; axis < 2; ++axis) {
    for (int64_t y = 0; y < kreg_output_size(&problem, axis); ++y) {
      for (int64_t tap = 0; tap < problem.filter[axis]; ++tap) {
        const int64_t x = y * problem.stride[axis] - problem.pad[axis] + tap * problem.dilation[axis];
        if (x >= 0 && x < problem.size[axis]) meet(1 + axis, {x, 0}, {tap, 0}, {y, 0});
      }
    }
  }
}

double Terms::count(At output) const {
  size_t count = 1;
  for (size_t which = 0; which < partners_.size(); ++which) count *= partners(output, which, KREG_OPERAND_A).size();
  return static_cast<double>(count);
}

bool Terms::include(At output, kreg_operand factor, At element) const {
  for (size_t which = 0; which < partners_.size(); ++which) {
    if (!partners(output, which, factor).contains(part_of(element, which))) return false;
  }
  return true;
}

Terms::Part Terms::part_of(At place, size_t which) {
  return which == 0 ? Part{place[0], place[1]} : Part{place[1 + which], 0};
}

void Terms::meet(size_t which, Part x, Part w, Part y) {
  const Part output = pass_ == KREG_PASS_FPROP ? y : (pass_ == KREG_PASS_DGRAD ? x : w);
  auto& [in_a, in_b] = partners_.at(which)[output];
  in_a.insert(pass_ == KREG_PASS_DGRAD ? y : x);
  in_b.insert(pass_ == KREG_PASS_WGRAD ? y : w);
}

const std::set<Terms::Part>& Terms::partners(At output, size_t which, kreg_operand factor) const {
  static const Partners none;
  const auto found = partners_.at(which).find(part_of(output, which));
  return (found == partners_.at(which).end() ? none : found->second).at(factor);
}

}  // namespace kreg::test
