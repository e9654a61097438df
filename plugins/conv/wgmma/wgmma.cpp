#include "conv/wgmma/wgmma.hpp"

#include "common/host/tensor_maps.hpp"
#include "common/wgmma/tiling.hpp"
#include "conv/engine.hpp"
#include "conv/rows.hpp"

namespace kreg {
namespace {

bool needs_three_axes(const Part& part) {
  const Part::Span span = part.span(2);
  return part.windows.axes[2].size > 1 || span.lowest != 0 || span.upper != 0 || span.reach != 0;
}

const char* im2col_objection(const Part& part) {
  constexpr int max_stride = 8;
  const int corner = needs_three_axes(part) ? 16 : 128;
  for (int axis = 0; axis < spatial_axes; ++axis) {
    const Part::Span span = part.span(axis);
    if (part.windows.axes[axis].stride > max_stride || std::min(span.lowest, span.upper) < -corner ||
        std::max(span.lowest, span.upper) >= corner || span.reach >= 2 * corner) {
      return "the stride, padding or filter reach is beyond what TMA's im2col mode takes";
    }
  }
  return nullptr;
}

// One launch, but for its addresses.
class WgmmaProduct {
 public:
  WgmmaProduct(const Lowering& lowering, const Part& part, const Schedule& schedule, const Launch& launch)
      : schedule_(schedule), launch_(launch) {
    loader_.windows = part.windows;
    loader_.taps = static_cast<int>(part.taps);
    loader_.flipped = lowering.flipped;
  }

  ConvLoaderParams& loader() { return loader_; }

  // TMA takes longer to fill a line with zeros than to fetch one, so an operand smaller than the tile gets a short box.
  std::array<int, 2> box_of(const OperandTile& tile, bool shared, int64_t extent) {
    std::array<int, 2> box = panel_box(tile, shared);
    if (tile.k_major && !shared && extent < tile.extent) {
      box[1] = static_cast<int>(extent);
      idle_bytes_ += tile.bytes() / tile.extent * (tile.extent - box[1]);
    }
    return box;
  }

  void map_matrices(const Lowering& lowering, std::array<int, 2> box) {
    const Matrices& matrices = lowering.matrices;
    const auto bytes = [&](int64_t stride) { return bytes_of(matrices.type, stride); };
    matrices_ = {
        .type = matrices.type,
        .sizes = {matrices.k_major ? matrices.depth : matrices.extent,
                  matrices.k_major ? matrices.extent : matrices.depth, matrices.taps, lowering.groups},
        .stride_bytes = {bytes(matrices.line_stride), bytes(matrices.tap_stride), bytes(matrices.group_stride)},
        .box = box};
    loader_.matrices.batch_step = {1, 1};
    loader_.matrices.extent = static_cast<int>(matrices.extent);
  }

  // `may_overread` if whatever follows the channels of a pixel cannot reach the output.
  void map_images(const Lowering& lowering, const Part& part, std::array<int, 2> box, bool may_overread) {
    const Images& images = lowering.images;
    const auto bytes = [&](int64_t stride) { return bytes_of(images.type, stride); };
    WindowOperand& operand = loader_.images;
    box_windows_ = box[1];
    operand.tiled = lowering.plain_rows;
    if (operand.tiled) {
      const int64_t groups = images.group_stride == 0 ? 1 : lowering.groups;
      rows_ = {.type = images.type,
               .sizes = {images.channels, images.sizes[0], images.sizes[1], groups},
               .stride_bytes = {bytes(images.strides[0]), bytes(images.strides[1]), bytes(images.group_stride)},
               .box = box};
      operand.group_step = groups > 1 ? 1 : 0;
      return;
    }

    const int64_t channels =
        (lowering.groups - 1) * images.group_stride + (may_overread ? images.readable_channels() : images.channels);
    operand.three_axes = needs_three_axes(part);
    operand.group_stride = static_cast<int>(images.group_stride);
    windows_ = {.type = images.type,
                .spatial_axes = operand.three_axes ? 3 : 2,
                .sizes = {channels, 1, 1, 1, 1},
                .stride_bytes = {},
                .lower = {},
                .upper = {},
                .steps = {},
                .box_channels = box[0],
                .box_windows = box[1]};
    for (int axis = 0; axis < windows_.spatial_axes; ++axis) {
      const Part::Span span = part.span(axis);
      const WindowAxis& walked = loader_.windows.axes[axis];
      windows_.sizes.at(axis + 1) = walked.size;
      windows_.stride_bytes.at(axis) = bytes(images.strides.at(axis));
      windows_.lower.at(axis) = span.lowest;
      windows_.upper.at(axis) = span.upper;
      windows_.steps.at(axis) = walked.stride;
    }
    windows_.sizes.at(windows_.spatial_axes + 1) = images.sizes[3];
    windows_.stride_bytes.at(windows_.spatial_axes) = bytes(images.strides[3]);
    operand.lowest = {windows_.lower[0], windows_.lower[1], windows_.lower[2]};
  }

