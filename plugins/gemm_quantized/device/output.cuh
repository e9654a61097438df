// The epilogue. Each warp finishes its two strips from registers, eight tokens at a time.
#pragma once

#include "common/device/epilogue/activation.cuh"
#include "gemm_quantized/device/turns.cuh"

namespace kreg {

// A thread's sums of one strip and eight tokens, in the accumulators' order: [side][token].
using Quad = Vector<float, 4>;
using Octet = Vector<Quad, 2>;

template <kreg_type Type>
class Output {
 public:
  // The vectors would otherwise come from memory when all else is done.
  static KREG_DEVICE void prefetch(const QuantizedOutput& params, const Turn& turn, int position) {
    const int column = (lane_index() % 2 == 0 ? turn.columns[0] : turn.columns[1]) + position * strip_columns;
    if (column >= params.columns) return;
    const int64_t index = times(turn.batch, params.vector_stride) + column;
    if (params.col_scale != nullptr) prefetch_to_l2(params.col_scale + index);
    if (params.bias != nullptr) prefetch_to_l2(address_of(params.bias, params.bias_type, index));
  }

  KREG_DEVICE Output(const QuantizedOutput& params, const Turn& turn, int position)
      : params_(params), turn_(turn), alpha_(params.alpha) {
    if (params.on_device.alpha.exist()) alpha_ = params.on_device.alpha.times(alpha_);
    start_ = times(turn.batch, params.out.batch_stride) + times(turn.slice, params.slice_stride);
#pragma unroll
    for (int half = 0; half < 2; ++half)
      columns_[half] = turn.columns[half] + position * strip_columns + lane_index() / 4 * 2;

    const auto index = [&](int i) {
      return times(turn.batch, params.vector_stride) + min(columns_[i / 2] + i % 2, params.columns - 1);
    };
    factors_ = {{alpha_, alpha_, alpha_, alpha_}};
    if (params.col_scale != nullptr) {
#pragma unroll
      for (int i = 0; i < 4; ++i) factors_[i] *= params.col_scale[index(i)];
    }
    if (params.bias != nullptr) {
      addends_ = load(params.bias, params.bias_type, index);
#pragma unroll
      for (int i = 0; i < 4; ++i) addends_[i] *= params.bias_scale;
    }
  }

