#include "conv/wgmma/product.hpp"

#include "common/plan/boxes.hpp"
#include "common/plan/wgmma_tiling.hpp"
#include "conv/params/wgmma.hpp"
#include "conv/plan/engine.hpp"

namespace kreg {
namespace {

bool needs_three_axes(const Part& part) {
  const Part::Span span = part.span(2);
  return part.windows.axes[2].size > 1 || span.lowest != 0 || span.upper != 0 || span.reach != 0;
}

TiledShape matrix_shape(const Matrices& matrices, int64_t groups) {
  const auto bytes = [&](int64_t stride) { return bytes_of(matrices.type, stride); };
  return {.type = matrices.type,
          .sizes = {matrices.k_major ? matrices.depth : matrices.extent,
                    matrices.k_major ? matrices.extent : matrices.depth, matrices.taps, groups},
          .stride_bytes = {bytes(matrices.line_stride), bytes(matrices.tap_stride), bytes(matrices.group_stride)}};
}

TiledShape row_shape(const Images& images, int64_t groups) {
  const auto bytes = [&](int64_t stride) { return bytes_of(images.type, stride); };
  return {.type = images.type,
          .sizes = {images.channels, images.sizes[0], images.sizes[1], images.group_stride == 0 ? 1 : groups},
          .stride_bytes = {bytes(images.strides[0]), bytes(images.strides[1]), bytes(images.group_stride)}};
}

Im2colShape window_shape(const Images& images, const Part& part, int64_t channels) {
  Im2colShape shape{};
  shape.type = images.type;
  shape.spatial_axes = needs_three_axes(part) ? 3 : 2;
  shape.sizes = {channels, 1, 1, 1, 1};
  for (int axis = 0; axis < shape.spatial_axes; ++axis) {
    const Part::Span span = part.span(axis);
    shape.sizes.at(axis + 1) = part.windows.axes[axis].size;
    shape.stride_bytes.at(axis) = bytes_of(images.type, images.strides.at(axis));
    shape.lower.at(axis) = span.lowest;
    shape.upper.at(axis) = span.upper;
    shape.steps.at(axis) = part.windows.axes[axis].stride;
  }
  shape.sizes.at(shape.spatial_axes + 1) = images.sizes[3];
  shape.stride_bytes.at(shape.spatial_axes) = bytes_of(images.type, images.strides[3]);
  return shape;
}

// A launch but for its addresses.
template <class Loader>
class WgmmaProduct {
 public:
  // `channels` of each group's pixels may be read.
  WgmmaProduct(const WgmmaLaunch& launch, const Lowering& lowering, const Part& part, int64_t channels)
      : matrices_(matrix_shape(lowering.matrices, lowering.groups)), launch_(launch.launch) {
    const Images& images = lowering.images;
    params_.schedule = launch.schedule;
    params_.loader.windows = part.windows;
    params_.loader.terms = lowering.padded_terms(part);
    params_.loader.matrices.batch_step = {1, 1};

    WindowOperand& operand = params_.loader.images;
    operand.tiled = lowering.plain_rows;
    operand.plain = operand.tiled && part.taps == 1;
    if (operand.tiled) {
      rows_ = row_shape(images, lowering.groups);
      operand.group_step = rows_.sizes[3] > 1 ? 1 : 0;
    } else {
      windows_ = window_shape(images, part, (lowering.groups - 1) * images.group_stride + channels);
      operand.three_axes = windows_.spatial_axes == 3;
      operand.group_stride = static_cast<int>(images.group_stride);
      operand.lowest = {windows_.lower[0], windows_.lower[1], windows_.lower[2]};
    }

    const int64_t matrix_bytes = lowering.matrices.bytes(lowering.groups);
    if (worth_prefetching(launch.config, images.bytes() + matrix_bytes)) {
      params_.wanted[0].bytes = static_cast<int>(images.bytes());
      params_.wanted[1].bytes = static_cast<int>(matrix_bytes);
    }
  }

  struct Boxes {
    TileBoxes images, matrices;
  };

