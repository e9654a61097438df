// The end of a sliced wgrad whose epilogue device/store.cuh computes. The filters are tiny and the slices many, so this
// is all latency: each thread makes one round of loads, and there is far less to fetch than for the finish helper.
#pragma once

#include "dwconv/device/store.cuh"
#include "dwconv/helpers/params.hpp"

namespace kreg::dwconv {

template <NoConfig>
struct AddSlices {
  using Params = AddSlicesParams;
  static constexpr int threads = helper_threads;
  static constexpr int min_blocks = 4;

  static KREG_DEVICE void run(const Params& params) {
    __shared__ float shares[threads];
    const int block_taps = threads >> params.shares_shift;
    const int share = (threadIdx.x << params.shares_shift) / threads;
    const int tap = blockIdx.x * block_taps + (threadIdx.x & (block_taps - 1));
    wait_for_prior_grid();

    float sum = 0;
    const int first = share * params.share_slices;
    const int count = tap < params.taps ? min(params.share_slices, params.slices - first) : 0;
#pragma unroll 1
    for (int done = 0; done < count; done += slices_in_flight) {
      float parts[slices_in_flight] = {};
      for_each_present<slices_in_flight>(params.partials + times(first + done, params.taps) + tap, params.taps,
                                         (1U << min(count - done, slices_in_flight)) - 1,
                                         [&](int i, const float* address) { parts[i] = *address; });
#pragma unroll
      for (const float part : parts) sum += part;
    }
    shares[threadIdx.x] = sum;
    __syncthreads();

    if (share != 0 || tap >= params.taps) return;
#pragma unroll 4
    for (int other = threadIdx.x + block_taps; other < threads; other += block_taps) sum += shares[other];
    if (params.type == KREG_TYPE_F16) {
      store_tap<KREG_TYPE_F16>(params.out, tap, sum);
    } else if (params.type == KREG_TYPE_BF16) {
      store_tap<KREG_TYPE_BF16>(params.out, tap, sum);
    } else {
      store_tap<KREG_TYPE_F32>(params.out, tap, sum);
    }
  }
};

}  // namespace kreg::dwconv