  // Of the octets from `first` on, those that are `wanted`.
  template <int N>
  KREG_DEVICE void finish(int first, uint32_t wanted, const Octet (&sums)[N]) const {
    if (params_.path == OutputPath::plain) [[likely]] {
      for_each_token(first, wanted, sums, [&](bool exists, uint16_t* line, const Quad& values) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          store_if(exists && columns_[half] < params_.columns, line + columns_[half],
                   pair_from_floats<Type>(values[2 * half], values[2 * half + 1]));
        }
      });
    } else if (params_.path == OutputPath::gated) {
      const Logistic<float> logistic(params_.activation);
      const bool pairs = params_.gate == KREG_GATE_PAIRS;
      const int columns[] = {pairs ? columns_[0] / 2 : columns_[0], columns_[1] / 2}, end = params_.columns / 2;
      for_each_token(first, wanted, sums, [&](bool exists, uint16_t* line, const Quad& values) {
        const uint32_t pair = pair_from_floats<Type>(logistic(values[0]) * (pairs ? values[1] : values[2]),
                                                     logistic(pairs ? values[2] : values[1]) * values[3]);
        store_if(exists && !pairs && columns[0] < end, line + columns[0], pair);
#pragma unroll
        for (int i = 0; i < 2; ++i)
          store_if(exists && pairs && columns[i] < end, line + columns[i], static_cast<uint16_t>(pair >> 16 * i));
      });
    } else {
#pragma unroll 1
      for (; wanted != 0; wanted &= wanted - 1) {
        const int index = __ffs(wanted) - 1;
        Octet octet;
        with_constant<N>(index, [&](int constant) { octet = sums[constant]; });
        finish_octet(first + index, octet);
      }
    }
  }

 private:
  // Calls `visit` with whether the token is wanted, its row of the output, and its values as [half][side].
  template <int N, class Visit>
  KREG_DEVICE void for_each_token(int first, uint32_t wanted, const Octet (&sums)[N], Visit visit) const {
    const int64_t stride = params_.out.row_stride;
    uint16_t* line =
        static_cast<uint16_t*>(params_.out.data) + start_ + times(turn_.first_row + row_of(first, 0), stride);
    const int rows_left = turn_.rows - row_of(first, 0);
#pragma unroll
    for (int octet = 0; octet < N; ++octet, line += octet_tokens * stride) {
#pragma unroll
      for (int token = 0; token < 2; ++token) {
        Quad values;
#pragma unroll
        for (int i = 0; i < 4; ++i) values[i] = fmaf(sums[octet][i / 2][i % 2 * 2 + token], factors_[i], addends_[i]);
        visit((wanted >> octet & 1) != 0 && octet * octet_tokens + token < rows_left, line + token * stride, values);
      }
    }
  }

  // ---- The general path ----

  KREG_DEVICE void finish_octet(int octet, Octet sums) const {
    float row_scales[2] = {1, 1};
    if (params_.row_scale != nullptr) {
#pragma unroll
      for (int token = 0; token < 2; ++token) row_scales[token] = params_.row_scale[nearest_row(octet, token)];
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      float& sum = sums[i / 4][i % 4];
      sum = fmaf(alpha_ == 0 ? 0 : sum * row_scales[i % 2], factors_[i / 2], addends_[i / 2]);
    }

    // Both halves go through one copy of the code. A gated product has only one, of gates and their partners.
    Quad values = sums[0], later = sums[1];
    int columns[2] = {columns_[0], columns_[0] + 1};
    if (params_.gate == KREG_GATE_PAIRS) {
      values = {{sums[0][0], sums[0][1], sums[1][0], sums[1][1]}};
      later = {{sums[0][2], sums[0][3], sums[1][2], sums[1][3]}};
      columns[0] = columns_[0] / 2, columns[1] = columns_[1] / 2;
    } else if (params_.gate == KREG_GATE_HALVES && params_.columns / 2 % strip_columns != 0) {
      align_partners(later, columns);
    }
#pragma unroll 1
    for (int left = params_.gate == KREG_GATE_NONE ? 2 : 1; left > 0; --left) {
      finish_quad(octet, columns, values, later);
      values = later;
      columns[0] = columns_[1], columns[1] = columns_[1] + 1;
    }
  }

  static KREG_DEVICE const char* address_of(const void* data, kreg_type type, int64_t index) {
    return static_cast<const char*>(data) + index * (type == KREG_TYPE_F32 ? 4 : 2);
  }

  template <class Index>
  static KREG_DEVICE Quad load(const void* data, kreg_type type, Index index) {
    Quad values;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const char* address = address_of(data, type, index(i));
      const uint32_t wide = load_if<32>(type == KREG_TYPE_F32, address);
      const uint32_t narrow = load_if<16>(type != KREG_TYPE_F32, address);
      values[i] = type == KREG_TYPE_F16 ? f16_to_float(narrow) : __uint_as_float(wide | narrow << 16);
    }
    return values;
  }

  static KREG_DEVICE int row_of(int octet, int token) { return octet * octet_tokens + lane_index() % 4 * 2 + token; }
  KREG_DEVICE int nearest_row(int octet, int token) const {
    return turn_.first_row + min(row_of(octet, token), turn_.rows - 1);
  }

  // Fetches each gate's partner from the lane that has it. A gate whose partner is in the other strip is dropped.
  KREG_DEVICE void align_partners(Quad& partners, int (&columns)[2]) const {
    const Quad held = partners;
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const int shift = params_.columns / 2 + turn_.columns[0] - turn_.columns[1] + side;
      const int place = lane_index() / 4 * 2 + shift;
#pragma unroll
      for (int token = 0; token < 2; ++token) {
        partners[2 * side + token] = __shfl_sync(all_lanes, (shift & 1) == 0 ? held[token] : held[2 + token],
                                                 (place >> 1) * 4 + lane_index() % 4);
      }
      if (place < 0 || place >= strip_columns) columns[side] = params_.columns;
    }
  }

  KREG_DEVICE void finish_quad(int octet, const int (&columns)[2], Quad values, const Quad& partners) const {
    const bool gated = params_.gate != KREG_GATE_NONE;
    const int end = gated ? params_.columns / 2 : params_.columns;
    Quad residual{};
    if (params_.beta != 0) {
      const StridedMatrices& c = params_.c;
      const float beta = params_.on_device.beta.times(params_.beta);
      residual = load(c.data, params_.type, [&](int i) {
        return times(turn_.batch, c.batch_stride) + times(nearest_row(octet, i % 2), c.row_stride) +
               times(min(columns[i / 2], end - 1), c.column_stride);
      });
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        residual[i] = beta == 0 ? 0 : beta * residual[i];
        if (!params_.residual_last) values[i] += residual[i], residual[i] = 0;
      }
    }
    values = activate(params_.activation, params_.slope, values);
    const float out_scale = params_.on_device.out_scale.times(params_.out_scale);
#pragma unroll
    for (int i = 0; i < 4; ++i) values[i] = (gated ? values[i] * partners[i] : values[i] + residual[i]) * out_scale;
#pragma unroll
    for (int token = 0; token < 2; ++token) store(row_of(octet, token), columns, end, values[token], values[2 + token]);
  }

  KREG_DEVICE void store(int row, const int (&columns)[2], int end, float first, float second) const {
    const StridedMatrices& out = params_.out;
    const int64_t line = start_ + times(turn_.first_row + row, out.row_stride);
    const auto at = [&](int side) {
      return const_cast<char*>(address_of(out.data, params_.type, line + times(columns[side], out.column_stride)));
    };
    const bool exists[] = {row < turn_.rows && columns[0] < end, row < turn_.rows && columns[1] < end};
    if (params_.type == KREG_TYPE_F32) {
      const uint2 pair{__float_as_uint(first), __float_as_uint(second)};
      store_if(params_.paired && exists[0], at(0), pair);
      store_if(!params_.paired && exists[0], at(0), pair.x);
      store_if(!params_.paired && exists[1], at(1), pair.y);
    } else {
      const uint32_t pair = params_.type == KREG_TYPE_F16 ? pair_from_floats<KREG_TYPE_F16>(first, second)
                                                          : pair_from_floats<KREG_TYPE_BF16>(first, second);
      store_if(params_.paired && exists[0], at(0), pair);
      store_if(!params_.paired && exists[0], at(0), static_cast<uint16_t>(pair));
      store_if(!params_.paired && exists[1], at(1), static_cast<uint16_t>(pair >> 16));
    }
  }

  const QuantizedOutput& params_;
  const Turn& turn_;
  float alpha_;
  int64_t start_;
  int columns_[2];               // this thread's first in each half
  Quad factors_, addends_ = {};  // [half][side]
};

}  // namespace kreg