  void set_boxes(const Boxes& whole, const Boxes& short_k_block = {}) {
    boxes_ = whole;
    short_boxes_ = short_k_block;
    params_.loader.images.extent = whole.images.extent();
    params_.loader.matrices.extent = whole.matrices.extent();
  }

  Loader& loader() { return params_.loader; }

  void operator()(const LoadedInputs& inputs, const EpilogueParams& epilogue, void* stream) const {
    WgmmaParams<Loader> params = params_;
    params.epilogue = epilogue;
    params.wanted[0].data = inputs.images;
    params.wanted[1].data = inputs.matrices;
    Loader& loader = params.loader;
    inputs.bind(loader.terms);
    const auto encode_maps = [&](const Boxes& boxes, BoxMaps& images, BoxMaps& matrices) {
      images =
          loader.images.tiled ? boxes.images.maps(rows_, inputs.images) : boxes.images.maps(windows_, inputs.images);
      matrices = boxes.matrices.maps(matrices_, inputs.matrices);
    };
    encode_maps(boxes_, loader.images.maps, loader.matrices.maps);
    if constexpr (requires { loader.short_k_block; })
      encode_maps(short_boxes_, loader.short_k_block.images, loader.short_k_block.matrices);
    launch_(params, stream);
  }

 private:
  WgmmaParams<Loader> params_{};
  TiledShape rows_{}, matrices_;
  Im2colShape windows_{};
  Boxes boxes_, short_boxes_;
  Launch launch_;
};

}  // namespace

const char* im2col_objection(const Part& part) {
  const int corner = needs_three_axes(part) ? 16 : im2col_corner_limit;
  for (int axis = 0; axis < spatial_axes; ++axis) {
    const Part::Span span = part.span(axis);
    if (part.windows.axes[axis].stride > max_im2col_stride || std::min(span.lowest, span.upper) < -corner ||
        std::max(span.lowest, span.upper) >= corner || span.reach >= 2 * corner) {
      return "the stride, padding or filter reach is beyond what TMA's im2col mode takes";
    }
  }
  return nullptr;
}

PartProduct gather_product(const WgmmaLaunch& launch, const Lowering& lowering, const Part& part) {
  using Product = WgmmaProduct<GatherLoaderParams>;
  const WgmmaConfig& config = launch.config;
  const Images& images = lowering.images;
  // Zero weights cancel whatever integers follow a pixel's channels.
  Product product(launch, lowering, part, is_integer(config.a_type) ? images.readable_channels() : images.channels);
  product.loader().steps = window_steps(lowering, config.tile.k, launch.variant);

  const int64_t depth = round_up(images.channels, depth_grain(config, lowering));
  const auto whole_k_blocks = static_cast<int>(depth / config.tile.k);
  const auto short_depth = static_cast<int>(depth % config.tile.k);
  if (short_depth > 0)
    product.loader().short_k_block = {
        .images = {}, .matrices = {}, .number = whole_k_blocks, .atoms = short_depth / config.atom_depth()};

  const auto boxes = [&](int k_block_depth) {
    return Product::Boxes{
        {config.a(), part.output.rows, k_block_depth, launch.variant.multicast == Multicast::share_a},
        {config.b(), part.output.columns, k_block_depth, launch.variant.multicast == Multicast::share_b}};
  };
  product.set_boxes(boxes(whole_k_blocks > 0 ? config.tile.k : 0), boxes(short_depth));
  return product;
}

PartProduct wgrad_product(const WgmmaLaunch& launch, const Lowering& lowering, const Part& part) {
  const WgmmaConfig& config = launch.config;
  // What follows a pixel's channels falls into columns that are never stored.
  const int64_t channels = lowering.images.readable_channels();
  WgmmaProduct<WgradLoaderParams> product(launch, lowering, part, channels);
  product.set_boxes({{config.b(), channels, config.tile.k, false},
                     {config.a(), part.output.rows, config.tile.k, launch.variant.multicast == Multicast::share_a}});

  WgradLoaderParams& loader = product.loader();
  loader.columns = lowering.tap_columns(part, config.b().line_elements());
  loader.taps_per_batch = static_cast<int>(part.taps / part.output.outer_batches);
  return product;
}

}  // namespace kreg
