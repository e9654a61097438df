#include "dwconv/host/route.hpp"

#include <algorithm>
#include <bit>

#include "common/host/cost.hpp"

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

}  // namespace

bool Route::exists(const kreg_problem& problem, kreg_layout layout) {
  return problem.layout == layout || transposes(problem.type, problem.layout, layout);
}

Route::Route(const Geometry& geometry, kreg_layout layout, int slices)
    : problem_(geometry.problem),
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
  if (problem_.layout != layout) {
    a_ = transposition(geometry, geometry.source(), problem_.layout, layout);
    if (geometry.is_wgrad()) b_ = transposition(geometry, geometry.y, problem_.layout, layout);
  }
  if (variant_.apart) {
    const Partials& sums = sums_.partials;
    tap_strides_ = {sums.slice_stride, sums.row_stride};
    Images& images = output_images_;
    images.column_stride = shape_.transposed ? 1 : static_cast<int>(sums.row_stride);
    images.channel_stride = shape_.transposed ? sums.row_stride : 1;
    images.row_stride = int64_t{images.width} * images.column_stride;
    images.image_stride = shape_.transposed ? sums.batch_stride : images.row_stride * images.height;
  } else if (!geometry.is_wgrad() && problem_.out_layout != layout) {
    out_ = transposition(geometry, geometry.target(), layout, problem_.out_layout);
  }
}

Route::Transposition Route::transposition(const Geometry& geometry, const Side& side, kreg_layout from,
                                          kreg_layout to) {
  const bool from_planes = from == KREG_LAYOUT_NCHW;
  const int block = channel_block(from_planes ? to : from, side.channels);
  return {.matrices = int64_t{geometry.images} * (side.channels / block),
          .rows = from_planes ? block : side.pixels(),
          .columns = from_planes ? side.pixels() : block,
          .offset = workspace_.take(bytes_of(problem_.type, geometry.elements(side)))};
}

double Route::us(const kreg_device& device) const {
  double us = output_stage_us(problem_, shape_, variant_, device);
  if (packed_slices_ > 0) us += helper_us(device, 4.0 * packed_slices_ * static_cast<double>(tap_strides_.slice));
  for (const std::optional<Transposition>& step : {a_, b_, out_}) {
    if (!step) continue;
    // A tile that is mostly empty takes about half as long as a full one.
    const auto side = [](int count) { return std::max(count, transpose_side / 2); };
    us += helper_us(device, 2.0 * static_cast<double>(step->matrices) * side(step->rows) * side(step->columns) *
                                element_bytes(problem_.type));
  }
  return us;
}

RoutedPlan::Transposer::Transposer(const Route::Transposition& transposition, const kreg_problem& problem,
                                   const kreg_device& device)
    : offset_(transposition.offset) {
  const auto wide = [&](int count) { return problem.align >= 16 && bytes_of(problem.type, count) % 16 == 0; };
  params_ = {.rows = transposition.rows,
             .columns = transposition.columns,
             .tiles_across = Divisor(ceil_div(transposition.columns, transpose_side)),
             .tiles_down = Divisor(ceil_div(transposition.rows, transpose_side)),
             .wide_loads = wide(transposition.columns),
             .wide_stores = wide(transposition.rows)};
  launch_ = Launch(transpose_kernel(problem.type), device,
                   {.blocks = transposition.matrices * params_.tiles_across.value() * params_.tiles_down.value(),
                    .threads = helper_threads});
}

void RoutedPlan::Transposer::operator()(const void* from, void* to, void* stream) const {
  TransposeParams params = params_;
  params.from = from;
  params.to = to;
  launch_(params, stream);
}

RoutedPlan::SliceAdder::SliceAdder(const Route& route, const kreg_device& device) {
  constexpr int max_shares = helper_threads / 8;  // a block still reads whole sectors
  const int slices = route.packed_slices_;
  const auto shares = std::bit_ceil(static_cast<unsigned>(std::min(ceil_div(slices, slices_in_flight), max_shares)));
  params_.type = route.problem_.type;
  params_.taps = static_cast<int>(route.tap_strides_.slice);
  params_.slices = slices;
  params_.share_slices = ceil_div(slices, shares);
  params_.shares_shift = std::countr_zero(shares);
  launch_ = Launch(*add_slices_rows.front().kernel, device,
                   {.blocks = ceil_div(params_.taps, helper_threads / shares), .threads = helper_threads});
}

void RoutedPlan::SliceAdder::operator()(const void* partials, const Output& out, void* stream) const {
  AddSlicesParams params = params_;
  params.partials = static_cast<const float*>(partials);
  params.out = out;
  launch_(params, stream);
}

RoutedPlan::RoutedPlan(const Route& route, const kreg_device& device) : problem_(route.problem_) {
  if (route.a_) a_.emplace(*route.a_, problem_, device);
  if (route.b_) b_.emplace(*route.b_, problem_, device);
  if (route.out_) out_.emplace(*route.out_, problem_, device);
  if (route.packed_slices_ > 0) slices_.emplace(route, device);
  if (route.variant_.apart) finish_.emplace(problem_, device, route.shape_, FastPath{}, route.variant_, route.sums_);
}

void RoutedPlan::run(const kreg_operands& operands, std::byte* workspace, void* stream) const {
  const auto brought_in = [&](const std::optional<Transposer>& transposer, const void* operand) -> const void* {
    if (!transposer) return operand;
    (*transposer)(operand, workspace + transposer->offset(), stream);
    return workspace + transposer->offset();
  };
  Bound bound{brought_in(a_, operands.a), brought_in(b_, operands.b), {}};

  const auto launch_into_sums = [&](void* sums) {
    bound.out.data = sums;
    bound.out.mode = OutputMode::sums;
    launch(bound, stream);
  };
  if (finish_) {
    const EpilogueParams epilogue = finish_->begin(operands, {}, workspace, stream);
    launch_into_sums(epilogue.split.partials.data);
    finish_->end(epilogue, operands, stream);
  } else if (slices_) {
    launch_into_sums(workspace);
    (*slices_)(workspace, fused_output(problem_, operands), stream);
  } else {
    bound.out = fused_output(problem_, operands);
    if (out_) bound.out.data = workspace + out_->offset();
    launch(bound, stream);
    if (out_) (*out_)(bound.out.data, operands.out, stream);
  }
}

}  // namespace kreg::dwconv
