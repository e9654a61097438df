#include "conv/stem/stem.hpp"

#include <optional>

#include "common/plan/candidate.hpp"
#include "common/plan/cost.hpp"
#include "common/plan/output_stage.hpp"
#include "common/plan/rates.hpp"
#include "conv/lowering/geometry.hpp"
#include "conv/params/rows.hpp"

namespace kreg {
namespace {

using Config = StemConfig;
thread_local const auto& cost = costs.stem;

bool is_stem(const ConvProblem& problem) {
  return problem.pass == KREG_PASS_FPROP && problem.groups == 1 && problem.axes <= 2 &&
         bytes_of(problem.type, problem.c) <= Config::max_pixel_bytes && problem.type == problem.b_type &&
         problem.w_format == 0 && !needs_correction(problem);
}

StemSource source_of(const Stored& tensor) {
  StemSource source{.data = nullptr,
                    .image_bytes = bytes_of(tensor.type, tensor.image_stride()),
                    .pixel_bytes = static_cast<uint32_t>(bytes_of(tensor.type, tensor.block)),
                    .channel_bytes = {}};
  for (int channel = 0; channel < tensor.channels; ++channel) {
    source.channel_bytes[channel] = bytes_of(tensor.type, tensor.view().column_offset(channel));
  }
  return source;
}

OutputShape output_of(const Stored& y) {
  OutputShape shape;
  shape.rows = y.extents[0];
  shape.columns = y.channels;
  shape.inner_batches = y.extents[1];
  shape.outer_batches = y.images;
  const auto by_lines = [](const View& pixels) {
    View view = pixels;
    view.inner_stride = pixels.row_strides[1];
    view.outer_stride = pixels.row_strides[spatial_axes];
    std::fill(view.row_strides + 1, view.row_strides + max_row_digits, 0);
    return view;
  };
  shape.out = shape.c = by_lines(y.view());
  shape.row_vector = {.outer_stride = y.pixels(), .inner_stride = shape.rows, .row_strides = {1}};
  return shape;
}

// One problem on one device.
struct StemLayout {
  StemParams params{};
  OutputShape output;
  LaunchShape launch;
  int resident_blocks = 0;  // of one SM
  double bytes = 0;

  // Null if the patch and the weights do not fit a block.
  static std::optional<StemLayout> of(const ConvProblem& problem, const kreg_device& device) {
    const ConvShape geometry(problem);
    const Stored x = geometry.x(problem.type, problem.layout);
    const Stored y = geometry.y(problem.out_type, problem.out_layout);
    const auto patch_side = [&](int axis, int windows) {
      return (windows - 1) * geometry.stride.at(axis) + (geometry.filter.at(axis) - 1) * geometry.dilation.at(axis) + 1;
    };
    const int64_t width = patch_side(0, Config::tile_width);
    const int64_t height = patch_side(1, Config::tile_height);
    const int64_t limit = device.shared_bytes_per_block;
    if (std::max(width, height) > limit) return {};
    const int64_t pixel_words = ceil_div(bytes_of(problem.type, problem.c), 4);
    const int64_t steps = ceil_div(geometry.taps() * pixel_words, Config::step_words);
    const int64_t patch_bytes = width * height * pixel_words * 4;
    const int64_t offsets_offset = Config::weights_offset + steps * Config::weight_bytes_per_step;
    const int64_t patch_offset = offsets_offset + steps * Config::offset_bytes_per_step;
    if (patch_offset + 2 * patch_bytes > limit) return {};

    const auto axis = [&](int number) {
      return StemAxis{static_cast<int>(geometry.size.at(number)), static_cast<int>(geometry.stride.at(number)),
                      static_cast<int>(geometry.dilation.at(number)), static_cast<int>(geometry.pad.at(number))};
    };
    StemLayout layout;
    layout.output = output_of(y);
    layout.bytes = static_cast<double>(bytes_of(x.type, x.image_stride()) + bytes_of(y.type, y.image_stride())) *
                   static_cast<double>(problem.n);
    StemParams& params = layout.params;
    params.images = source_of(x);
    params.filters = source_of(geometry.w(problem.b_type, problem.layout));
    params.w = axis(0);
    params.h = axis(1);
    params.channels = static_cast<int>(problem.c);
    params.pixel_words = static_cast<int>(pixel_words);
    params.filter_width = Divisor(geometry.filter[0]);
    params.padded_taps = Divisor(steps * Config::step_words / pixel_words);
    params.taps = static_cast<int>(geometry.taps());
    params.steps = static_cast<int>(steps);
    params.flipped = geometry.flipped;
    params.patch_width = Divisor(width);
    params.patch_pixels = static_cast<int>(width * height);
    params.patch_bytes = static_cast<int>(patch_bytes);
    params.offsets_offset = static_cast<int>(offsets_offset);
    params.patch_offset = static_cast<int>(patch_offset);
    layout.deal_tiles(device);
    return layout;
  }

