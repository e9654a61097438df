#include "gemm_simt/tiny.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <utility>

#include "common/plan/candidate.hpp"
#include "common/plan/cost.hpp"
#include "common/plan/gemm/lean_output.hpp"
#include "common/plan/gemm/portable.hpp"

namespace kreg {
namespace {

thread_local const auto& cost = costs.tiny;
constexpr int64_t longest_side = 256;
constexpr int unit_bytes = TinyConfig::unit_bytes;

bool takes(const TinyConfig& config, kreg_type type) {
  return !is_integer(type) && !is_fp8(type) && accumulator_type(type) == config.sum_type;
}

TinyWalk walk_of(int64_t lines, int64_t length) {
  return {Divisor(lines * length), Divisor(length),
          Divisor(std::max<int64_t>(TinyConfig::threads / (lines * length), 1))};
}

// How the matrices of one product are dealt out to blocks, and where they lie in shared memory.
class TinyLayout {
 public:
  TinyLayout(const TinyConfig& config, const kreg_problem& problem, const Product& product, const kreg_device& device,
             const LeanStage& output)
      : config_(config), product_(product), device_(device), output_(output) {
    const OutputShape& shape = product.output;
    const int shift = is_complex(problem.type) ? 1 : 0;
    params_.along_inner = shape.inner_batches > shape.outer_batches;
    params_.batches_along = static_cast<int>(std::max(shape.inner_batches, shape.outer_batches));
    params_.batches_across = Divisor(std::min(shape.inner_batches, shape.outer_batches));
    params_.rows = static_cast<int>(shape.rows);
    params_.columns = static_cast<int>(shape.columns);
    params_.depth = static_cast<int>(product.depth << shift);
    params_.quads = walk_of(shape.rows, ceil_div(shape.columns, quad_columns));
    params_.flat_quads = walk_of(1, 1);
    params_.microtile_rows = ceil_div(params_.rows, TinyConfig::microtile_side);
    params_.microtiles = walk_of(params_.microtile_rows, params_.quads.line.value());
    params_.sums_pitch = (params_.quads.parts.value() * quad_columns * config.sum_bytes()) | unit_bytes;

    auto& [a, b] = params_.inputs;
    a = by_elements(product.a, shift, 0);
    b = by_elements(product.b, shift, shift);
    if (shift == 0) {
      const std::optional<TinyInput> a_units = by_units(a, problem.align, false);
      const std::optional<TinyInput> b_units = by_units(b, problem.align, true);
      params_.by_units = a_units && b_units;
      if (params_.by_units) a = *a_units, b = *b_units;
    }
    params_.per_block = whole_quads(matrices_per_block());
    b.offset = room_for(a, params_.per_block);
    params_.sums_offset = b.offset + room_for(b, params_.per_block);
  }

  // Larger matrices would leave an SM with too few blocks.
  [[nodiscard]] bool fits() const { return shared_bytes(1) <= device_.shared_bytes_per_processor / 4; }

  // All but the addresses and the epilogue.
  [[nodiscard]] const TinyParams& params() const { return params_; }

  [[nodiscard]] LaunchShape launch_shape() const {
    return {.blocks = ceil_div(int64_t{params_.batches_along}, params_.per_block) * params_.batches_across.value(),
            .threads = TinyConfig::threads,
            .shared_bytes = shared_bytes(params_.per_block)};
  }

  [[nodiscard]] double estimated_us() const {
    const auto& [a, b] = params_.inputs;
    // What a block's threads do, one thing after another.
    const auto rounds = [&](int per_matrix) { return ceil_div(per_matrix * params_.per_block, TinyConfig::threads); };
    const double loading = params_.by_units
                               ? rounds(ceil_div(a.units.last_bytes + b.units.last_bytes, unit_bytes)) * cost.unit
                               : rounds(a.elements.parts.value() + b.elements.parts.value()) * cost.element;
    const double step = config_.sum_type == KREG_TYPE_F64 ? cost.f64_step : cost.step;
    const double work = cost.block + loading +
                        rounds(params_.microtiles.parts.value()) * (cost.microtile + params_.depth * step) +
                        rounds(params_.quads.parts.value()) * (output_.wide() ? cost.wide_quad : cost.quad);
    const int64_t on_sm = ceil_div(launch_shape().blocks, device_.processors);
    const int per_sm = blocks_per_sm(device_, launch_shape().shared_bytes, config_.max_blocks_per_sm());
    const double cycles = overlapped(static_cast<double>(on_sm) * work, static_cast<double>(ceil_div(on_sm, per_sm)) *
                                                                            (cost.start + work * cost.lone_slowdown));
    const double memory_us = (product_.input_bytes() + output_.bytes()) / memory_bytes_per_us(device_);
    return cost.launch + overlapped(cycles / device_.clock_mhz, cost.bus_slowdown * memory_us) + output_.us(device_);
  }

