#include "reference/device/schedule.hpp"

#include <algorithm>

#include "common/sdk/launch.hpp"
#include "reference/device/device.hpp"

namespace kreg::reference {
namespace {

constexpr int64_t blocks_to_fill_an_sm = 16;
constexpr int64_t shortest_slice = 1024;
constexpr int64_t most_columns_taken_singly = 4;
// A rough rate, which only has to rank the slicings.
constexpr double block_steps_per_us = 8;

kreg_op kernel_op(const kreg_problem& problem) { return problem.op == KREG_OP_GEMM ? KREG_OP_GEMM : KREG_OP_CONV; }

Extents extents_of(const kreg_problem& problem) {
  if (is_special(sum_kind(problem))) return SpecialGemm(problem).extents();
  return problem.op == KREG_OP_GEMM ? Gemm(problem).extents() : Conv(problem).extents();
}

Rows<Config> form_for(const kreg_problem& problem, const Extents& extents) {
  return problem.op != KREG_OP_GEMM && extents.columns <= most_columns_taken_singly ? column_rows : square_rows;
}

}  // namespace

const Row<Config>& row_for(Rows<Config> rows, const kreg_problem& problem) {
  const auto row = std::find_if(rows.begin(), rows.end(), [&](const Row<Config>& each) {
    return each.config.op == kernel_op(problem) && each.config.sum == sum_kind(problem);
  });
  if (row == rows.end()) throw PluginError(KREG_UNSUPPORTED, "no kernel takes this type in this operation");
  return *row;
}

Schedule::Schedule(const kreg_problem& problem)
    : extents(extents_of(problem)),
      row(&row_for(form_for(problem, extents), problem)),
      sum_bytes(sum_kind(problem) == SumKind::complex ? sizeof(Complex<double>) : sizeof(double)),
      column_sums(problem.column_sums != 0) {}

void offer_on_device(const kreg_problem& problem, const kreg_device& device, Offers& offers) {
  Schedule schedule(problem);
  const Kernel& kernel = *schedule.row->kernel;
  if (!kernel.serves(device)) return offers.decline("the GPU is older than sm_75");

  const int64_t full_grid = blocks_to_fill_an_sm * device.processors;
  const auto offer = [&] {
    const int64_t blocks = schedule.tiles() * schedule.slices;
    const double steps = static_cast<double>(pieces(blocks, full_grid)) *
                         static_cast<double>(pieces(schedule.extents.depth, schedule.slices) + 1);
    offers.add({.kernel = kernel.info.name,
                .variant = schedule.slices,
                .workspace_bytes = schedule.partial_bytes() + schedule.value_bytes(),
                .estimated_us = steps / block_steps_per_us,
                .built = kernel.built_for(device) ? 1 : 0,
                .threads = block_threads,
                .blocks = std::min(blocks, max_blocks)});
  };
  offer();
  if (is_special(sum_kind(problem))) return;  // no kernel joins their slices
  schedule.slices = std::min(full_grid / schedule.tiles(), schedule.extents.depth / shortest_slice);
  if (schedule.slices > 1) offer();
}

}  // namespace kreg::reference