  // Blocks stay, as few as need no further round, so that each loads its weights once.
  void deal_tiles(const kreg_device& device) {
    params.sets = Divisor(ceil_div(output.columns, Config::columns));
    params.tiles_across = Divisor(ceil_div(output.rows, Config::tile_width));
    params.tiles_down = Divisor(ceil_div(output.inner_batches, Config::tile_height));
    params.tile_count =
        static_cast<int>(output.outer_batches * params.tiles_across.value() * params.tiles_down.value());
    launch.threads = Config::warps * warp_size;
    launch.shared_bytes = params.patch_offset + 2 * params.patch_bytes;
    resident_blocks = blocks_per_sm(device, launch.shared_bytes, Config::blocks_per_sm);
    const int resident = std::max(device.processors * resident_blocks / params.sets.value(), 1);
    params.tile_stride = ceil_div(params.tile_count, ceil_div(params.tile_count, resident));
    launch.blocks = int64_t{params.tile_stride} * params.sets.value();
  }

  [[nodiscard]] double estimated_us(const ConvProblem& problem, const kreg_device& device) const {
    // Cycles of an SM for one tile.
    constexpr int products = Config::warps * Config::warp_strips * Config::columns / 8;
    const double per_step = cost.step_slowdown * mma_cycles(problem.type, device, products);
    const StoreMode store = store_mode(problem, output, {problem.type, false, Config::columns});
    const double finish = moves_in_units(store)         ? cost.unit_store
                          : store == StoreMode::general ? cost.general_store
                                                        : cost.other_store;
    const double tile = params.steps * per_step + cost.staging_per_pixel * params.patch_pixels + finish;
    const double tiles = std::ceil(1.0 * params.tile_count * params.sets.value() / device.processors);
    const double alone = resident_blocks == 1 ? cost.lone_slowdown : 1;
    const double once = cost.start + cost.start_per_step * params.steps;
    return once / device.clock_mhz +
           overlapped(tiles * tile * alone / device.clock_mhz, bytes / memory_bytes_per_us(device));
  }
};

}  // namespace

void offer_stem(const ConvProblem& problem, const kreg_device& device, Offers& offers) {
  if (!is_stem(problem)) return;
  for (const Row<Config>& row : stem_rows) {
    if (row.config.type != problem.type || !row.kernel->serves(device)) continue;
    const std::optional<StemLayout> layout = StemLayout::of(problem, device);
    if (!layout) return;
    offers.set_weights(0, 0);
    offers.add(make_candidate(*row.kernel, device, Variant{}.number(), layout->launch, {},
                              layout->estimated_us(problem, device)));
  }
}

std::unique_ptr<Plan> plan_stem(const ConvProblem& problem, const kreg_device& device,
                                const kreg_candidate& candidate) {
  const Row<Config>* row = find_row(stem_rows, candidate);
  if (row == nullptr) return nullptr;
  const StemLayout layout = StemLayout::of(problem, device).value();
  const Launch launch(*row->kernel, device, layout.launch);
  OutputStage output(problem, device, layout.output, {problem.type, false, Config::columns}, {}, {});
  const auto multiply = [launch, type = problem.type, planned = layout.params](const Run& run,
                                                                               const EpilogueParams& epilogue) {
    StemParams params = planned;
    params.epilogue = epilogue;
    if (epilogue.store == StoreMode::vectors && epilogue.out.type == type && LeanOutput::unrolls(epilogue.activation))
      params.lean = LeanOutput::of(epilogue);
    params.images.data = run.operands.a;
    params.filters.data = run.operands.b;
    launch(params, run.stream);
  };
  return Steps::for_plan().end_with(std::move(output).around(multiply));
}

}  // namespace kreg
