// The sums on a GPU. Every kernel strides over its work, so any grid covers any problem.
#pragma once

#include "reference/device/rows.hpp"

namespace kreg::reference {

__device__ inline int64_t grid_thread() { return int64_t{blockIdx.x} * block_threads + threadIdx.x; }
__device__ inline int64_t grid_threads() { return int64_t{gridDim.x} * block_threads; }

// One tile of results, and one slice of their sums.
struct Task {
  int64_t batch;
  int64_t first_i;
  int64_t end_i;  // of the batch's rows
  int64_t first_j;
  int64_t slice;
  int64_t begin;
  int64_t end;
};

template <Config config>
struct KernelBase {
  using Operation = OperationOf<config>;
  using Sum = Arithmetic<config.sum>;
  using Value = typename Sum::Value;
  using Step = typename Operation::Step;
  using Params = SlicedContraction<Operation>;
  static constexpr int threads = block_threads;
  static constexpr int min_blocks = sizeof(Value) > sizeof(double) ? 1 : 2;

  template <class Body>
  __device__ static void for_each_task(const Params& params, const Body& body) {
    const Extents& extents = params.job.extents;
    const int64_t count = count_tiles(extents, config.rows, config.columns) * params.slices;
    for (int64_t index = blockIdx.x; index < count; index += gridDim.x) {
      int64_t rest = index;
      Task task;
      task.first_j = take_digit(rest, pieces(extents.columns, config.columns)) * config.columns;
      task.first_i = take_digit(rest, pieces(extents.rows, config.rows)) * config.rows;
      task.batch = take_digit(rest, extents.batches);
      task.slice = rest;
      const Range rows = params.job.rows_of(task.batch);
      task.first_i += rows.begin;
      task.end_i = rows.end;
      if (Operation::is_routed && task.first_i >= task.end_i) continue;
      const Range depth = params.job.depth_of(task.batch);
      const int64_t length = pieces(depth.end - depth.begin, params.slices);
      task.begin = depth.begin + task.slice * length;
      task.end = lesser(task.begin + length, depth.end);
      body(task);
    }
  }

  __device__ static void deliver(const Params& params, const Task& task, int64_t i, int64_t j, const Value& sum) {
    const Extents& extents = params.job.extents;
    if (params.slices == 1) {
      params.job.template finish<Sum>(task.batch, i, j, sum);
    } else {
      static_cast<Value*>(params.partials)[task.slice * extents.results() + extents.flatten(task.batch, i, j)] = sum;
    }
  }
};

// 64 x 64 results a block and 4 x 4 a thread, from operands decoded once into shared memory.
template <Config config>
struct Square : KernelBase<config> {
  using Base = KernelBase<config>;
  using typename Base::Operation;
  using typename Base::Params;
  using typename Base::Step;
  using typename Base::Sum;
  using typename Base::Value;

  static constexpr int side = 64;
  static constexpr int depth = 16;
  static constexpr int lanes = 16;  // threads along each side
  static constexpr int each = side / lanes;
  static constexpr int loaders = block_threads / side;  // threads that load one row of a and one column of b
  static_assert(config.rows == side && config.columns == side && lanes * lanes == block_threads);

  struct Shared {
    Step steps[block_threads];
    Value a[depth][side + loaders];  // padded, so that a row's loaders write to different banks
    Value b[depth][side + loaders];
  };

  __device__ static void run(const Params& params) {
    __shared__ Shared shared;
    Base::for_each_task(params, [&](const Task& task) {
      Value sums[each][each] = {};
      accumulate(params.job, task, shared, sums);
      deliver_all(params, task, sums);
    });
  }

  __device__ static void accumulate(const Contraction<Operation>& job, const Task& task, Shared& shared,
                                    Value (&sums)[each][each]) {
    const int line = threadIdx.x / loaders;
    const bool has_row = task.first_i + line < task.end_i;
    const bool has_column = task.first_j + line < job.extents.columns;
    const auto row = job.row(task.batch, has_row ? task.first_i + line : 0);
    const auto column = job.operation.column(task.batch, has_column ? task.first_j + line : 0);
    const Input own_a = job.input_of(task.batch, job.a);
    const Input own_b = job.input_of(task.batch, job.b);

    for (int64_t start = task.begin; start < task.end; start += block_threads) {
      const int count = static_cast<int>(lesser(block_threads, task.end - start));
      if (threadIdx.x < count) shared.steps[threadIdx.x] = job.operation.step(task.batch, start + threadIdx.x);
      for (int first = 0; first < count; first += depth) {
        __syncthreads();
#pragma unroll 1
        for (int l = threadIdx.x % loaders; l < depth; l += loaders) {
          Value a{};
          Value b{};
          if (first + l < count) {
            const Step& step = shared.steps[first + l];
            const auto at = job.operation.locate_a(row, step);
            if (has_row && !is_padding(at)) a = Sum::load(own_a, at);
            if (has_column) b = Sum::load(own_b, step.b + column);
          }
          shared.a[l][line] = a;
          shared.b[l][line] = b;
        }
        __syncthreads();
        multiply(shared, sums);
      }
    }
  }

