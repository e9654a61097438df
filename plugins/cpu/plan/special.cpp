#include "cpu/plan/special.hpp"

namespace kreg::cpu {

bool is_special(const kreg_problem& problem) {
  if (is_fp8(problem.type)) return problem.op == KREG_OP_GEMM && problem.heads == 1;
  return problem.scale_type != KREG_TYPE_NONE || problem.gate != KREG_GATE_NONE || problem.ragged != KREG_RAGGED_NONE;
}

Schedule<SpecialJob> schedule_special(const kreg_problem& problem, const SpecialConfig& config,
                                      const Processor& processor) {
  constexpr double cycles_per_decoded_vector = 2;
  constexpr int64_t tasks_per_thread = 4;  // so that uneven experts even out

  // Of an average batch.
  const int64_t rows = problem.ragged == KREG_RAGGED_M ? ceil_div(problem.m, problem.batch) : problem.m;
  const int64_t depth = problem.ragged == KREG_RAGGED_K ? ceil_div(problem.k, problem.batch) : problem.k;
  const int64_t row_blocks = ceil_div(rows, SpecialScratch::most_rows);
  const double cycles =
      static_cast<double>(problem.batch * problem.n * depth) *
      (static_cast<double>(rows) / Processor::products_per_cycle(config.vector_bytes, config.lanes()) +
       static_cast<double>(row_blocks) * cycles_per_decoded_vector / config.lanes());
  const int threads = processor.threads_for(cycles);

  SpecialJob job{
      .problem = problem, .formats = Formats::of(problem), .row_blocks = row_blocks, .column_blocks = 1, .scratch = {}};
  const int64_t fewest = ceil_div(problem.n, SpecialScratch::most_columns);
  const int64_t wanted = threads > 1 ? ceil_div(tasks_per_thread * threads, job.tasks()) : 1;
  job.column_blocks = std::max(fewest, std::min(wanted, ceil_div(job.out_columns(), config.tile.n)));
  return {{{job, threads, Processor::cycles_of(job.tasks(), threads, cycles / static_cast<double>(job.tasks()))}}};
}

}  // namespace kreg::cpu
