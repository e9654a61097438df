// The epilogue of the plane and sliding kernels: terms by channel, C and an activation, into the inputs' type.
// Anything else leaves as sums, for the finish helper.
#pragma once

#include "common/device/epilogue/activation.cuh"
#include "dwconv/device/elements.cuh"

namespace kreg::dwconv {

struct ChannelTerms {
  float scale, bias;
};

KREG_DEVICE ChannelTerms channel_terms(const Output& out, int channel) {
  ChannelTerms terms{out.alpha, 0};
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

// Stores `Count` vectors of N elements. Vector i goes to `offset + i * stride`, if bit i of `present` is set.
template <kreg_type Type, int N, int Count = 1>
class Store {
 public:
  using Values = Vector<float, Count * N>;

  KREG_DEVICE Store(const Output& out, int64_t offset, int stride = 0, uint32_t present = 1)
      : out_(out), offset_(offset), stride_(stride), present_(present) {}

  KREG_DEVICE void plain(const Values& values) const {
    for_each_present<Element<Type>>(out_.data, [&](int i, void* address) { pack(&values[i * N]).store(address); });
  }

  // `terms_of(j)` gives the terms of element j of each vector.
  template <class Terms>
  KREG_DEVICE void any(Values values, Terms terms_of) const {
    if (out_.mode == OutputMode::sums) return as_sums(values);
    if (out_.mode == OutputMode::fused) values = fused(values, terms_of);
    plain(values);
  }

 private:
  using Vectors = Packed<Type, N>;

  template <class T, class Body>
  KREG_DEVICE void for_each_present(const void* data, Body body) const {
    dwconv::for_each_present<Count>(static_cast<T*>(const_cast<void*>(data)) + offset_, stride_, present_, body);
  }

  KREG_DEVICE Vectors pack(const float* values) const {
    Vectors packed{};
#pragma unroll
    for (int j = 0; j < N; ++j) {
      auto& word = packed.words[j / Vectors::per_word];
      if constexpr (is_integer(Type)) {
        word |= (quantize(values[j], out_.quantizer) & 0xff) << (j % Vectors::per_word * 8);
      } else if constexpr (Vectors::per_word == 1) {
        word = from_float<Type>(values[j]);
      } else if (j % 2 == 0) {
        word = pair_from_floats<Type>(values[j], values[j + 1]);
      }
    }
    return packed;
  }

  KREG_DEVICE void as_sums(const Values& values) const {
    using Sums = Vector<Accumulator<Type>, N>;
    for_each_present<Accumulator<Type>>(out_.data, [&](int i, void* address) {
      Sums sums;
#pragma unroll
      for (int j = 0; j < N; ++j) sums[j] = static_cast<Accumulator<Type>>(values[i * N + j]);
      *static_cast<Sums*>(address) = sums;
    });
  }

  template <class Terms>
  KREG_DEVICE Values fused(Values values, Terms terms_of) const {
    const DeviceScalars& on_device = out_.on_device;
    if (on_device.alpha.exist()) {
      values = transformed<float>(
          values, [alpha = on_device.alpha.times(1.0F)](float sum) { return alpha == 0 ? 0 : sum * alpha; });
    }
#pragma unroll
    for (int j = 0; j < N; ++j) {
      const ChannelTerms terms = terms_of(j);
#pragma unroll
      for (int i = 0; i < Count; ++i) values[i * N + j] = values[i * N + j] * terms.scale + terms.bias;
    }
    add_residual_and_activate(
        out_.residual_last, [&] { add_residual(values); },
        [&] { values = activate(out_.activation, out_.slope, values); });
    return transformed<float>(
        values, [scale = on_device.out_scale.times(out_.out_scale)](float value) { return value * scale; });
  }

  KREG_DEVICE void add_residual(Values& values) const {
    if (out_.c == nullptr) return;
    const float beta = out_.on_device.beta.times(out_.beta);
    if (beta == 0) return;
    Vectors c[Count] = {};
    for_each_present<Element<Type>>(out_.c, [&](int i, const void* address) { c[i] = Vectors::load(address); });
#pragma unroll
    for (int i = 0; i < Count * N; ++i) values[i] += beta * (c[i / N][i % N] - out_.c_zero);
  }

  const Output& out_;
  int64_t offset_;
  int stride_;
  uint32_t present_;
};

// wgrad has no terms by channel.
template <kreg_type Type>
KREG_DEVICE void store_tap(const Output& out, int64_t offset, float sum) {
  Store<Type, 1>(out, offset).any({{sum}}, [&](int) { return ChannelTerms{out.alpha, 0}; });
}

}  // namespace kreg::dwconv
