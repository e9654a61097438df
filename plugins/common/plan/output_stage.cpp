#include "common/plan/output_stage.hpp"

#include <random>

#include "common/plan/cost.hpp"
#include "common/sdk/driver.hpp"

namespace kreg {
namespace {

int sum_bytes(const OutputProblem& problem) { return part_type(problem.type) == KREG_TYPE_F64 ? 8 : 4; }

bool finishes_apart(const Variant& variant) {
  return variant.slices == 0 || variant.apart || variant.splits(SplitMode::parallel);
}

// That the finish helper adds up. In the other modes, the main launch has joined them.
int stored_slices(const Variant& variant) { return variant.mode == SplitMode::parallel ? variant.slices : 1; }

// Whether the output is the sums, merely converted, in plain rows of aligned groups of `count`.
bool takes_plain_sums(const EpilogueParams& params, int count) {
  const View& view = params.out.view;
  const int64_t group_bytes = std::min<int64_t>(bytes_of(params.out.type, count), 16);
  const bool unchanged = params.fast.plain && !params.fast.rectifies && params.alpha.f64 == 1 &&
                         params.out_scale.f64 == 1 && params.alpha_imag.f64 == 0 && params.quantizer.zero == 0;
  return unchanged && params.row_radix.divisors == 0 && params.columns_per_inner_batch == 0 &&
         view.block_shift == View::unblocked && view.vectorizable(count) && params.columns % count == 0 &&
         reinterpret_cast<uintptr_t>(params.out.data) % group_bytes == 0;
}

// Whether the output is laid out as partials are, for a kernel whose fast path is for another type.
bool takes_bare_sums(const EpilogueParams& params, const OutputShape& shape, kreg_type sum_type) {
  const View& view = shape.out;
  const bool one_batch_axis = shape.outer_batches == 1 || shape.inner_batches == 1 ||
                              view.outer_stride == view.inner_stride * shape.inner_batches;
  return params.store == StoreMode::general && params.out.type == sum_type && one_batch_axis &&
         takes_plain_sums(params, 2);
}

uint64_t handover_token() {
  static const uint64_t token = [] {
    std::random_device source;
    return (uint64_t{source()} << 32 | source()) << 8 | uint64_t{1} << 63;
  }();
  return token;
}

// The column sums are finished like a split product whose rows are the batches, and whose slices are the pieces.
OutputShape shape_of_sums(const OutputShape& shape) {
  OutputShape sums;
  sums.rows = shape.batches();
  sums.columns = shape.transposed ? shape.rows : shape.columns;
  sums.out = {.row_strides = {sums.columns}, .column_stride = 1};
  return sums;
}

// Gives a function of the epilogue and a stream, which launches the finish helper.
auto finisher(kreg_type sum_type, const OutputShape& shape, int64_t slices, const kreg_device& device) {
  constexpr int warps = helper_threads / warp_size;
  const int64_t pieces_per_strip = ceil_div(bytes_of(sum_type, shape.columns), piece_bytes);
  const int64_t strips = ceil_div(shape.rows, strip_rows);
  const int64_t pieces = pieces_per_strip * strips * shape.batches();
  if (pieces > max_blocks - warps)
    throw PluginError(KREG_UNSUPPORTED, "the output is too large to finish in one launch");

  int warps_per_piece = 1;
  while (warps_per_piece < warps && warps_per_piece * 2 <= slices &&
         pieces * warps_per_piece < int64_t{device.processors} * warps) {
    warps_per_piece *= 2;
  }
  FinishParams planned{};
  planned.pieces = static_cast<int>(pieces);
  planned.pieces_per_strip = Divisor(pieces_per_strip);
  planned.strips = Divisor(strips);
  planned.inner_batches = Divisor(shape.inner_batches);
  planned.warps_per_piece = warps_per_piece;
  const Launch launch(finish_kernel(sum_type), device,
                      {.blocks = ceil_div(pieces * warps_per_piece, warps), .threads = helper_threads});
  return [=](const EpilogueParams& epilogue, void* stream) {
    FinishParams params = planned;
    params.epilogue = epilogue;
    params.epilogue.split.slices = static_cast<int>(slices);
    const kreg_type type = epilogue.out.type;
    params.plain = (type == KREG_TYPE_F16 || type == KREG_TYPE_BF16 || type == KREG_TYPE_F32) &&
                   epilogue.sums.data == nullptr && takes_plain_sums(epilogue, run_bytes / sizeof(float));
    launch(params, stream);
  };
}

}  // namespace

const Kernel& finish_kernel(kreg_type sum_type) {
  for (const Row<FinishConfig>& row : finish_rows) {
    if (row.config.sum_type == sum_type) return *row.kernel;
  }
  throw PluginError(KREG_INTERNAL, "no finish helper has this type of sums");
}

OutputWorkspace::OutputWorkspace(const OutputProblem& problem, const OutputShape& shape, const Variant& variant,
                                 int64_t warp_tiles, WorkspaceLayout& layout) {
  const int bytes = sum_bytes(problem);
  if (variant.apart || variant.splits(SplitMode::parallel) || variant.splits(SplitMode::serial)) {
    partials.row_stride = round_up(shape.columns * bytes, run_bytes) / bytes;
    partials.batch_stride = partials.row_stride * shape.rows;
    const int64_t slice_elements = partials.batch_stride * shape.batches();
    partials_offset = layout.take(slice_elements * stored_slices(variant) * bytes);
    if (variant.mode == SplitMode::parallel) partials.slice_stride = slice_elements;
    if (variant.mode == SplitMode::serial) {
      turn_counters = 1 + warp_tiles;
      turns_offset = layout.take(turn_counters * int64_t{sizeof(int)});
    }
  }
  if (problem.column_sums) {
    sum_pieces = shape.transposed ? ceil_div(shape.columns * bytes, piece_bytes) : ceil_div(shape.rows, strip_rows);
    sums.row_stride = round_up(shape_of_sums(shape).columns * bytes, run_bytes) / bytes;
    sums.slice_stride = sums.row_stride * shape.batches();
    sums_offset = layout.take(sums.slice_stride * sum_pieces * bytes);
  }
}

void OutputWorkspace::add_tail(const Tail::Shape& tail, int warps, int tile_sums, WorkspaceLayout& layout) {
  handover = {static_cast<int>(tail.first_turn * warps), tail.tiles * warps, tail.shares};
  shares_offset = layout.take(bytes_of(KREG_TYPE_F32, int64_t{tail.tiles} * (tail.shares + 1) * tile_sums));
  counts_offset = layout.take(bytes_of(KREG_TYPE_U64, handover.warp_tiles));
}

int64_t slices_within_cap(const OutputProblem& problem, const OutputShape& shape) {
  if (problem.max_workspace == KREG_AUTO) return INT32_MAX;
  WorkspaceLayout one_slice;
  [[maybe_unused]] const OutputWorkspace sums(problem, shape, {.apart = true}, 0, one_slice);
  return problem.max_workspace / std::max<int64_t>(static_cast<int64_t>(one_slice.bytes()), 1);
}

double output_stage_us(const OutputProblem& problem, const OutputShape& shape, const Variant& variant,
                       const kreg_device& device) {
  const auto sums_bytes = static_cast<double>(shape.rows * shape.columns * shape.batches() * sum_bytes(problem));
  double us = 0;
  if (finishes_apart(variant)) {
    const int slices = stored_slices(variant);
    us += helper_us(device, sums_bytes * (slices + 1)) + slices * costs.common.finish_per_slice +
          (problem.is_fused() ? costs.common.fused_finish : 0);
  }
  if (variant.splits(SplitMode::serial)) us += helper_us(device, 0);
  if (problem.column_sums) us += helper_us(device, sums_bytes / strip_rows);
  return us;
}

OutputStage::OutputStage(const OutputProblem& problem, const kreg_device& device, const OutputShape& shape,
                         const FastPath& fast, const Variant& variant, const OutputWorkspace& workspace)
    : problem_(problem),
      shape_(shape),
      fast_(fast),
      variant_(variant),
      workspace_(workspace),
      mode_(finishes_apart(variant) ? StoreMode::general : store_mode(problem, shape, fast)) {
  const kreg_type sum_type = accumulator_type(problem.type);
  if (finishes_apart(variant)) finish_slices_ = finisher(sum_type, shape, stored_slices(variant), device);
  if (problem.column_sums) {
    const kreg_type real = sum_type == KREG_TYPE_F64 ? KREG_TYPE_F64 : KREG_TYPE_F32;
    const OutputShape sums = shape_of_sums(shape);
    const kreg_scalars plain;
    const EpilogueParams planned = bind_output({real, real}, sums, {}, StoreMode::general, {.scalars = &plain}, {});
    finish_sums_ = [planned, finish = finisher(real, sums, workspace.sum_pieces, device)](
                       const Partials& pieces, void* column_sums, void* stream) {
      EpilogueParams epilogue = planned;
      epilogue.out.data = column_sums;
      epilogue.split.partials = pieces;
      finish(epilogue, stream);
    };
  }
}

EpilogueParams OutputStage::begin(const Run& run) const {
  const auto& [operands, workspace, stream, correction] = run;
  EpilogueParams params = bind_output(problem_, shape_, fast_, mode_, operands, correction);
  params.split = {.slices = variant_.slices,
                  .mode = variant_.mode,
                  .partials = workspace_.partials,
                  .bare = variant_.apart,
                  .handover = workspace_.handover};
  params.split.partials.data = workspace + workspace_.partials_offset;
  if (variant_.shares_tail()) {
    Handover& handover = params.split.handover;
    handover.sums = workspace + workspace_.shares_offset;
    handover.counts = reinterpret_cast<uint64_t*>(workspace + workspace_.counts_offset);
    handover.token = handover_token();
  }
  if (variant_.slices == 1 && !finish_slices_ && !finish_sums_ &&
      takes_bare_sums(params, shape_, accumulator_type(problem_.type))) {
    const View& view = shape_.out;
    params.split.bare = true;
    params.split.partials = {operands.out, 0, shape_.inner_batches > 1 ? view.inner_stride : view.outer_stride,
                             view.row_strides[0]};
  }
  params.split.joins = variant_.slices != 1 || params.split.bare || variant_.shares_tail();
  if (workspace_.turn_counters > 0) {
    params.split.tickets = reinterpret_cast<int*>(workspace + workspace_.turns_offset);
    params.split.turns = params.split.tickets + 1;
    KREG_DRIVER(cuMemsetD32Async, reinterpret_cast<CUdeviceptr>(params.split.tickets), 0, workspace_.turn_counters,
                static_cast<CUstream>(stream));
  }
  if (finish_sums_) {
    params.sums = workspace_.sums;
    params.sums.data = workspace + workspace_.sums_offset;
    params.sums_along_rows = shape_.transposed;
  }
  return params;
}

}  // namespace kreg