  void shorten_last_tile(const OperandTile& tile, int64_t windows) {
    if (windows < tile.extent || windows % tile.extent == 0) return;
    last_windows_ = static_cast<int>(windows % tile.extent);
    loader_.images.last_tile = static_cast<int>(windows / tile.extent);
    loader_.images.last_idle_bytes = (tile.extent - last_windows_) * tile.line_bytes;
  }

  void prefetch_if_small(const WgmmaConfig& config, const Lowering& lowering) {
    const int64_t images = lowering.images.bytes();
    const int64_t matrices = lowering.matrices.bytes(lowering.groups);
    if (worth_prefetching(config, images + matrices))
      wanted_bytes_ = {static_cast<int>(images), static_cast<int>(matrices)};
  }

  void operator()(const LoadedInputs& inputs, const EpilogueParams& epilogue, void* stream) const {
    WgmmaParams<ConvLoaderParams> params{loader_, epilogue, schedule_, idle_bytes_};
    params.loader.images.map = encode_images(inputs.images, box_windows_);
    if (last_windows_ > 0) params.loader.images.last_map = encode_images(inputs.images, last_windows_);
    params.loader.matrices.map = encode(matrices_, inputs.matrices);
    params.wanted[0] = {inputs.images, wanted_bytes_[0]};
    params.wanted[1] = {inputs.matrices, wanted_bytes_[1]};
    launch_(params, stream);
  }

 private:
  [[nodiscard]] TensorMap encode_images(const void* data, int box_windows) const {
    TiledShape rows = rows_;
    Im2colShape windows = windows_;
    rows.box[1] = windows.box_windows = box_windows;
    return loader_.images.tiled ? encode(rows, data) : encode(windows, data);
  }

  ConvLoaderParams loader_{};
  TiledShape rows_{}, matrices_{};
  Im2colShape windows_{};
  int box_windows_ = 0, last_windows_ = 0;
  int idle_bytes_ = 0;
  std::array<int, 2> wanted_bytes_{};
  Schedule schedule_;
  Launch launch_;
};

template <Form ProductForm>
struct WgmmaEngine {
  using Config = WgmmaConfig;
  static constexpr bool gathers = ProductForm == Form::gather;

  static bool takes(const Config& config, const kreg_problem& problem) {
    return takes_types(config.a_type, config.b_type, problem);
  }

  static Abilities abilities(const Config& config) {
    return {.form = ProductForm,
            .k_major = config.b_k_major,
            .panel_channels = gathers ? 1 : config.b().line_elements(),
            .merges_phases = true,
            .cuts_units = true};
  }

  static const char* objection(const Config& config, const Lowering& lowering, const Part& part) {
    if (lowering.plain_rows) return nullptr;
    // The step would read on into the next group, and zero weights do not cancel an Inf there.
    if (gathers && lowering.groups > 1 && lowering.images.channels % config.tile.k != 0 && !is_integer(config.a_type)) {
      return "a group's channels must fill whole steps";
    }
    return im2col_objection(part);
  }

