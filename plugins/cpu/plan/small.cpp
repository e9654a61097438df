#include "cpu/plan/small.hpp"

#include "common/plan/workspace.hpp"

namespace kreg::cpu {
namespace {

constexpr int64_t stack_bytes = 32 << 10;
constexpr int64_t most_right_bytes = 64 << 10;  // every tile of rows reads the right factor again
constexpr int64_t most_product_bytes = 256 << 10;

// A stack lies along the inner digit of the batch, so that digit should be long.
void lengthen_stacks(Product& product) {
  const std::array batches{&product.left.batch, &product.right.batch, &product.result.batch};
  const bool carries_on =
      std::ranges::all_of(batches, [](const Index* batch) { return batch->simplified().is_even(); });
  constexpr int64_t long_enough = 16;
  const auto& digits = product.result.batch.digits;
  const bool is_short = digits[0].extent < std::min(digits[1].extent, long_enough);
  for (Index* batch : batches) {
    if (carries_on) {
      *batch = batch->simplified();
    } else if (is_short) {
      std::swap(batch->digits[0], batch->digits[1]);
    }
  }
}

class Stacker {
 public:
  Stacker(const ProductJob& job, const ProductConfig& config)
      : job_(job),
        product_(job.product),
        config_(config),
        stages_left_(!holds_sums(product_.left)),
        stages_right_(!holds_sums(product_.right) || !(job.dots || config.has_whole_vectors(product_.right.side))),
        transposes_(stages_right_ && !job.dots && product_.right.along_depth) {}

  [[nodiscard]] bool fits() const {
    const int64_t right = product_.depth * (job_.dots ? product_.columns : whole(product_.columns));
    return right * config_.number_bytes() <= most_right_bytes && bytes_per_product() <= most_product_bytes;
  }

  [[nodiscard]] Stage<ProductJob> stage(const Processor& processor) const {
    const double cycles = cycles_per_product();
    const int threads = processor.threads_for(cycles * static_cast<double>(product_.batches));
    const int64_t run = product_.result.batch.digits[0].extent;
    const int64_t most = std::min(stack_bytes / bytes_per_product(), ceil_div(product_.batches, threads));
    ProductJob job = job_;
    job.stack = evened(run, std::max<int64_t>(most, 1));
    job.scratch = scratch(job.stack);
    return {job, threads, Processor::cycles_of(job.tasks(), threads, cycles * static_cast<double>(job.stack))};
  }

 private:
  [[nodiscard]] bool holds_sums(const Factor& factor) const {
    return config_.holds_sums(job_.formats.type_of(factor.operand));
  }
  [[nodiscard]] int64_t whole(int64_t numbers) const { return round_up(numbers, config_.lanes()); }

  [[nodiscard]] int64_t staged_numbers(const Factor& factor) const {
    return factor.across().extent() * whole(factor.along().extent());
  }

  [[nodiscard]] int64_t elements() const {
    return (product_.rows + product_.columns) * product_.depth + product_.rows * product_.columns;
  }

  // What it takes of the cache, its copies included.
  [[nodiscard]] int64_t bytes_per_product() const {
    const int64_t left = stages_left_ ? staged_numbers(product_.left) : 0;
    const int64_t right = stages_right_ ? staged_numbers(product_.right) * (transposes_ ? 2 : 1) : 0;
    return (elements() + left + right) * config_.number_bytes();
  }

  [[nodiscard]] double vectors_in(int64_t numbers) const { return static_cast<double>(numbers) / config_.lanes(); }

  // To load or store one line. A last, short vector is slow where the processor has no masks for it.
  [[nodiscard]] double moving_cycles(int64_t numbers) const {
    constexpr double per_vector = 2;
    const double if_short = config_.vector_bytes == 64 ? 0 : (config_.vector_bytes == 32 ? 3 : 12);
    return vectors_in(whole(numbers)) * per_vector + (whole(numbers) > numbers ? if_short : 0);
  }

