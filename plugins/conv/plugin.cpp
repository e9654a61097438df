#include <algorithm>

#include "common/epilogue/no_product.hpp"
#include "common/host/tensor_maps.hpp"
#include "common/wgmma/tiling.hpp"
#include "conv/rows.hpp"

namespace kreg {
namespace {

// The spatial axes innermost first, as TMA wants them; those that the problem lacks are one element wide.
struct Geometry {
  struct Axis {
    int64_t size = 1, out = 1, filter = 1, stride = 1, pad = 0, dilation = 1;

    [[nodiscard]] int64_t last_window_start() const { return (out - 1) * stride - pad; }
  };
  std::array<Axis, KREG_MAX_AXES> axes;
  int64_t taps = 1, input_pixels, output_pixels;

  explicit Geometry(const kreg_problem& p) : input_pixels(p.n), output_pixels(p.n) {
    for (int i = 0; i < p.axes; ++i) {
      axes.at(p.axes - 1 - i) = {p.size[i], kreg_output_size(&p, i), p.filter[i], p.stride[i], p.pad[i], p.dilation[i]};
      taps *= p.filter[i];
      input_pixels *= p.size[i];
      output_pixels *= kreg_output_size(&p, i);
    }
  }
};

OutputShape output_shape(const kreg_problem& problem, const Geometry& geometry) {
  OutputShape shape;
  shape.rows = geometry.output_pixels;
  shape.columns = problem.k;
  shape.out = shape.c = {.row_strides = {problem.k}, .column_stride = 1};
  return shape;
}

bool has_product(const kreg_problem& problem, const Geometry& geometry) {
  return problem.alpha != 0 && problem.c != 0 && geometry.input_pixels != 0;
}

const char* objection(const kreg_problem& problem, const Geometry& geometry) {
  if (bytes_of(problem.type, problem.c) % tma_alignment != 0) return "a pixel's channels must fill whole 16-byte units";
  if (std::max({geometry.input_pixels, geometry.output_pixels, problem.c * geometry.taps, problem.k}) > INT32_MAX / 2) {
    return "pixels, filters and a filter's elements must each be under 2^30";
  }
  const int64_t corner = problem.axes == 3 ? 16 : 128;
  for (const Geometry::Axis& axis : geometry.axes) {
    const int64_t upper = axis.last_window_start() - (axis.size - 1);
    if (axis.stride > 8 || axis.pad > corner || upper < -corner || upper >= corner ||
        (axis.filter - 1) * axis.dilation >= 2 * corner) {
      return "the stride, padding or filter reach is beyond what TMA's im2col mode takes";
    }
  }
  return epilogue_objection(problem);
}

WgmmaTiling::Load load_of(const WgmmaConfig& config, const kreg_problem& problem, const Geometry& geometry) {
  const int64_t elements = (geometry.input_pixels + problem.k * geometry.taps) * problem.c;
  return {.steps = geometry.taps * ceil_div(problem.c, config.tile.k),
          .operand_bytes = static_cast<double>(bytes_of(problem.type, elements)),
          .may_share_a = false};
}

class FpropPlan final : public Plan {
 public:
  FpropPlan(const kreg_problem& problem, const Geometry& geometry, const kreg_device& device,
            const Row<WgmmaConfig>& row, const Variant& variant, const WgmmaTiling& tiling)
      : schedule_(tiling.schedule(variant)),
        launch_(*row.kernel, device, tiling.launch_shape(variant)),
        output_(tiling.output_stage(variant, {})) {
    const int64_t pixel_bytes = bytes_of(problem.type, problem.c);
    filter_ = {.type = problem.type,
               .sizes = {problem.c, problem.k, geometry.taps, 1},
               .stride_bytes = {pixel_bytes * geometry.taps, pixel_bytes, 0},
               .box = panel_box(row.config.b(), variant.pairing == Pairing::share_b)};

    input_.type = problem.type;
    input_.spatial_axes = std::max(problem.axes, 2);
    input_.sizes = {problem.c, 1, 1, 1, 1};
    input_.stride_bytes[0] = pixel_bytes;
    input_.box_channels = row.config.tile.k;
    input_.box_windows = row.config.tile.m;
    loader_.pixels.divisors = KREG_MAX_AXES;
    for (int i = 0; i < KREG_MAX_AXES; ++i) {
      const Geometry::Axis& axis = geometry.axes.at(i);
      input_.sizes.at(i + 1) = axis.size;
      input_.stride_bytes.at(i + 1) = input_.stride_bytes.at(i) * axis.size;
      input_.lower.at(i) = static_cast<int>(-axis.pad);
      input_.upper.at(i) = static_cast<int>(axis.last_window_start() - (axis.size - 1));
      input_.steps.at(i) = loader_.stride[i] = static_cast<int>(axis.stride);
      loader_.pad[i] = static_cast<int>(axis.pad);
      loader_.dilation[i] = static_cast<int>(axis.dilation);
      loader_.pixels.sizes[i] = Divisor(axis.out);
    }
    input_.sizes.at(input_.spatial_axes + 1) = problem.n;
    loader_.steps_per_tap = Divisor(ceil_div(problem.c, row.config.tile.k));
    loader_.filter_width = Divisor(geometry.axes[0].filter);
    loader_.filter_height = Divisor(geometry.axes[1].filter);
    loader_.taps = static_cast<int>(geometry.taps);
    loader_.three_axes = problem.axes == 3;
    loader_.flipped = problem.mode == KREG_MODE_CONVOLUTION;
  }

