// Each task packs its own factors, so threads never wait for each other. A factor is then packed once for each block of
// the other, and the best cut is the one whose blocks are squarest while every thread has work.
#include "cpu/plan/product.hpp"

#include <cmath>

#include "common/plan/workspace.hpp"
#include "cpu/plan/lowering.hpp"

namespace kreg::cpu {
namespace {

constexpr int64_t most_partial_bytes = 6 << 20;
constexpr int64_t streamed_sum_bytes = 16 << 10;  // of one row, which should stay in the first cache

class Cutter {
 public:
  Cutter(const ProductJob& job, Method method, const ProductConfig& config, const Processor& processor)
      : job_(job), product_(job.product), method_(method), config_(config), processor_(processor) {}

  [[nodiscard]] Stage<ProductJob> best_cut() const {
    const int64_t copies = product_.batches * job_.slices;
    const int threads = processor_.threads_for(static_cast<double>(copies) * task_cycles(1, 1));
    const int64_t row_tiles = ceil_div(product_.rows, config_.tile.m);
    const int64_t column_tiles = ceil_div(product_.columns, config_.tile.n);
    const int64_t fewest_across = ceil_div(column_tiles, most_column_tiles());

    Stage<ProductJob> best{job_, threads, HUGE_VAL};
    for (int64_t across = fewest_across; across <= std::min(column_tiles, fewest_across + threads - 1); ++across) {
      const int64_t fewest_down = ceil_div(row_tiles, most_row_tiles(block_columns(across)));
      const int64_t fewest_waves = ceil_div(copies * across * fewest_down, threads);
      // As many blocks as fill those waves of tasks, or one wave more.
      for (const int64_t waves : {fewest_waves, fewest_waves + 1}) {
        const int64_t down = std::min(row_tiles, waves * threads / (copies * across));
        const double cycles = Processor::cycles_of(copies * across * down, threads, task_cycles(down, across));
        if (cycles >= best.cycles) continue;
        best.cycles = cycles;
        best.job.row_blocks = down;
        best.job.column_blocks = across;
      }
    }
    best.job.scratch = scratch(block_rows(best.job.row_blocks), block_columns(best.job.column_blocks));
    return best;
  }

 private:
  [[nodiscard]] int64_t depth() const { return Range::share(product_.depth, config_.lanes(), job_.slices, 0).count; }
  [[nodiscard]] int64_t step_depth() const {
    return std::min<int64_t>(round_up(depth() + 1, config_.lanes()), config_.tile.k);
  }
  [[nodiscard]] bool keeps_partial_sums() const { return method_ == Method::packed && depth() > config_.tile.k; }

  [[nodiscard]] int64_t block_rows(int64_t blocks) const {
    return Range::share(product_.rows, config_.tile.m, blocks, 0).count;
  }
  [[nodiscard]] int64_t block_columns(int64_t blocks) const {
    return round_up(Range::share(product_.columns, config_.tile.n, blocks, 0).count, config_.tile.n);
  }

  // The packed right factor takes half of the second cache; the rest is for what streams through.
  [[nodiscard]] int64_t most_column_tiles() const {
    const int64_t bytes = method_ == Method::packed ? processor_.l2_bytes / 2 / config_.tile.k : streamed_sum_bytes;
    return std::max<int64_t>(bytes / config_.number_bytes() / config_.tile.n, 1);
  }
  [[nodiscard]] int64_t most_row_tiles(int64_t columns) const {
    if (!keeps_partial_sums()) return product_.rows;
    return std::max<int64_t>(most_partial_bytes / (columns * config_.number_bytes() * config_.tile.m), 1);
  }

