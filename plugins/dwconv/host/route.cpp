#include "dwconv/host/route.hpp"

#include <algorithm>
#include <bit>

#include "common/plan/cost.hpp"

namespace kreg::dwconv {
namespace {

// Between nchw and any layout with blocks of channels, nhwc included.
bool transposes(kreg_type type, kreg_layout from, kreg_layout to) {
  return element_bytes(type) >= 2 && (from == KREG_LAYOUT_NCHW) != (to == KREG_LAYOUT_NCHW);
}

// Whether device/store.cuh computes the problem's epilogue.
bool fuses(const kreg_problem& problem, kreg_layout layout) {
  constexpr std::array bias_types{KREG_TYPE_NONE, KREG_TYPE_F16, KREG_TYPE_BF16, KREG_TYPE_F32, KREG_TYPE_S32};
  const bool in_place = problem.pass == KREG_PASS_WGRAD || problem.out_layout == layout;
  return problem.out_type == problem.type && !problem.row_scale && problem.derivative == KREG_ACTIVATION_NONE &&
         !problem.pre_activation && std::find(bias_types.begin(), bias_types.end(), problem.bias) != bias_types.end() &&
         (problem.beta == 0 || (problem.c_type == problem.type && in_place)) &&
         (in_place || transposes(problem.type, layout, problem.out_layout));
}

Output fused_output(const kreg_problem& problem, const kreg_operands& operands) {
  const kreg_scalars& scalars = *operands.scalars;
  const bool plain = scalars.alpha == 1 && scalars.out_scale == 1 && operands.c == nullptr &&
                     operands.bias == nullptr && operands.col_scale == nullptr &&
                     problem.activation == KREG_ACTIVATION_NONE && !problem.device_scalars;
  return {.data = operands.out,
          .mode = plain ? OutputMode::plain : OutputMode::fused,
          .c = operands.c,
          .bias = operands.bias,
          .channel_scale = operands.col_scale,
          .bias_type = problem.bias,
          .activation = problem.activation,
          .alpha = static_cast<float>(scalars.alpha),
          .beta = static_cast<float>(scalars.beta),
          .bias_scale = static_cast<float>(scalars.bias_scale),
          .out_scale = static_cast<float>(scalars.out_scale),
          .c_zero = static_cast<float>(scalars.c_zero),
          .slope = static_cast<float>(problem.slope),
          .residual_last = problem.residual_last != 0,
          .quantizer = {INT8_MIN - scalars.out_zero, INT8_MAX - scalars.out_zero, scalars.out_zero},
          .on_device = device_scalars(operands)};
}

const Kernel& transpose_kernel(kreg_type type) {
  for (const Row<TransposeConfig>& row : transpose_rows) {
    if (element_bytes(row.config.type) == element_bytes(type)) return *row.kernel;
  }
  throw PluginError(KREG_INTERNAL, "no transpose helper moves elements of this width");
}

// `matrices` of `rows` by `columns`.
struct Transposition {
  int64_t matrices;
  int rows, columns;

  Transposition(const DepthwiseShape& geometry, const Side& side, kreg_layout from, kreg_layout to) {
    const bool from_planes = from == KREG_LAYOUT_NCHW;
    const int block = channel_block(from_planes ? to : from, side.channels);
    matrices = int64_t{geometry.images} * (side.channels / block);
    rows = from_planes ? block : side.pixels();
    columns = from_planes ? side.pixels() : block;
  }

  // A tile that is mostly empty takes about half as long as a full one.
  [[nodiscard]] double us(kreg_type type, const kreg_device& device) const {
    const auto side = [](int count) { return std::max(count, transpose_side / 2); };
    return helper_us(device, 2.0 * static_cast<double>(matrices) * side(rows) * side(columns) * element_bytes(type));
  }

