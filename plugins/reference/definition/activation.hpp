// The activations and their derivatives. `slope` is that of leaky_relu.
#pragma once

#include "reference/definition/storage.hpp"

namespace kreg::reference {

// erfc(-x) is 1 + erf(x), and 2 * sigmoid(2x) is 1 + tanh(x), without their cancellation.
KREG_PLAIN double normal_cdf(double x) { return std::erfc(-x * 0.70710678118654752440) / 2; }
KREG_PLAIN double normal_density(double x) { return 0.39894228040143267794 * std::exp(-x * x / 2); }
KREG_PLAIN double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
KREG_PLAIN double sigmoid_derivative(double x) { return sigmoid(x) * sigmoid(-x); }
// A NaN stays one.
KREG_PLAIN double relu6(double x) { return x < 0 ? 0 : (x > 6 ? 6 : x); }

// gelu_tanh is x * sigmoid(linear * (x + cubic * x^3)).
inline constexpr double gelu_linear = 2 * 0.79788456080286535588;
inline constexpr double gelu_cubic = 0.044715;
KREG_PLAIN double gelu_gate(double x) { return gelu_linear * (x + gelu_cubic * x * x * x); }

KREG_PLAIN double activate(kreg_activation activation, double slope, double x) {
  switch (activation) {
    case KREG_ACTIVATION_RELU: return x < 0 ? 0 : x;
    case KREG_ACTIVATION_HSWISH: return x * relu6(x + 3) / 6;
    case KREG_ACTIVATION_GELU: return x * normal_cdf(x);
    case KREG_ACTIVATION_GELU_TANH: return x * sigmoid(gelu_gate(x));
    case KREG_ACTIVATION_SILU: return x * sigmoid(x);
    case KREG_ACTIVATION_RELU6: return relu6(x);
    case KREG_ACTIVATION_LEAKY_RELU: return x < 0 ? slope * x : x;
    case KREG_ACTIVATION_SIGMOID: return sigmoid(x);
    case KREG_ACTIVATION_HARDSIGMOID: return relu6(x + 3) / 6;
    default: return x;
  }
}

// With no activation named, it is relu's, as a plain mask needs.
KREG_PLAIN double derivative_at(kreg_activation activation, double slope, double x) {
  switch (activation) {
    case KREG_ACTIVATION_HSWISH: return x <= -3 ? 0 : (x >= 3 ? 1 : x / 3 + 0.5);
    case KREG_ACTIVATION_GELU: return normal_cdf(x) + x * normal_density(x);
    case KREG_ACTIVATION_GELU_TANH:
      return sigmoid(gelu_gate(x)) + x * sigmoid_derivative(gelu_gate(x)) * gelu_linear * (1 + 3 * gelu_cubic * x * x);
    case KREG_ACTIVATION_SILU: return sigmoid(x) + x * sigmoid_derivative(x);
    case KREG_ACTIVATION_RELU6: return x > 0 && x < 6 ? 1 : 0;
    case KREG_ACTIVATION_LEAKY_RELU: return x > 0 ? 1 : slope;
    case KREG_ACTIVATION_SIGMOID: return sigmoid_derivative(x);
    case KREG_ACTIVATION_HARDSIGMOID: return x > -3 && x < 3 ? 1.0 / 6 : 0;
    default: return x > 0 ? 1 : 0;
  }
}

}  // namespace kreg::reference