  // A folded row of taps straddles cache lines, and a wgrad's boxes of windows are short.
  static Tiling::Lines window_lines(const OperandTile& tile, const Lowering& lowering) {
    const Images& images = lowering.images;
    if (images.folded && !lowering.plain_rows) return {.extra_cycles = 3.2};
    Tiling::Lines lines = lines_of(tile, images.channels, images.strides[0]);
    if (!lowering.plain_rows) lines.extra_cycles = !gathers ? 1.2 : tile.line_bytes < 128 ? 1.0 : 0;
    return lines;
  }

  static Tiling::Lines matrix_lines(const OperandTile& tile, const Matrices& matrices) {
    return lines_of(tile, matrices.k_major ? matrices.depth : matrices.extent, matrices.line_stride);
  }

  // A ragged width clips every step of the last tile, and a ragged depth the last step of each tap.
  static double clipped_share(const OperandTile& tile, const Matrices& filters) {
    if (filters.k_major) return 0;
    if (filters.extent % tile.line_elements() != 0) return 1;
    return filters.depth % tile.depth == 0 ? 0 : 1 / static_cast<double>(ceil_div(filters.depth, tile.depth));
  }

  static WgmmaTiling tiling(const Config& config, const kreg_problem& problem, const Lowering& lowering,
                            const Part& part, const kreg_device& device) {
    Tiling::Load load = load_of(ProductForm, lowering, part, config.tile.k);
    load.a_lines = gathers ? window_lines(config.a(), lowering) : matrix_lines(config.a(), lowering.matrices);
    load.b_lines = gathers ? matrix_lines(config.b(), lowering.matrices) : window_lines(config.b(), lowering);
    if (gathers) load.clipped_b_share = clipped_share(config.b(), lowering.matrices);
    // A shared operand gets no short box, and TMA is slow to fill the rest with zeros.
    load.may_share_a = !gathers || part.output.rows >= config.tile.m;
    load.may_share_b = !gathers || part.output.columns >= config.tile.n;
    return {config, problem, part.output, device, load};
  }

  static LoweredPlan::Product product(const Row<Config>& row, const Lowering& lowering, const Part& part,
                                      const WgmmaTiling& tiling, const Variant& variant, const kreg_device& device) {
    const Config& config = row.config;
    WgmmaProduct product(lowering, part, tiling.schedule(variant), {*row.kernel, device, tiling.launch_shape(variant)});
    const std::array<int, 2> a_box = product.box_of(config.a(), variant.pairing == Pairing::share_a, part.output.rows);
    if constexpr (gathers) {
      product.map_images(lowering, part, a_box, is_integer(config.a_type));
      product.map_matrices(lowering,
                           product.box_of(config.b(), variant.pairing == Pairing::share_b, part.output.columns));
      if (variant.pairing != Pairing::share_a) product.shorten_last_tile(config.a(), part.output.rows);
      product.loader().steps = window_steps(lowering, config.tile.k, variant);
    } else {
      product.map_matrices(lowering, a_box);
      product.map_images(lowering, part, panel_box(config.b(), false), true);
      product.loader().panels_per_tap = Divisor(ceil_div(lowering.images.channels, config.b().line_elements()));
    }
    product.prefetch_if_small(config, lowering);
    return product;
  }
};

}  // namespace

void offer_wgmma(const kreg_problem& problem, const kreg_device& device, Offers& offers) {
  offer_rows<WgmmaEngine<Form::gather>>(gather_wgmma_rows, problem, device, offers);
  offer_rows<WgmmaEngine<Form::wgrad>>(wgrad_wgmma_rows, problem, device, offers);
}

std::unique_ptr<Plan> plan_wgmma(const kreg_problem& problem, const kreg_device& device,
                                 const kreg_candidate& candidate) {
  if (auto plan = plan_row<WgmmaEngine<Form::gather>>(gather_wgmma_rows, problem, device, candidate)) return plan;
  return plan_row<WgmmaEngine<Form::wgrad>>(wgrad_wgmma_rows, problem, device, candidate);
}

}  // namespace kreg