  __device__ static void multiply(const Shared& shared, Value (&sums)[each][each]) {
#pragma unroll 4
    for (int l = 0; l < depth; ++l) {
#pragma unroll
      for (int r = 0; r < each; ++r) {
#pragma unroll
        for (int c = 0; c < each; ++c) sums[r][c] += Sum::product(shared.a[l][own_row(r)], shared.b[l][own_column(c)]);
      }
    }
  }

  __device__ static void deliver_all(const Params& params, const Task& task, const Value (&sums)[each][each]) {
    const Contraction<Operation>& job = params.job;
#pragma unroll 1
    for (int index = 0; index < each * each; ++index) {
      const int64_t i = task.first_i + own_row(index / each);
      const int64_t j = task.first_j + own_column(index % each);
      if (i >= task.end_i || j >= job.extents.columns) continue;

      // Selected rather than indexed, which would move the sums out of registers.
      Value sum{};
#pragma unroll
      for (int other = 0; other < each * each; ++other) {
        if (other == index) sum = sums[other / each][other % each];
      }
      if constexpr (Operation::has_padding) {
        // Padding was loaded as zero, which differs from nothing only by making a NaN.
        if (Sum::is_nan(sum)) sum = job.template sum<Sum>(task.batch, i, j, task.begin, task.end);
      }
      Base::deliver(params, task, i, j, sum);
    }
  }

  __device__ static int own_row(int r) { return threadIdx.x / lanes + r * lanes; }
  __device__ static int own_column(int c) { return threadIdx.x % lanes + c * lanes; }
};

// One column of results a block and one result a thread, for depthwise layers, where no element of a is used twice.
template <Config config>
struct Column : KernelBase<config> {
  using Base = KernelBase<config>;
  using typename Base::Params;
  using typename Base::Step;
  using typename Base::Sum;
  using typename Base::Value;
  static_assert(config.rows == block_threads && config.columns == 1);
  static constexpr int min_blocks = Base::min_blocks + 1;  // only other warps hide the latency of its loads

  __device__ static void run(const Params& params) {
    __shared__ Step steps[block_threads];
    __shared__ Value b[block_threads];
    const auto& job = params.job;
    Base::for_each_task(params, [&](const Task& task) {
      const int64_t i = task.first_i + threadIdx.x;
      const bool has_row = i < job.extents.rows;
      const auto row = job.operation.row(task.batch, has_row ? i : 0);
      const int64_t column = job.operation.column(task.batch, task.first_j);
      Value sum{};
      for (int64_t start = task.begin; start < task.end; start += block_threads) {
        const int count = static_cast<int>(lesser(block_threads, task.end - start));
        __syncthreads();
        if (threadIdx.x < count) {
          steps[threadIdx.x] = job.operation.step(task.batch, start + threadIdx.x);
          b[threadIdx.x] = Sum::load(job.b, steps[threadIdx.x].b + column);
        }
        __syncthreads();
        if (!has_row) continue;
#pragma unroll 1
        for (int l = 0; l < count; ++l) {
          const int64_t at = job.operation.locate_a(row, steps[l]);
          if (at != padding) sum += Sum::product(Sum::load(job.a, at), b[l]);
        }
      }
      if (has_row) Base::deliver(params, task, i, task.first_j, sum);
    });
  }
};

// Adds up the slices, in order, and finishes each result.
template <Config config>
struct JoinSlices : KernelBase<config> {
  using Base = KernelBase<config>;
  using typename Base::Params;
  using typename Base::Value;

  __device__ static void run(const Params& params) {
    const Extents& extents = params.job.extents;
    const auto* partials = static_cast<const Value*>(params.partials);
    for (int64_t index = grid_thread(); index < extents.results(); index += grid_threads()) {
      Value sum{};
      for (int64_t slice = 0; slice < params.slices; ++slice) sum += partials[slice * extents.results() + index];
      int64_t rest = index;
      const int64_t j = take_digit(rest, extents.columns);
      const int64_t i = take_digit(rest, extents.rows);
      params.job.template finish<typename Base::Sum>(rest, i, j, sum);
    }
  }
};

template <Config config>
struct SumColumns : KernelBase<config> {
  using Params = ColumnSums;

  __device__ static void run(const Params& sums) {
    for (int64_t index = grid_thread(); index < sums.count(); index += grid_threads()) sums.write(index);
  }
};

}  // namespace kreg::reference