 private:
  // Odd pitches spread the lines and the matrices over the banks.
  [[nodiscard]] TinyInput by_elements(const Matrix& matrix, int depth_shift, int row_shift) const {
    const int rows = static_cast<int>(matrix.rows) << row_shift;
    TinyInput input{};
    input.matrix = strided(matrix, product_.depth);
    input.matrix.type = part_type(matrix.type);
    input.matrix_stride = params_.along_inner ? input.matrix.inner_stride : input.matrix.outer_stride;
    input.row_pitch = config_.sum_bytes();
    input.depth_pitch = (rows | 1) * input.row_pitch;
    input.matrix_pitch = (params_.depth | 1) * input.depth_pitch;
    input.k_major = matrix.view.column_stride <= matrix.view.row_strides[0];
    input.elements = input.k_major ? walk_of(rows, params_.depth) : walk_of(params_.depth, rows);
    input.depth_shift = depth_shift;
    input.row_shift = row_shift;
    return input;
  }

  // Nothing if its lines are not whole aligned units, and lie too far apart to copy the gaps with them.
  [[nodiscard]] std::optional<TinyInput> by_units(TinyInput input, int align, bool is_b) const {
    const StridedMatrix& matrix = input.matrix;
    const auto element_bytes = static_cast<int>(bytes_of(matrix.type, 1));
    const bool k_major = matrix.depth_stride == element_bytes;
    const int lines = k_major ? matrix.rows : matrix.depth;
    const int line_bytes = (k_major ? matrix.depth : matrix.rows) * element_bytes;
    const int64_t line_stride = k_major ? matrix.row_stride : matrix.depth_stride;
    const int64_t span = (lines - 1) * line_stride + line_bytes;
    const bool apart =
        input.matrix_stride != 0 && (matrix.inner_stride | matrix.outer_stride | align) % unit_bytes == 0;
    const auto lay = [&](int64_t line_pitch, int64_t matrix_pitch) {
      input.row_pitch = k_major ? static_cast<int>(line_pitch) : element_bytes;
      input.depth_pitch = k_major ? element_bytes : static_cast<int>(line_pitch);
      input.matrix_pitch = static_cast<int>(matrix_pitch);
      input.units.line_pitch = static_cast<int>(line_pitch);
      return input;
    };

    if (apart && (line_stride | line_bytes) % unit_bytes == 0) {
      const int bytes = lines * line_bytes;
      input.units = {false, Divisor(bytes / unit_bytes), Divisor(line_bytes / unit_bytes), line_stride, 0, bytes,
                     bytes};
      const int padded = line_bytes | unit_bytes;
      return best_spread({lay(line_bytes, bytes), lay(padded, int64_t{lines} * padded)}, is_b);
    }
    if (std::max(span, input.matrix_stride) > int64_t{2} * lines * line_bytes) return {};
    const auto bytes = static_cast<int>(span);

    if (apart && bytes % unit_bytes == 0) {
      input.units = {false, Divisor(bytes / unit_bytes), Divisor(bytes / unit_bytes), 0, 0, bytes, bytes};
      return best_spread({lay(line_stride, bytes)}, is_b);
    }
    input.units = {true, {}, {}, 0, 0, static_cast<int>(input.matrix_stride), bytes};
    return lay(line_stride, input.matrix_stride);
  }

  // The layout, and the padding after each matrix, that have the fewest bank conflicts.
  [[nodiscard]] TinyInput best_spread(std::initializer_list<TinyInput> layouts, bool is_b) const {
    constexpr int paddings = 5;
    TinyInput best{};
    int fewest = INT32_MAX;
    for (TinyInput input : layouts) {
      for (int padding = 0; padding < paddings; ++padding, input.matrix_pitch += unit_bytes) {
        if (const int count = wavefronts(input, is_b); count < fewest) best = input, fewest = count;
      }
    }
    return best;
  }

  // Of the first warp's first load: the most words that it reads from one bank.
  [[nodiscard]] int wavefronts(const TinyInput& input, bool is_b) const {
    constexpr int banks = 32, word_bytes = 4;
    const int per_matrix = is_b ? params_.quads.line.value() : params_.microtile_rows;
    const int row_pitch = input.row_pitch * (is_b && output_.wide() ? quad_columns : 1);
    std::array<int, banks> words{};
    int last_word = -1;
    for (int matrix = 0; matrix < ceil_div(warp_size, params_.microtiles.parts.value()); ++matrix) {
      for (int row = 0; row < std::min(per_matrix, warp_size); ++row) {
        const int word = (matrix * input.matrix_pitch + row * row_pitch) / word_bytes;
        if (std::exchange(last_word, word) != word) ++words[word % banks];
      }
    }
    return std::ranges::max(words);
  }