  // Gives a function of the source, the target and a stream.
  [[nodiscard]] auto transposer(const kreg_problem& problem, const kreg_device& device) const {
    const auto wide = [&](int count) { return problem.align >= 16 && bytes_of(problem.type, count) % 16 == 0; };
    const TransposeParams planned{.rows = rows,
                                  .columns = columns,
                                  .tiles_across = Divisor(ceil_div(columns, transpose_side)),
                                  .tiles_down = Divisor(ceil_div(rows, transpose_side)),
                                  .wide_loads = wide(columns),
                                  .wide_stores = wide(rows)};
    const int64_t blocks = matrices * planned.tiles_across.value() * planned.tiles_down.value();
    const Launch launch(transpose_kernel(problem.type), device, {.blocks = blocks, .threads = helper_threads});
    return [=](const void* from, void* to, void* stream) {
      TransposeParams params = planned;
      params.from = from;
      params.to = to;
      launch(params, stream);
    };
  }
};

// The slices lie at the start of the workspace.
Step slice_adding_step(const kreg_problem& problem, int slices, int64_t taps, const kreg_device& device) {
  constexpr int max_shares = helper_threads / 8;  // a block still reads whole sectors
  const auto shares = std::bit_ceil(static_cast<unsigned>(std::min(ceil_div(slices, slices_in_flight), max_shares)));
  AddSlicesParams planned;
  planned.type = problem.type;
  planned.taps = static_cast<int>(taps);
  planned.slices = slices;
  planned.share_slices = ceil_div(slices, shares);
  planned.shares_shift = std::countr_zero(shares);
  const Launch launch(*add_slices_rows.front().kernel, device,
                      {.blocks = ceil_div(planned.taps, helper_threads / shares), .threads = helper_threads});
  return [=](const Run& run) {
    AddSlicesParams params = planned;
    params.partials = reinterpret_cast<const float*>(run.workspace);
    params.out = fused_output(problem, run.operands);
    launch(params, run.stream);
  };
}

Output sums_at(void* data) { return {.data = data, .mode = OutputMode::sums, .quantizer = {}, .on_device = {}}; }

}  // namespace

bool Route::exists(const kreg_problem& problem, kreg_layout layout) {
  return problem.layout == layout || transposes(problem.type, problem.layout, layout);
}

Route::Route(const DepthwiseShape& geometry, kreg_layout layout, int slices)
    : geometry_(geometry),
      problem_(geometry.problem),
      layout_(layout),
      shape_(output_shape(
          geometry, geometry.is_wgrad() || layout == KREG_LAYOUT_NCHW ? OutputRows::channels : OutputRows::pixels)),
      variant_(fuses(problem_, layout) && int64_t{geometry.y.channels} * geometry.taps < INT32_MAX / 2
                   ? Variant{}
                   : Variant{.slices = slices, .apart = true}),
      sums_(problem_, shape_, variant_, 0, workspace_),
      output_images_(images_of(geometry.target(), layout)),
      tap_strides_{0, geometry.taps} {
  if (slices > 1 && !variant_.apart) {
    packed_slices_ = slices;
    tap_strides_.slice = shape_.rows * shape_.columns;
    workspace_.take(bytes_of(KREG_TYPE_F32, tap_strides_.slice * slices));
  }
  if (variant_.apart) {
    const Partials& sums = sums_.partials;
    tap_strides_ = {sums.slice_stride, sums.row_stride};
    Images& images = output_images_;
    images.column_stride = shape_.transposed ? 1 : static_cast<int>(sums.row_stride);
    images.channel_stride = shape_.transposed ? sums.row_stride : 1;
    images.row_stride = int64_t{images.width} * images.column_stride;
    images.image_stride = shape_.transposed ? sums.batch_stride : images.row_stride * images.height;
  }
}

Steps Route::steps(const kreg_device& device, const Product& product) const {
  Steps steps = product ? Steps::for_plan() : Steps{};
  steps.workspace = workspace_;
  const auto take = [&](const Side& side) {
    return steps.workspace.take(bytes_of(problem_.type, geometry_.elements(side)));
  };
  const auto bring_in = [&](InputOperand input, const Side& side) {
    const Transposition transposition(geometry_, side, problem_.layout, layout_);
    const size_t offset = take(side);
    steps.add(transposition.us(problem_.type, device), [&] {
      return [=, transpose = transposition.transposer(problem_, device)](Run& run) {
        transpose(run.operands.*input, run.workspace + offset, run.stream);
        run.operands.*input = run.workspace + offset;
      };
    });
  };
  if (problem_.layout != layout_) {
    bring_in(&kreg_operands::a, geometry_.source());
    if (geometry_.is_wgrad()) bring_in(&kreg_operands::b, geometry_.y);
  }

  if (variant_.apart) {
    steps.add(output_stage_us(problem_, shape_, variant_, device), [&] {
      return OutputStage(problem_, device, shape_, {}, variant_, sums_)
          .around([product](const Run& run, const EpilogueParams& epilogue) {
            product(run, sums_at(epilogue.split.partials.data));
          });
    });
  } else if (packed_slices_ > 0) {
    if (product) steps.add([product](const Run& run) { product(run, sums_at(run.workspace)); });
    steps.add(helper_us(device, 4.0 * packed_slices_ * static_cast<double>(tap_strides_.slice)),
              [&] { return slice_adding_step(problem_, packed_slices_, tap_strides_.slice, device); });
  } else if (transposes_output()) {
    const Transposition transposition(geometry_, geometry_.target(), layout_, problem_.out_layout);
    const size_t offset = take(geometry_.target());
    steps.add(transposition.us(problem_.type, device), [&] {
      return [product, offset, problem = problem_,
              transpose = transposition.transposer(problem_, device)](const Run& run) {
        Output out = fused_output(problem, run.operands);
        out.data = run.workspace + offset;
        product(run, out);
        transpose(out.data, run.operands.out, run.stream);
      };
    });
  } else if (product) {
    steps.add([product, problem = problem_](const Run& run) { product(run, fused_output(problem, run.operands)); });
  }
  return steps;
}

}  // namespace kreg::dwconv
