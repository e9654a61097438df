#include "reference/definition/gemm.hpp"

#include "reference/host/tiles.hpp"

namespace kreg::reference {

void gemm_on_host(const kreg_problem& problem, const kreg_operands& operands, int threads) {
  run_on_host<Gemm>(problem, operands, threads);
}

}  // namespace kreg::reference
