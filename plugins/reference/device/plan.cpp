#include <algorithm>

#include "common/sdk/launch.hpp"
#include "reference/device/device.hpp"
#include "reference/device/schedule.hpp"

namespace kreg::reference {
namespace {

Launch make_launch(const Kernel& kernel, const kreg_device& device, int64_t blocks) {
  return {kernel, device, {.blocks = std::min(blocks, max_blocks), .threads = block_threads, .dependent = false}};
}

template <class Operation>
class DevicePlan final : public Plan {
 public:
  DevicePlan(const kreg_problem& problem, const kreg_device& device, const Schedule& schedule)
      : problem_(problem),
        schedule_(schedule),
        sum_(make_launch(*schedule.row->kernel, device, schedule.tiles() * schedule.slices)) {
    const Extents& extents = schedule.extents;
    if (schedule.slices > 1) {
      join_slices_ =
          make_launch(*row_for(join_slices_rows, problem).kernel, device, pieces(extents.results(), block_threads));
    }
    if (schedule.column_sums) {
      sum_columns_ = make_launch(*column_sums_rows.front().kernel, device,
                                 pieces(extents.batches * extents.columns, block_threads));
    }
  }

  void run(const kreg_operands& operands, std::byte* workspace, void* stream) const override {
    double* values = sum_columns_ ? reinterpret_cast<double*>(workspace + schedule_.partial_bytes()) : nullptr;
    const SlicedContraction<Operation> params{{problem_, operands, values}, schedule_.slices, workspace};
    sum_(params, stream);
    if (join_slices_) join_slices_(params, stream);
    if (sum_columns_) sum_columns_(ColumnSums::of(problem_, schedule_.extents, values, operands.column_sums), stream);
  }

 private:
  kreg_problem problem_;
  Schedule schedule_;
  Launch sum_;
  Launch join_slices_;
  Launch sum_columns_;
};

}  // namespace

std::unique_ptr<Plan> plan_on_device(const kreg_problem& problem, const kreg_device& device,
                                     const kreg_candidate& candidate) {
  Schedule schedule(problem);
  schedule.slices = candidate.variant;
  if (is_special(sum_kind(problem))) return std::make_unique<DevicePlan<SpecialGemm>>(problem, device, schedule);
  if (problem.op == KREG_OP_GEMM) return std::make_unique<DevicePlan<Gemm>>(problem, device, schedule);
  return std::make_unique<DevicePlan<Conv>>(problem, device, schedule);
}

}  // namespace kreg::reference