  [[nodiscard]] double task_cycles(int64_t down, int64_t across) const {
    // For each byte.
    constexpr double reading = Processor::cycles_per_byte_read;
    constexpr double transposing = 0.12;
    constexpr double copying = 0.05;
    const auto rows = static_cast<double>(block_rows(down));
    // A packed panel may be half as wide as the tile.
    const int64_t grain = method_ == Method::packed ? config_.lanes() : config_.tile.n;
    const auto columns = static_cast<double>(std::min(block_columns(across), round_up(product_.columns, grain)));
    const double bytes = config_.number_bytes();
    const double rate = Processor::products_per_cycle(config_.vector_bytes, config_.lanes());
    const double left = bytes * (reading + (product_.left.along_depth ? 0 : transposing)) + left_gathering_;
    const double packing = bytes * (product_.right.along_depth ? transposing : copying) + right_gathering_;
    const double right = bytes * reading + (method_ == Method::streamed ? 0 : packing);
    // Memory moves the gaps between scattered results too. An overlap-add keeps its results in the cache.
    const auto spacing = static_cast<double>(std::abs(product_.result.columns.step().offset()));
    const double writing = job_.overlaps ? 0
                                         : std::min<double>(spacing * bytes, line_bytes) * reading +
                                               (spacing > 1 ? Processor::cycles_per_scattered : 0);
    // Rows that are not evenly spaced, as in a phase of a strided dgrad, leave by way of the epilogue, one at a time.
    constexpr double cycles_per_uneven_row = 30;
    const double row_handling = job_.overlaps || product_.result.rows.is_even() ? 0 : cycles_per_uneven_row;
    return static_cast<double>(depth()) * (rows * columns / rate + rows * left + columns * right) +
           rows * (columns * writing + row_handling);
  }

  [[nodiscard]] ProductScratch scratch(int64_t rows, int64_t columns) const {
    const Tile tile = config_.tile;
    const int64_t left_pitch = config_.pitch(tile.k + 1);
    const int64_t pitch = config_.pitch(columns + 1);
    WorkspaceLayout layout;
    const auto take = [&](int64_t numbers) { return layout.take(numbers * config_.number_bytes()); };
    ProductScratch scratch{};
    scratch.strip = take(tile.m * pitch);
    if (method_ == Method::streamed) {
      scratch.left = take(tile.m * left_pitch);
    } else {
      scratch.left = take(round_up(config_.group_rows(), config_.lanes()) * left_pitch);
      scratch.staging = take(std::max(config_.lanes() * left_pitch, staged_lines * pitch));
      scratch.upcoming = layout.take(most_upcoming * sizeof(uintptr_t));
      scratch.right = take(step_depth() * columns);
      scratch.partial = take(keeps_partial_sums() ? round_up(rows, tile.m) * columns : 0);
    }
    scratch.bytes = layout.bytes();
    return scratch;
  }

  const ProductJob& job_;
  const Product& product_;
  Method method_;
  const ProductConfig& config_;
  const Processor& processor_;
  double left_gathering_ = gathering_cycles(product_.left);
  double right_gathering_ = gathering_cycles(product_.right);
};

Stage<ProductJob> joining_stage(Stage<ProductJob> stage, const ProductConfig& config, size_t workspace_bytes) {
  constexpr double cycles_per_byte = 0.25;  // from another core's cache
  ProductJob& job = stage.job;
  job.joins = true;
  job.row_blocks = std::min(job.row_blocks * job.slices, ceil_div(job.product.rows, config.tile.m));
  const double cycles = static_cast<double>(workspace_bytes) * cycles_per_byte;
  stage.cycles = Processor::cycles_of(job.tasks(), stage.threads, cycles / static_cast<double>(job.tasks()));
  return stage;
}

}  // namespace

bool can_stream(const Product& product, const ProductConfig& config) {
  return product.rows <= config.tile.m && product.right.along().step().offset() == 1;
}

int64_t bytes_per_slice(const Product& product, const ProductConfig& config) {
  return product.batches * product.rows * product.columns * config.number_bytes();
}

Stage<ProductJob> cut_product(const ProductJob& job, Method method, const ProductConfig& config,
                              const Processor& processor) {
  return Cutter(job, method, config, processor).best_cut();
}

Schedule<ProductJob> schedule_products(std::span<const Product> products, const Formats& formats, Method method,
                                       const ProductConfig& config, const Processor& processor, int64_t slices) {
  Schedule<ProductJob> schedule;
  for (const Product& product : products) {
    const ProductJob job{.product = product, .formats = formats, .slices = slices};
    schedule.stages.push_back(cut_product(job, method, config, processor));
  }
  if (slices > 1) {
    schedule.workspace_bytes = slices * bytes_per_slice(products.front(), config);
    schedule.stages.push_back(joining_stage(schedule.stages.front(), config, schedule.workspace_bytes));
  }
  return schedule;
}

}  // namespace kreg::cpu
