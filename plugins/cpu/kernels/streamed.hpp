// A product of a few rows with a plain matrix. Its speed is that of memory, so the matrix is read once, where it lies,
// as several streams at a time.
#pragma once

#include <numeric>

#include "cpu/kernels/block.hpp"
#include "cpu/kernels/gather.hpp"

namespace kreg::cpu {
inline namespace KREG_HOST_LEVEL {

template <ProductConfig config>
class Streamed {
 public:
  using Sum = SumOf<config.sum>;
  static constexpr int64_t left_pitch = config.pitch(config.tile.k + 1);

  struct Step {
    Sum* sums;
    int64_t pitch;
    const Sum* left;  // zeros follow each row, up to a whole vector
    int64_t rows, columns, depth;
    int32_t zero;
  };

  static void run(const Task<ProductJob>& task) {
    const ProductJob& job = task.job;
    const Block<Sum> block(task, config.tile);
    Sum* sums = scratch_at<Sum>(task.scratch, job.scratch.strip);
    if (job.joins) return block.join(sums);

    Sum* rows = scratch_at<Sum>(task.scratch, job.scratch.left);
    const int64_t pitch = config.pitch(block.columns.count + 1);
    clear(sums, block.rows.count * pitch);
    const Factor& factor = job.product.right;
    const Gatherer<Sum> left(job.product.left, task, block.batch);
    const Gatherer<Sum> right(factor, task, block.batch);
    for (int64_t l = 0; l < block.depth.count; l += config.tile.k) {
      const Range depth = block.depth.within(l, config.tile.k);
      left.by_depth(rows, left_pitch, block.rows, depth);
      for (int64_t row = 0; row < block.rows.count; ++row) clear(rows + row * left_pitch + depth.count, width);
      const int64_t offset =
          right.offset() + (factor.side.at(block.columns.begin) + factor.depth.at(depth.begin)).offset();
      const Step step{sums, pitch, rows, block.rows.count, block.columns.count, depth.count, right.input().zero};
      add_product(step, right.input(), offset, factor.along_depth, factor.across().step().offset());
    }
    block.deliver(sums, pitch, block.rows, block.columns);
  }

  // The matrix's lines lie `stride` apart, and follow the depth or the columns.
  static void add_product(const Step& step, const Input& right, int64_t offset, bool along_depth, int64_t stride) {
    with_input_codec<Sum>(right.type, [&]<class Codec>(Codec /*codec*/) {
      const auto* matrix = static_cast<const typename Codec::Raw*>(right.data) + offset;
      if (along_depth) {
        dot_columns<Codec>(step, matrix, stride);
      } else {
        add_rows<Codec>(step, matrix, stride);
      }
    });
  }

 private:
  using Sums = Vector<Sum>;
  static constexpr int width = lanes<Sum>;
  static constexpr int streams = 8;
  static_assert(config.vector_bytes == vector_bytes);

  // Calls visit(i, read) for each vector of `count` elements, where read(stream) gives that vector of a stream.
  template <class Codec, class Raw, class Visit>
  KREG_ALWAYS_INLINE static void for_each_vector(int64_t count, int32_t zero, Visit visit) {
    int64_t i = 0;
    for (; i + width <= count; i += width) {
      visit(i, [=](const Raw* stream) { return Codec::decode(load<Raw, width>(stream + i), zero); });
    }
    if (i < count) {
      visit(i, [=](const Raw* stream) { return Codec::decode(load_first<Raw, width>(stream + i, count - i), zero); });
    }
  }

  template <class Codec, class Raw>
  [[gnu::noinline]] static void dot_columns(const Step step, const Raw* matrix, int64_t stride) {
    for (int64_t j = 0; j < step.columns; j += streams) {
      const Raw* columns[streams];
      for (int s = 0; s < streams; ++s) columns[s] = matrix + std::min(j + s, step.columns - 1) * stride;
      for (int64_t row = 0; row < step.rows; ++row) {
        Sums dots[streams]{};
        for_each_vector<Codec, Raw>(
            step.depth, step.zero, [&](int64_t l, auto read) __attribute__((always_inline)) {
              const Sums factors = load(step.left + row * left_pitch + l);
              KREG_UNROLL
              for (int s = 0; s < streams; ++s) dots[s] += factors * read(columns[s]);
            });
        Sum parts[streams][width];
        KREG_UNROLL
        for (int s = 0; s < streams; ++s) store(parts[s], dots[s]);
        for (int64_t s = 0; s < std::min<int64_t>(streams, step.columns - j); ++s) {
          step.sums[row * step.pitch + j + s] += std::accumulate(parts[s], parts[s] + width, Sum{});
        }
      }
    }
  }

  template <class Codec, int count, class Raw>
  KREG_ALWAYS_INLINE static void add_streams(const Step& step, const Raw* matrix, int64_t stride, int64_t l) {
    for (int64_t row = 0; row < step.rows; ++row) {
      Sum* sums = step.sums + row * step.pitch;
      Sum factors[count];
      std::memcpy(factors, step.left + row * left_pitch + l, sizeof factors);
      for_each_vector<Codec, Raw>(
          step.columns, step.zero, [&](int64_t j, auto read) __attribute__((always_inline)) {
            Sums sum = load(sums + j);
            KREG_UNROLL
            for (int s = 0; s < count; ++s) sum += factors[s] * read(matrix + (l + s) * stride);
            store(sums + j, sum);
          });
    }
  }

  template <class Codec, class Raw>
  [[gnu::noinline]] static void add_rows(const Step step, const Raw* matrix, int64_t stride) {
    int64_t l = 0;
    for (; l + streams <= step.depth; l += streams) add_streams<Codec, streams>(step, matrix, stride, l);
    for (; l < step.depth; ++l) add_streams<Codec, 1>(step, matrix, stride, l);
  }
};

}  // namespace KREG_HOST_LEVEL
}  // namespace kreg::cpu
