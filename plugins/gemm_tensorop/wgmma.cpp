#include "gemm_tensorop/wgmma.hpp"

#include "common/gemm/plan.hpp"
#include "common/host/clusters.hpp"
#include "common/wgmma/boxes.hpp"
#include "common/wgmma/tiling.hpp"

namespace kreg {
namespace {

InputRules input_rules(const kreg_problem& problem) {
  return {.alignment = tma_alignment, .k_major_only = kreg_type_bits(part_type(problem.type)) != 16};
}

bool fits(const WgmmaConfig& config, const kreg_problem& problem, const InputRoutes& inputs) {
  return config.a_type == inputs.a.matrix.type && config.b_type == inputs.b.matrix.type &&
         config.a_k_major == inputs.a.k_major && config.b_k_major == inputs.b.k_major &&
         (config.promote || !is_fp8(config.a_type) || problem.fast_accum);
}

WgmmaTiling::Load load_of(const WgmmaConfig& config, const InputRoutes& inputs) {
  const auto lines = [&](const OperandTile& tile, const Input& input) {
    return lines_of(tile, input.k_major ? inputs.depth : input.matrix.rows, input.line_stride(),
                    input.k_major ? tile.line_elements() : tile.unit_elements());
  };
  return {.steps = ceil_div(inputs.depth, config.tile.k),
          .operand_bytes = inputs.bytes(),
          .a_lines = lines(config.a(), inputs.a),
          .b_lines = lines(config.b(), inputs.b)};
}

// These do not win: a tall tile that is half empty, one row of wide tiles for under a quarter of the processors, and a
// small tile where large ones fill several long waves.
bool is_promising(const Tile& tile, const OutputShape& output, int64_t depth, const kreg_device& device) {
  constexpr int64_t large_side = 128;
  if (tile.m > WgmmaConfig::atom_rows && output.rows * 2 <= tile.m) return false;
  const int64_t elements = output.rows * output.columns * output.batches();
  if (tile.m > WgmmaConfig::atom_rows && tile.n > large_side && output.rows <= tile.m &&
      elements * 4 < int64_t{tile.m} * tile.n * device.processors) {
    return false;
  }
  const bool is_large_product = depth >= int64_t{8} * tile.k &&
                                std::min(output.rows, output.columns) >= 4 * large_side &&
                                elements >= 4 * large_side * large_side * device.processors;
  return !is_large_product || std::min(tile.m, tile.n) >= large_side;
}

// Whether the larger input passes by one tile of the other, as the weights do when a few tokens are decoded.
bool streams(const Input& input, const Input& other, int other_tile) {
  return other.matrix.rows <= other_tile && input.matrix.rows > other_tile &&
         input.matrix.batches() >= other.matrix.batches();
}

// One input's tensor maps, but for its address.
class MappedInput {
 public:
  MappedInput(const Input& input, int64_t depth, const OperandTile& tile, bool shared, bool streamed)
      : boxes_(tile, input.matrix.rows, tile.depth, shared), streamed_(streamed) {
    const Matrix& matrix = input.matrix;
    const int64_t line = matrix.type == KREG_TYPE_B1 ? bytes_of(matrix.type, depth)
                         : input.k_major             ? depth
                                                     : matrix.rows;
    shape_ = {
        .type = matrix.type,
        .sizes = {line, input.k_major ? matrix.rows : depth, matrix.inner_batches, matrix.outer_batches},
        .stride_bytes = {bytes_of(matrix.type, input.line_stride()), bytes_of(matrix.type, matrix.view.inner_stride),
                         bytes_of(matrix.type, matrix.view.outer_stride)}};
  }

  [[nodiscard]] TiledOperand at(const void* data) const {
    return {.maps = boxes_.maps(shape_, data),
            .extent = boxes_.extent(),
            .batch_step = {.outer = shape_.sizes[3] > 1 ? 1 : 0, .inner = shape_.sizes[2] > 1 ? 1 : 0},
            .streamed = streamed_};
  }

  // From the first element to the last.
  [[nodiscard]] int64_t span_bytes() const {
    int64_t bytes = shape_.sizes[0] * bytes_of(shape_.type, 1);
    for (size_t axis = 1; axis < shape_.sizes.size(); ++axis)
      bytes += (shape_.sizes[axis] - 1) * shape_.stride_bytes[axis - 1];
    return bytes;
  }

 private:
  TiledShape shape_{};
  TileBoxes boxes_;
  bool streamed_;
};

struct MappedInputs {
  MappedInput a, b;
  bool prefetched = false;

  [[nodiscard]] WgmmaParams<MatrixLoaderParams> params(const InputStage::Ready& inputs, const EpilogueParams& epilogue,
                                                       const Schedule& schedule) const {
    const auto wanted = [&](const MappedInput& input, const void* data) {
      return ByteSpan{data, prefetched ? static_cast<int>(input.span_bytes()) : 0};
    };
    return {.loader = {a.at(inputs.a), b.at(inputs.b)},
            .epilogue = epilogue,
            .schedule = schedule,
            .wanted = {wanted(a, inputs.a), wanted(b, inputs.b)}};
  }
};

}  // namespace

void offer_wgmma(const kreg_problem& problem, const Product& product, const kreg_device& device, Offers& offers) {
  WorkspaceLayout layout;
  const InputRoutes inputs(problem, product, input_rules(problem), device, layout);
  if (inputs.objection != nullptr) return offers.decline(inputs.objection);
  const auto offer_rows = [&](bool promising) {
    for (const Row<WgmmaConfig>& row : gemm_wgmma_rows) {
      if (!fits(row.config, problem, inputs) || !row.kernel->serves(device)) continue;
      if (is_promising(row.config.tile, product.output, inputs.depth, device) != promising) continue;
      WgmmaTiling(row.config, problem, product.output, device, load_of(row.config, inputs))
          .offer(*row.kernel, layout, inputs.helper_us, offers);
    }
  };
  offer_rows(true);
  if (needs_fallbacks(problem, offers)) offer_rows(false);
}

std::unique_ptr<Plan> plan_wgmma(const kreg_problem& problem, const Product& product, const kreg_device& device,
                                 const Row<WgmmaConfig>& row, const kreg_candidate& candidate) {
  WorkspaceLayout layout;
  const InputRoutes inputs(problem, product, input_rules(problem), device, layout);
  const WgmmaTiling tiling(row.config, problem, product.output, device, load_of(row.config, inputs));
  return plan_within_clusters(problem, device, *row.kernel, candidate, [&](const Variant& chosen) {
    MappedInputs mapped{{inputs.a, inputs.depth, row.config.a(), chosen.pairing == Pairing::share_a,
                         streams(inputs.a, inputs.b, row.config.tile.n)},
                        {inputs.b, inputs.depth, row.config.b(), chosen.pairing == Pairing::share_b,
                         streams(inputs.b, inputs.a, row.config.tile.m)}};
    mapped.prefetched = worth_prefetching(row.config, mapped.a.span_bytes() + mapped.b.span_bytes());
    return std::make_unique<TiledGemmPlan<MappedInputs>>(InputStage(problem, product, inputs, device), mapped,
                                                         *row.kernel, device, tiling, chosen, layout);
  });
}

}  // namespace kreg
