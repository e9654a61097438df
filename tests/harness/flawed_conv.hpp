// The flawed plugin's convolution: an f32 fprop in nchw, which can prepare its weights by copying them.
#pragma once

#include <algorithm>

#include "common/sdk/compute.hpp"

namespace kreg {

enum class ConvFlaw { none, multiplies_padding, prepares_short };

class Convolution final : public Plan {
 public:
  Convolution(const kreg_problem& problem, ConvFlaw flaw) : p_(problem), flaw_(flaw) {}

  static int64_t weights(const kreg_problem& p) { return p.k * p.c * p.filter[0] * p.filter[1]; }

  void run(const kreg_operands& operands, std::byte* /*workspace*/, void* /*stream*/) const override {
    const int64_t height = kreg_output_size(&p_, 0);
    const int64_t width = kreg_output_size(&p_, 1);
    for (int64_t i = 0; i < p_.n * p_.k * height * width; ++i) {
      const int64_t plane = i / width / height;
      static_cast<float*>(operands.out)[i] = sum(operands, plane / p_.k, plane % p_.k, i / width % height, i % width);
    }
  }

  void prepare_weights(const void* weights, void* prepared, void* /*stream*/) const override {
    const int64_t count = Convolution::weights(p_) - (flaw_ == ConvFlaw::prepares_short ? 1 : 0);
    std::copy_n(static_cast<const float*>(weights), count, static_cast<float*>(prepared));
  }

 private:
  [[nodiscard]] float sum(const kreg_operands& operands, int64_t n, int64_t k, int64_t row, int64_t column) const {
    const int64_t taps = p_.filter[0] * p_.filter[1];
    const float* filter = static_cast<const float*>(operands.b) + k * p_.c * taps;
    const auto* x = static_cast<const float*>(operands.a);
    float total = 0;
    for (int64_t l = 0; l < p_.c * taps; ++l) {
      const int64_t h = row - p_.pad[0] + l % taps / p_.filter[1];
      const int64_t w = column - p_.pad[1] + l % p_.filter[1];
      if (h >= 0 && h < p_.size[0] && w >= 0 && w < p_.size[1]) {
        total += x[((n * p_.c + l / taps) * p_.size[0] + h) * p_.size[1] + w] * filter[l];
      } else if (flaw_ == ConvFlaw::multiplies_padding) {
        total += 0 * filter[l];
      }
    }
    return total;
  }

  kreg_problem p_;
  ConvFlaw flaw_;
};

}  // namespace kreg
