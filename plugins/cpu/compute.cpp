// A candidate's variant is the number of slices that its depth is cut into.
#include "cpu/compute.hpp"

#include "common/sdk/pointer_arrays.hpp"
#include "cpu/plan/depthwise.hpp"
#include "cpu/plan/geometry.hpp"
#include "cpu/plan/lowering.hpp"
#include "cpu/plan/overlap.hpp"
#include "cpu/plan/product.hpp"
#include "cpu/plan/small.hpp"
#include "cpu/plan/special.hpp"

namespace kreg::cpu {
namespace {

constexpr int64_t most_phases = 4096;

const char* why_not_served(const kreg_problem& problem) {
  const auto among = [](kreg_type type, std::initializer_list<kreg_type> types) {
    return std::find(types.begin(), types.end(), type) != types.end();
  };
  for (const kreg_type type : {problem.type, problem.b_type}) {
    if (!is_special(problem) && !among(type, {KREG_TYPE_F16, KREG_TYPE_BF16, KREG_TYPE_TF32, KREG_TYPE_F32,
                                              KREG_TYPE_F64, KREG_TYPE_S8, KREG_TYPE_U8})) {
      return "the inputs must be f16, bf16, tf32, f32, f64, s8 or u8, or fp8 in a gemm with one head";
    }
  }
  for (const kreg_type type : {problem.out_type, problem.c_type, problem.bias}) {
    if (problem.type == KREG_TYPE_F64 && !among(type, {KREG_TYPE_NONE, KREG_TYPE_F32, KREG_TYPE_F64})) {
      return "with f64 inputs, the output, C and the bias must be f64 or f32";
    }
    if (problem.type != KREG_TYPE_F64 && type == KREG_TYPE_F64) return "an f64 output, C or bias needs f64 inputs";
  }
  if (problem.device_scalars != 0 && problem.out_type == KREG_TYPE_S32) return "an s32 output takes no device_scalars";
  return nullptr;
}

template <class Config>
bool fits(const HostRow<Config>& row, const kreg_problem& problem, const kreg_device& device) {
  return row.kernel->serves(device) && row.config.sum == accumulator_type(problem.type);
}

template <class Config, class Job>
kreg_candidate candidate_of(const HostRow<Config>& row, const Schedule<Job>& schedule, int64_t slices) {
  return {.kernel = row.kernel->info.name,
          .variant = slices,
          .workspace_bytes = schedule.workspace_bytes,
          .estimated_us = schedule.estimated_us(),
          .built = row.run != nullptr};
}

// The split that the problem asks for, as far as its workspace goes; or else none, which needs no workspace, and the
// best one if it is faster.
void offer_products(const kreg_problem& problem, const Processor& processor, std::span<const Product> products,
                    Method method, const HostRow<ProductConfig>& row, Offers& offers) {
  const auto with_slices = [&](int64_t slices) {
    return candidate_of(row, schedule_products(products, Formats::of(problem), method, row.config, processor, slices),
                        slices);
  };
  const int64_t depth = products.size() == 1 ? products.front().depth : 0;
  const int64_t slice_bytes = bytes_per_slice(products.front(), row.config);
  const int64_t room = problem.max_workspace == KREG_AUTO ? INT64_MAX : problem.max_workspace / slice_bytes;
  if (problem.split_k != KREG_AUTO) {
    return offers.add(with_slices(std::max<int64_t>(std::min({problem.split_k, depth / row.config.lanes(), room}), 1)));
  }
  kreg_candidate best = with_slices(1);
  offers.add(best);
  for (int slices = 2; slices <= std::min<int64_t>({processor.threads, depth / row.config.tile.k, room}); ++slices) {
    if (processor.threads % slices != 0) continue;
    const kreg_candidate split = with_slices(slices);
    if (split.estimated_us < best.estimated_us) best = split;
  }
  if (best.variant > 1) offers.add(best);
}

template <class Config>
const HostRow<Config>* row_named(HostRows<Config> rows, const kreg_candidate& candidate) {
  const auto found = std::find_if(
      rows.begin(), rows.end(), [&](const HostRow<Config>& row) { return row.kernel->info.name == candidate.kernel; });
  return found == rows.end() ? nullptr : &*found;
}

}  // namespace

const kreg_kernel_info* Compute::kernel_at(size_t index) { return generated_kernel_at(index); }

void Compute::offer(const kreg_problem& problem, const kreg_device& device, Offers& offers) {
  if (const char* reason = why_not_served(problem)) return offers.decline(reason);
  if (problem.pointer_arrays != 0) return offer(one_of_batch(problem), device, offers);
  const Processor processor(device);
  if (is_special(problem)) {
    for (const auto& row : special_rows) {
      if (fits(row, problem, device))
        offers.add(candidate_of(row, schedule_special(problem, row.config, processor), 1));
    }
    return;
  }
  for (const auto& row : overlap_rows) {
    if (!fits(row, problem, device)) continue;
    if (const auto schedule = schedule_overlap(problem, row.config, processor)) {
      offers.add(candidate_of(row, *schedule, 1));
    }
  }
  if (problem.op != KREG_OP_GEMM && count_phases(problem) > most_phases) {
    return offers.decline("the strides of this dgrad are too long");
  }
  if (problem.op == KREG_OP_DWCONV && suits_depthwise(problem)) {
    for (const auto& row : depthwise_rows) {
      if (!fits(row, problem, device) || (row.config.is_direct && !can_go_direct(problem))) continue;
      offers.add(candidate_of(row, schedule_depthwise(problem, row.config, processor), 1));
    }
    return;
  }

  const std::vector<Product> products = products_of(problem);
  const kreg_op op = problem.op == KREG_OP_GEMM ? KREG_OP_GEMM : KREG_OP_CONV;
  for (const auto& row : packed_rows) {
    if (row.config.op == op && fits(row, problem, device)) {
      offer_products(problem, processor, products, Method::packed, row, offers);
    }
  }
  for (const auto& row : streamed_rows) {
    if (row.config.op == op && fits(row, problem, device) && can_stream(products.front(), row.config)) {
      offer_products(problem, processor, products, Method::streamed, row, offers);
    }
  }
  if (problem.split_k > 1) return;
  for (const auto& row : small_rows) {
    if (row.config.op != op || !fits(row, problem, device)) continue;
    if (const auto schedule = schedule_small(products.front(), Formats::of(problem), row.config, processor)) {
      offers.add(candidate_of(row, *schedule, 1));
    }
  }
}

std::unique_ptr<Plan> Compute::plan(const kreg_problem& problem, const kreg_device& device,
                                    const kreg_candidate& candidate) {
  if (problem.pointer_arrays != 0) {
    return std::make_unique<EachOfBatch>(plan(one_of_batch(problem), device, candidate), problem.batch);
  }
  const Processor processor(device);
  if (const auto* row = row_named(depthwise_rows, candidate)) {
    return std::make_unique<ScheduledPlan<DepthwiseJob>>(schedule_depthwise(problem, row->config, processor), row->run);
  }
  if (const auto* row = row_named(special_rows, candidate)) {
    return std::make_unique<ScheduledPlan<SpecialJob>>(schedule_special(problem, row->config, processor), row->run);
  }
  if (const auto* row = row_named(overlap_rows, candidate)) {
    return std::make_unique<ScheduledPlan<OverlapJob>>(schedule_overlap(problem, row->config, processor).value(),
                                                       row->run);
  }
  if (const auto* row = row_named(small_rows, candidate)) {
    return std::make_unique<ScheduledPlan<ProductJob>>(
        schedule_small(products_of(problem).front(), Formats::of(problem), row->config, processor).value(), row->run);
  }
  const auto* packed = row_named(packed_rows, candidate);
  const auto* row = packed != nullptr ? packed : row_named(streamed_rows, candidate);
  return std::make_unique<ScheduledPlan<ProductJob>>(
      schedule_products(products_of(problem), Formats::of(problem),
                        packed != nullptr ? Method::packed : Method::streamed, row->config, processor,
                        candidate.variant),
      row->run);
}

std::string Compute::describe(const kreg_candidate& candidate) {
  return candidate.variant > 1 ? std::to_string(candidate.variant) + " slices" : "";
}

}  // namespace kreg::cpu
