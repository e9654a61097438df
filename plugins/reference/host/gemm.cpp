#include "reference/definition/special.hpp"
#include "reference/host/tiles.hpp"

namespace kreg::reference {

void gemm_on_host(const kreg_problem& problem, const kreg_operands& operands, int threads) {
  const SumKind kind = sum_kind(problem);
  if (!is_special(kind)) return run_on_host<Gemm>(problem, operands, threads);
  const Contraction<SpecialGemm> job(problem, operands, nullptr);
  if (kind == SumKind::gated) return run_tiles<Arithmetic<SumKind::gated>>(job, threads);
  run_tiles<Arithmetic<SumKind::special>>(job, threads);
}

}  // namespace kreg::reference
