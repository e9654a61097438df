#include "gemm_tensorop/wgmma.hpp"

#include "common/plan/boxes.hpp"
#include "common/plan/clusters.hpp"
#include "common/plan/gemm/inputs.hpp"
#include "common/plan/wgmma_tiling.hpp"

namespace kreg {
namespace {

InputRules input_rules(const kreg_problem& problem, bool a_in_registers) {
  const Contiguous side = kreg_type_bits(part_type(problem.type)) == 16 ? Contiguous::either : Contiguous::depth;
  return {.alignment = tma_alignment, .a = a_in_registers ? Contiguous::either : side, .b = side};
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

// These do not win: a tall tile that is half empty, one row of wide tiles for under a quarter of the SMs, and a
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

void offer_kind(const kreg_problem& problem, const Product& product, bool a_in_registers, const kreg_device& device,
                Offers& offers) {
  Steps steps;
  const InputRoutes inputs(problem, product, input_rules(problem, a_in_registers), device, steps);
  if (inputs.objection != nullptr) return offers.decline(inputs.objection);
  const auto offer_rows = [&](bool promising) {
    for (const Row<WgmmaConfig>& row : gemm_wgmma_rows) {
      if (!fits(row.config, problem, inputs) || !row.kernel->serves(device)) continue;
      // The others may need more workspace than the cap allows.
      const bool needed = problem.max_workspace != KREG_AUTO && row.config.epilogue == EpilogueKind::general;
      if ((needed || is_promising(row.config.tile, product.output, inputs.depth, device)) != promising) continue;
      WgmmaTiling(row.config, problem, product.output, device, load_of(row.config, inputs))
          .offer(*row.kernel, steps, offers);
    }
  };
  offer_rows(true);
  if (needs_fallbacks(problem, offers)) offer_rows(false);
}

}  // namespace

void offer_wgmma(const kreg_problem& problem, const Product& product, const kreg_device& device, Offers& offers) {
  offer_kind(problem, product, false, device, offers);
  if (problem.type != KREG_TYPE_TF32) return;
  if (const Product turned = product.with_strided_a(); turned.a.is_strided())
    offer_kind(problem, turned, true, device, offers);
}

std::unique_ptr<Plan> plan_wgmma(const kreg_problem& problem, const Product& product, const kreg_device& device,
                                 const Row<WgmmaConfig>& row, const kreg_candidate& candidate) {
  const WgmmaConfig& config = row.config;
  const bool a_in_registers = loads_a_to_registers(config);
  const Product turned = a_in_registers ? product.with_strided_a() : product;
  return plan_within_clusters(problem, device, *row.kernel, candidate, [&](const Variant& chosen) {
    Steps steps = Steps::for_plan();
    const InputRoutes inputs(problem, turned, input_rules(problem, a_in_registers), device, steps);
    const WgmmaTiling tiling(config, problem, turned.output, device, load_of(config, inputs));
    const MappedInput a(inputs.a, inputs.depth, config.a(), chosen.multicast == Multicast::share_a,
                        streams(inputs.a, inputs.b, config.tile.n));
    const MappedInput b(inputs.b, inputs.depth, config.b(), chosen.multicast == Multicast::share_b,
                        streams(inputs.b, inputs.a, config.tile.m));
    const bool prefetched = worth_prefetching(config, a.span_bytes() + b.span_bytes());
    const int a_wanted = prefetched ? static_cast<int>(a.span_bytes()) : 0;
    const int b_wanted = prefetched ? static_cast<int>(b.span_bytes()) : 0;
    const Schedule schedule = tiling.schedule(chosen);
    const Launch launch(*row.kernel, device, tiling.launch_shape(chosen));
    const auto multiply = [=, a_operand = turned.a_operand(), b_operand = turned.b_operand()](
                              const Run& run, const EpilogueParams& epilogue) {
      const void* a_data = run.operands.*a_operand;
      const void* b_data = run.operands.*b_operand;
      launch(WgmmaParams<MatrixLoaderParams>{.loader = {a.at(a_data), b.at(b_data)},
                                             .epilogue = epilogue,
                                             .schedule = schedule,
                                             .wanted = {{a_data, a_wanted}, {b_data, b_wanted}}},
             run.stream);
    };
    return steps.end_with(tiling.output_stage(chosen, steps.workspace).around(multiply));
  });
}

}  // namespace kreg
