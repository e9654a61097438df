// The kinds of sum. Each has a `Value`, reads an input's element as one, multiplies two, and hands a finished sum to
// the epilogue.
#pragma once

#include "reference/definition/storage.hpp"

namespace kreg::reference {

enum class SumKind { real, complex, integer, hamming };

inline SumKind sum_kind(const kreg_problem& problem) {
  if (part_type(problem.type) != problem.type) return SumKind::complex;
  if (problem.type == KREG_TYPE_B1 && problem.bit_op == KREG_BIT_OP_XOR) return SumKind::hamming;
  return is_integer(problem.type) && is_integer(problem.b_type) ? SumKind::integer : SumKind::real;
}

struct Input {
  const void* data;
  Format format;
  int32_t zero;
  bool conjugate;
};

template <SumKind kind, class Float = double>
struct Arithmetic;

template <class Float>
struct Arithmetic<SumKind::real, Float> {
  using Value = Float;
  KREG_PLAIN static Value load(const Input& input, int64_t at) { return load_real(input.data, input.format.part, at); }
  KREG_PLAIN static Value product(Value a, Value b) { return a * b; }
  KREG_PLAIN static bool is_nan(Value sum) { return std::isnan(sum); }
  KREG_PLAIN static double result(Value sum) { return static_cast<double>(sum); }
};

template <class Float>
struct Arithmetic<SumKind::complex, Float> {
  using Value = Complex<Float>;
  KREG_PLAIN static Value load(const Input& input, int64_t at) {
    const Complex<double> value = load_complex(input.data, input.format, at);
    return {value.real, input.conjugate ? -value.imag : value.imag};
  }
  KREG_PLAIN static Value product(const Value& a, const Value& b) { return a * b; }
  KREG_PLAIN static bool is_nan(const Value& sum) { return std::isnan(sum.real) || std::isnan(sum.imag); }
  KREG_PLAIN static Complex<double> result(const Value& sum) {
    return {static_cast<double>(sum.real), static_cast<double>(sum.imag)};
  }
};

template <>
struct Arithmetic<SumKind::integer> {
  using Value = uint32_t;
  KREG_PLAIN static Value load(const Input& input, int64_t at) {
    return static_cast<Value>(load_integer(input.data, input.format.part, at)) - static_cast<Value>(input.zero);
  }
  KREG_PLAIN static Value product(Value a, Value b) { return a * b; }
  KREG_PLAIN static bool is_nan(Value /*sum*/) { return false; }
  KREG_PLAIN static Value result(Value sum) { return sum; }
};

template <>
struct Arithmetic<SumKind::hamming> : Arithmetic<SumKind::integer> {
  KREG_PLAIN static Value product(Value a, Value b) { return a ^ b; }
};

}  // namespace kreg::reference
