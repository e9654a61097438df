#include "reference/definition/conv.hpp"

#include "reference/host/tiles.hpp"

namespace kreg::reference {

void conv_on_host(const kreg_problem& problem, const kreg_operands& operands, int threads) {
  run_on_host<Conv>(problem, operands, threads);
}

}  // namespace kreg::reference