  void run(const kreg_operands& operands, std::byte* workspace, void* stream) const override {
    WgmmaParams<FpropLoaderParams> params{loader_, output_.begin(operands, {}, workspace, stream), schedule_};
    params.loader.input = encode(input_, operands.a);
    params.loader.filter.map = encode(filter_, operands.b);
    launch_(params, stream);
    output_.end(params.epilogue, operands, stream);
  }

 private:
  Im2colShape input_{};
  TiledShape filter_{};
  FpropLoaderParams loader_{};
  Schedule schedule_;
  Launch launch_;
  OutputStage output_;
};

struct Conv {
  static constexpr const char* name = "conv";
  static constexpr const char* keys =
      "op=conv pass=fprop type=f16 layout=nhwc out_layout=nhwc acc_type=f16,f32 split_k split_mode=parallel,serial"
      " n c k size filter stride pad pad_end dilation mode=cross,convolution out_type=" KREG_REAL_TYPES
      " c_type=" KREG_REAL_TYPES " bias=none," KREG_REAL_TYPES KREG_KEYS_EPILOGUE;
  static constexpr auto kernel_at = generated_kernel_at;

  static void offer(const kreg_problem& problem, const kreg_device& device, Offers& offers) {
    const Geometry geometry(problem);
    if (const char* reason = objection(problem, geometry)) return offers.decline(reason);
    const OutputShape output = output_shape(problem, geometry);
    if (!has_product(problem, geometry)) return offer_no_product(problem, output, device, offers);
    for (const Row<WgmmaConfig>& row : fprop_wgmma_rows) {
      if (row.config.a_type != problem.type || !row.kernel->serves(device)) continue;
      WgmmaTiling(row.config, problem, output, device, load_of(row.config, problem, geometry))
          .offer(*row.kernel, {}, 0, offers);
    }
  }

  static std::unique_ptr<Plan> plan(const kreg_problem& problem, const kreg_device& device,
                                    const kreg_candidate& candidate) {
    const Geometry geometry(problem);
    const OutputShape output = output_shape(problem, geometry);
    const Row<WgmmaConfig>* row = find_row(fprop_wgmma_rows, candidate);
    if (row == nullptr) return plan_no_product(problem, output, device);
    const WgmmaTiling tiling(row->config, problem, output, device, load_of(row->config, problem, geometry));
    return std::make_unique<FpropPlan>(problem, geometry, device, *row, Variant::of(candidate.variant), tiling);
  }

  static std::string describe(const kreg_candidate& candidate) { return Variant::of(candidate.variant).words(); }
};

}  // namespace
}  // namespace kreg

const kreg_plugin* kreg_plugin_entry(const kreg_host* host) { return kreg::compute_plugin<kreg::Conv>(host); }