  // With a unit more, for a misaligned start.
  [[nodiscard]] static int room_for(const TinyInput& input, int matrices) {
    const int last_bytes = std::max(input.matrix_pitch, input.units.last_bytes);
    return round_up((matrices - 1) * input.matrix_pitch + last_bytes, unit_bytes) + unit_bytes;
  }

  [[nodiscard]] int shared_bytes(int matrices) const {
    return room_for(params_.inputs[0], matrices) + room_for(params_.inputs[1], matrices) +
           matrices * params_.sums_pitch;
  }

  // As many as fit, but no fewer blocks than run at once. Microtiles that would leave most of a round idle are left
  // out.
  [[nodiscard]] int matrices_per_block() const {
    const int reserved = device_.shared_bytes_per_processor - device_.shared_bytes_per_block;
    const int room = device_.shared_bytes_per_processor / config_.max_blocks_per_sm() - reserved - 2 * unit_bytes;
    const int each = params_.inputs[0].matrix_pitch + params_.inputs[1].matrix_pitch + params_.sums_pitch;
    const int fitting = 1 + std::max(room - shared_bytes(1), 0) / each;
    const int64_t filling = ceil_div(product_.output.batches(), device_.processors * config_.max_blocks_per_sm());
    if (filling <= fitting) return static_cast<int>(std::min<int64_t>(filling, params_.batches_along));
    const int together = params_.microtiles.together.value();
    const int rounds = std::max((fitting + together / 2) / together, 1);
    return std::min({rounds * together, fitting, params_.batches_along});
  }

  // A few matrices fewer, if the blocks' outputs then start on quads.
  [[nodiscard]] int whole_quads(int matrices) const {
    const int multiple = quad_columns / std::gcd(params_.rows * params_.columns, quad_columns);
    return matrices < 3 * multiple ? matrices : matrices / multiple * multiple;
  }

  const TinyConfig& config_;
  const Product& product_;
  const kreg_device& device_;
  const LeanStage& output_;
  TinyParams params_{};
};

void set_epilogues(TinyParams& params, const LeanParams& epilogue) {
  const auto is_packed = [&](const LeanTensor& tensor) {
    const auto [along, across] = params.along_inner ? std::pair(tensor.inner_stride, tensor.outer_stride)
                                                    : std::pair(tensor.outer_stride, tensor.inner_stride);
    return (params.rows == 1 || tensor.row_stride == params.columns) &&
           along == int64_t{params.rows} * params.columns && across % quad_columns == 0;
  };
  params.flat = may_take_quads(epilogue, is_packed);
  params.epilogues[0] = epilogue;
  params.epilogues[1] = as_quads(epilogue);
}

}  // namespace

void offer_tiny(const kreg_problem& problem, const Product& product, const kreg_device& device, Offers& offers) {
  if (std::max({product.a.rows, product.b.rows, product.depth}) > longest_side) return;
  if (!product.a.plain() || !product.b.plain() || problem.split_k > 1) return;
  for (const Row<TinyConfig>& row : tiny_rows) {
    if (!takes(row.config, problem.type) || !row.kernel->serves(device)) continue;
    const LeanStage output(problem, product.output, 1);
    const TinyLayout layout(row.config, problem, product, device, output);
    if (!layout.fits()) continue;
    offers.add(make_candidate(*row.kernel, device, Variant{}.number(), layout.launch_shape(), output.workspace(),
                              layout.estimated_us()));
  }
}

std::unique_ptr<Plan> plan_tiny(const Row<TinyConfig>& row, const kreg_problem& problem, const Product& product,
                                const kreg_device& device) {
  const LeanStage output(problem, product.output, 1);
  const TinyLayout layout(row.config, problem, product, device, output);
  const Launch launch(*row.kernel, device, layout.launch_shape());
  const auto multiply = [launch, planned = layout.params(), a = product.a_operand(), b = product.b_operand()](
                            const Run& run, const LeanParams& epilogue) {
    TinyParams params = planned;
    params.inputs[0].matrix.data = run.operands.*a;
    params.inputs[1].matrix.data = run.operands.*b;
    set_epilogues(params, epilogue);
    launch(params, run.stream);
  };
  return output.plan(device, multiply);
}

}  // namespace kreg