  [[nodiscard]] double staging_cycles(const Factor& factor) const {
    const int64_t line = factor.along().extent();
    return static_cast<double>(factor.across().extent()) *
           (moving_cycles(line) + static_cast<double>(factor.along().step().offset() != 1 ? line : 0));
  }

  [[nodiscard]] double multiplying_cycles() const {
    constexpr double per_tile = 10;
    constexpr double per_dot = 10;
    constexpr double latency = 3;  // of a multiplication, less what the next tile hides
    const auto rows = static_cast<double>(product_.rows);
    if (job_.dots) return rows * static_cast<double>(product_.columns) * (moving_cycles(product_.depth) + per_dot);
    const auto tiles =
        static_cast<double>(ceil_div(product_.rows, config_.tile.m) * ceil_div(product_.columns, config_.tile.n));
    const double sums = rows * static_cast<double>(whole(product_.columns));
    const double rate = Processor::products_per_cycle(config_.vector_bytes, config_.lanes());
    return static_cast<double>(product_.depth) * std::max(sums / rate, tiles * latency) + tiles * per_tile +
           rows * moving_cycles(product_.columns);
  }

  [[nodiscard]] double cycles_per_product() const {
    constexpr double per_vector_transposed = 5;
    double cycles = multiplying_cycles();
    if (stages_left_) cycles += staging_cycles(product_.left);
    if (stages_right_ && !(holds_sums(product_.right) && product_.right.is_dense())) {
      cycles += staging_cycles(product_.right);
    }
    if (transposes_) cycles += vectors_in(staged_numbers(product_.right)) * per_vector_transposed;
    if (product_.result.columns.step().offset() != 1) {
      cycles += static_cast<double>(product_.rows * product_.columns) * Processor::cycles_per_scattered;
    }
    return cycles + static_cast<double>(elements() * config_.number_bytes()) * Processor::cycles_per_byte_read;
  }

  [[nodiscard]] ProductScratch scratch(int64_t stack) const {
    WorkspaceLayout layout;
    const auto take = [&](int64_t numbers) { return layout.take(numbers * config_.number_bytes()); };
    const int64_t transposed_columns = transposes_ ? whole(stack * product_.columns) + config_.lanes() : 0;
    ProductScratch scratch{};
    scratch.upcoming = layout.take(most_upcoming * sizeof(uintptr_t));
    scratch.left = take(stages_left_ ? stack * staged_numbers(product_.left) : 0);
    scratch.staging = take(transposes_ ? transposed_columns * whole(product_.depth)
                                       : (stages_right_ ? stack * staged_numbers(product_.right) : 0));
    scratch.right = take(transposes_ ? whole(product_.depth) * config_.pitch(transposed_columns) : 0);
    scratch.strip = take(stack * product_.rows * whole(product_.columns));
    scratch.bytes = layout.bytes();
    return scratch;
  }

  const ProductJob& job_;
  const Product& product_;
  const ProductConfig& config_;
  bool stages_left_, stages_right_, transposes_;
};

}  // namespace

std::optional<Schedule<ProductJob>> schedule_small(const Product& product, const Formats& formats,
                                                   const ProductConfig& config, const Processor& processor) {
  const bool is_long = std::max({product.rows, product.columns, product.depth}) > most_product_bytes;
  if (is_long || product.depth == 0) return {};
  std::optional<Schedule<ProductJob>> best;
  const auto consider = [&](const ProductJob& job) {
    const Stacker stacker(job, config);
    if (!stacker.fits()) return;
    const Stage<ProductJob> stage = stacker.stage(processor);
    if (!best || stage.cycles < best->stages.front().cycles) best = {{stage}};
  };

  Product stacked = product;
  lengthen_stacks(stacked);
  for (Product either : {stacked, stacked.transposed()}) {
    for (const bool along_depth : {false, true}) {
      either.right.along_depth = along_depth;
      consider({.product = either, .formats = formats});
    }
    if (either.left.depth.step().offset() != 1 || either.right.depth.step().offset() != 1) continue;
    either.left.along_depth = true;
    consider({.product = either, .formats = formats, .dots = true});
  }
  return best;
}

}  // namespace kreg::cpu
