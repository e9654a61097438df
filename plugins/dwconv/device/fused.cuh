// The epilogue that the depthwise kernels fuse: terms by channel, C, an activation and a scale.
#pragma once

#include "common/device/epilogue/activation.cuh"
#include "dwconv/device/elements.cuh"

namespace kreg::dwconv {

struct alignas(8) ChannelTerms {
  float scale, bias;
};

KREG_DEVICE ChannelTerms channel_terms(const Output& out, int channel) {
  ChannelTerms terms{out.on_device.alpha.times(out.alpha), 0};
  if (out.channel_scale != nullptr) terms.scale *= out.channel_scale[channel];
  if (out.bias != nullptr) {
    float bias;
    if (kreg_type_bits(out.bias_type) == 16) {
      const uint32_t bits = static_cast<const uint16_t*>(out.bias)[channel];
      bias = out.bias_type == KREG_TYPE_F16 ? to_float<KREG_TYPE_F16>(bits) : to_float<KREG_TYPE_BF16>(bits);
    } else {
      const uint32_t bits = static_cast<const uint32_t*>(out.bias)[channel];
      bias = out.bias_type == KREG_TYPE_F32 ? to_float<KREG_TYPE_F32>(bits) : to_float<KREG_TYPE_S32>(bits);
    }
    terms.bias = out.bias_scale * bias;
  }
  return terms;
}

// The terms of a block's channels, in shared memory.
class StagedTerms {
 public:
  KREG_DEVICE explicit StagedTerms(int offset) : address_(dynamic_shared_address() + offset) {}

  // Complete after the block's next barrier.
  KREG_DEVICE void stage(const Output& out, int first_channel, int channels) const {
    if (!out.fused) return;
#pragma unroll 1
    for (int i = threadIdx.x; i < channels; i += blockDim.x) (*this)[i] = channel_terms(out, first_channel + i);
  }

  KREG_DEVICE ChannelTerms& operator[](int channel) const {
    return shared_at<ChannelTerms>(address_ + channel * sizeof(ChannelTerms));
  }

 private:
  uint32_t address_;
};

inline __device__ __noinline__ Vector<float, 4> activated_quad(kreg_activation activation, float slope,
                                                               Vector<float, 4> values) {
  return activate(activation, slope, values);
}

// The activations that follow depthwise layers in common networks are unrolled. All others together are three times as
// long, so the values rotate past a call.
template <int N>
KREG_DEVICE Vector<float, N> activated(const Output& out, Vector<float, N> values) {
  const kreg_activation activation = out.activation;
  if (activation == KREG_ACTIVATION_NONE) return values;
  if constexpr (N >= 4) {
    if (activation == KREG_ACTIVATION_RELU || activation == KREG_ACTIVATION_RELU6) {
      const float top = activation == KREG_ACTIVATION_RELU6 ? 6 : INFINITY;
      return transformed<float>(values, [top](float x) { return min_or_nan(relu(x), top); });
    }
    if (activation == KREG_ACTIVATION_SILU) return transformed<float>(values, silu);
    if (activation == KREG_ACTIVATION_HSWISH) {
      return transformed<float>(values, [](float x) { return x * __saturatef(fmaf(x, 1.0F / 6, 0.5F)); });
    }
  }
  constexpr int quads = ceil_div(N, 4);
  Vector<float, 4> queue[quads] = {};
#pragma unroll
  for (int i = 0; i < N; ++i) queue[i / 4][i % 4] = values[i];
#pragma unroll 1
  for (int turn = 0; turn < quads; ++turn) {
    const Vector<float, 4> done = activated_quad(activation, out.slope, queue[0]);
#pragma unroll
    for (int i = 0; i < quads; ++i) queue[i] = i + 1 < quads ? queue[i + 1] : done;
  }
#pragma unroll
  for (int i = 0; i < N; ++i) values[i] = queue[i / 4][i % 4];
  return values;
}

// A zero alpha on the device hides even sums that are not finite.
KREG_DEVICE bool hides_sums(const Output& out) {
  return out.on_device.alpha.exist() && out.on_device.alpha.times(1.0F) == 0;
}

// `residual()` gives C.
template <int N, class Residual>
KREG_DEVICE void add_residual(const Output& out, Vector<float, N>& values, Residual residual) {
  if (out.c == nullptr) return;
  const float beta = out.on_device.beta.times(out.beta);
  if (beta == 0) return;
  const Vector<float, N> c = residual();
#pragma unroll
  for (int i = 0; i < N; ++i) values[i] += beta * (c[i] - out.c_zero);
}

// `terms_of(i)` gives the terms of value i.
template <int N, class Terms, class Residual>
KREG_DEVICE Vector<float, N> fused(const Output& out, Vector<float, N> values, Terms terms_of, Residual residual) {
  if (hides_sums(out)) {
    asm volatile("");  // keeps the branch from becoming a select for every value
    values = {};
  }
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const ChannelTerms terms = terms_of(i);
    values[i] = values[i] * terms.scale + terms.bias;
  }
  add_residual_and_activate(
      out.residual_last, [&] { add_residual(out, values, residual); }, [&] { values = activated(out, values); });
  if (out.out_scale == 1 && !out.on_device.out_scale.exist()) return values;
  return transformed<float>(
      values, [scale = out.on_device.out_scale.times(out.out_scale)](float value) { return value * scale; });
}

}  // namespace kreg::dwconv
