#include "cpu/plan/overlap.hpp"

#include <cmath>

#include "cpu/plan/geometry.hpp"
#include "cpu/plan/lowering.hpp"
#include "cpu/plan/product.hpp"

namespace kreg::cpu {
namespace {

constexpr int64_t most_canvas_bytes = 8 << 20;
// How many times the least canvas a task may take, whatever the cache. A smaller one would be nearly all margin.
constexpr int64_t room_for_margins = 4;
// The windows sweep over a canvas, so only a band of it need stay in the second cache.
constexpr double canvas_per_cache = 2;

using Blocks = decltype(OverlapJob::blocks);

OverlapJob job_of(const kreg_problem& conv) {
  const int64_t channels = conv.c / conv.groups;
  return {.windows = forward_windows(conv),
          .images = conv.n,
          .groups = conv.groups,
          .channels = channels,
          .filters = conv.k / conv.groups,
          .dy = tensor_of(conv, KREG_OPERAND_A),
          .filter = tensor_of(conv, KREG_OPERAND_B),
          .dx = tensor_of(conv, KREG_OPERAND_OUT),
          .filter_has_channels_last = conv.layout == KREG_LAYOUT_NHWC,
          .canvas_has_channels_last = conv.out_layout == KREG_LAYOUT_NHWC && channels > 1,
          .largest = {.product = {}, .formats = Formats::of(conv), .overlaps = true}};
}

Blocks finest_blocks(const OverlapJob& job) {
  const auto strides = [&](size_t axis) { return ceil_div(job.windows[axis].inputs, job.windows[axis].stride); };
  return {strides(0), strides(1), strides(2), job.channels, job.images};
}

// Its counts bound those of every box: each is the less of the whole axis's, and a block's amid endless windows.
Box largest_box(const OverlapJob& job) {
  Box box = job.box_of(0);
  for (size_t axis = 0; axis < KREG_MAX_AXES; ++axis) {
    Window endless = job.windows[axis];
    endless.origin -= round_up(endless.reach(), endless.stride);
    endless.outputs = INT64_MAX;
    Footprint& part = box.axes[axis];
    part = Footprint::of(endless, part.dx);
    const Footprint whole = Footprint::of(job.windows[axis], {0, endless.inputs});
    part.dy.count = std::max<int64_t>(std::min(part.dy.count, whole.dy.count), 1);
    part.canvas.count = std::min(part.canvas.count, whole.canvas.count);
  }
  return box;
}

double canvas_numbers(const Box& box) {
  auto numbers = static_cast<double>(box.images.count * box.channels.count);
  for (const Footprint& part : box.axes) numbers *= static_cast<double>(part.canvas.count);
  return numbers;
}

Tensor canvas_of(const Box& box, bool channels_last) {
  Tensor canvas;
  int64_t step = channels_last ? box.channels.count : 1;
  for (size_t axis = KREG_MAX_AXES; axis-- > 0;) {
    canvas.axes[axis] = {{step}};
    step *= box.axes[axis].canvas.count;
  }
  canvas.channel = {{channels_last ? 1 : step}};
  canvas.image = {{channels_last ? step : step * box.channels.count}};
  return canvas;
}

double adding_cycles(const Product& product, const ProductConfig& config) {
  constexpr double per_row = 12;  // it may wait for the last one's stores
  constexpr double per_run = 3;
  constexpr double per_vector = 5;  // by way of the strip
  constexpr double per_scalar = 1.2;
  const int64_t run = product.result.columns.digits[0].extent;
  const double adding = adds_by_vectors(product.result.columns)
                            ? static_cast<double>(ceil_div(run, config.lanes())) * per_vector
                            : static_cast<double>(run) * per_scalar;
  return static_cast<double>(product.rows) *
         (per_row + static_cast<double>(product.columns) / static_cast<double>(run) * (per_run + adding));
}

// Where a box has only some of a pixel's channels, memory still moves whole lines.
double writing_cycles(const OverlapJob& job, const Box& box, const ProductConfig& config) {
  constexpr double per_byte = 0.2;
  constexpr double per_run = 6;
  int64_t numbers = box.images.count * box.channels.count;
  for (const Footprint& part : box.axes) numbers *= part.dx.count;
  const int64_t run = job.canvas_has_channels_last ? box.channels.count : box.axes.back().dx.count;
  const int64_t whole_run = job.canvas_has_channels_last ? job.channels * job.groups : job.windows.back().inputs;
  const int64_t run_bytes = run * config.number_bytes() + (run < whole_run ? line_bytes : 0);
  return static_cast<double>(numbers) / static_cast<double>(run) *
         (per_run + static_cast<double>(run_bytes) * per_byte);
}

struct Cut {
  Stage<OverlapJob> stage;
  double canvas_bytes;
};

Cut cut_into(OverlapJob job, const Blocks& blocks, const ProductConfig& config, const Processor& processor) {
  constexpr double cycles_per_canvas_byte = 0.05;  // to clear it
  constexpr double cycles_per_box = 1000;
  job.blocks = blocks;
  const Box box = largest_box(job);
  job.canvas = canvas_of(box, job.canvas_has_channels_last);
  Product& product = job.largest.product = job.product_of(box);
  choose_reading(product.left);
  choose_reading(product.right);
  Processor one_core = processor;
  one_core.threads = 1;
  const Stage<ProductJob> multiplying = cut_product(job.largest, Method::packed, config, one_core);
  job.largest = multiplying.job;

  const double canvas_bytes = canvas_numbers(box) * config.number_bytes();
  job.scratch.canvas = job.largest.scratch.bytes;
  job.scratch.bytes = job.scratch.canvas + static_cast<size_t>(canvas_bytes) + config.vector_bytes;
  const double cycles = multiplying.cycles + adding_cycles(product, config) + canvas_bytes * cycles_per_canvas_byte +
                        writing_cycles(job, box, config) + cycles_per_box;
  const int threads = processor.threads_for(cycles * static_cast<double>(job.tasks()));
  return {{job, threads, Processor::cycles_of(job.tasks(), threads, cycles)}, canvas_bytes};
}

// Splits the boxes along whichever axis costs least, until the canvas has room and no split saves time.
Stage<OverlapJob> best_cut(const OverlapJob& job, double room, const ProductConfig& config,
                           const Processor& processor) {
  const Blocks finest = finest_blocks(job);
  for (Cut cut = cut_into(job, job.blocks, config, processor);;) {
    Cut next = cut;
    if (cut.canvas_bytes > room) next.stage.cycles = HUGE_VAL;
    for (size_t axis = 0; axis < finest.size(); ++axis) {
      for (const int64_t factor : {2, 3}) {
        Blocks blocks = cut.stage.job.blocks;
        if (blocks[axis] == finest[axis] || (factor > 2 && processor.threads % factor != 0)) continue;
        blocks[axis] = std::min(blocks[axis] * factor, finest[axis]);
        const Cut finer = cut_into(job, blocks, config, processor);
        if (finer.stage.cycles < next.stage.cycles) next = finer;
      }
    }
    if (next.stage.job.blocks == cut.stage.job.blocks) return cut.stage;
    cut = next;
  }
}

}  // namespace

std::optional<Schedule<OverlapJob>> schedule_overlap(const kreg_problem& problem, const ProductConfig& config,
                                                     const Processor& processor) {
  if (problem.op == KREG_OP_GEMM || problem.pass != KREG_PASS_DGRAD || problem.alpha == 0 || problem.k == 0) return {};
  OverlapJob job = job_of(problem);
  // This also keeps every product of these numbers far from overflow.
  for (const Window& window : job.windows) {
    if (std::max({window.stride, window.dilation, window.reach(), -window.origin}) > most_canvas_bytes) return {};
  }
  OverlapJob finest = job;
  finest.blocks = finest_blocks(job);
  const double least_room = canvas_numbers(largest_box(finest)) * config.number_bytes() * room_for_margins;
  if (least_room > most_canvas_bytes) return {};

  // Where channels are last, a box should have a line of them.
  const int64_t channels =
      job.canvas_has_channels_last ? std::min<int64_t>(job.channels, line_bytes / config.number_bytes()) : 1;
  const double room = std::min<double>(
      std::max(least_room * static_cast<double>(channels), canvas_per_cache * static_cast<double>(processor.l2_bytes)),
      most_canvas_bytes);
  const Stage<OverlapJob> by_taps = best_cut(job, room, config, processor);
  job.pixels_are_columns = true;
  const Stage<OverlapJob> by_pixels = best_cut(job, room, config, processor);
  return Schedule<OverlapJob>{{by_pixels.cycles < by_taps.cycles ? by_pixels : by_taps}};
}

}  // namespace kreg::cpu
