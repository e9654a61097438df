// The rules of the collectives.
#include <cmath>

#include "src/ops/collective/operation.hpp"
#include "src/ops/resolver.hpp"
#include "src/ops/types.hpp"

namespace kreg::core {
namespace {

void check_scalar(const Resolver& resolver) {
  const kreg_problem& problem = resolver.problem();
  if (problem.scalar == 1) return;
  resolver.require(problem.reduction == KREG_REDUCTION_PREMULSUM, "scalar", "is only for premulsum");
  const bool whole = std::trunc(problem.scalar) == problem.scalar && std::abs(problem.scalar) < 0x1p63;
  resolver.require(whole || contains(float_types, problem.type), "scalar", "must be whole for an integer type");
}

}  // namespace

void collective::resolve(Resolver& resolver) {
  const kreg_problem& problem = resolver.problem();
  resolver.require_given(problem.ranks, "ranks");
  resolver.require_given(problem.elements, "elements");
  resolver.require_one_of(contains(reductions, problem.op) ? reducible_types : movable_types, problem.type, "type", {});
  resolver.require(problem.root < problem.ranks, "root", "must be less than ranks, which is ", problem.ranks);
  check_scalar(resolver);

  const auto elements = [&](kreg_op of_all_ranks) {
    return resolver.times(problem.elements, problem.op == of_all_ranks ? problem.ranks : 1, "elements");
  };
  resolver.place(KREG_OPERAND_A, elements(KREG_OP_REDUCE_SCATTER), "elements");
  resolver.place(KREG_OPERAND_OUT, elements(KREG_OP_ALL_GATHER), "elements");
}

}  // namespace kreg::core
