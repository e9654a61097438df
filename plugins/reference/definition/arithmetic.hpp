// The kinds of sum. Each has a `Value`, reads an input's element as one, multiplies two, and hands a finished sum to
// the epilogue.
#pragma once

#include "reference/definition/scales.hpp"

namespace kreg::reference {

enum class SumKind { real, complex, integer, hamming, special, gated };

constexpr bool is_special(SumKind kind) { return kind == SumKind::special || kind == SumKind::gated; }

inline SumKind sum_kind(const kreg_problem& problem) {
  if (problem.gate != KREG_GATE_NONE) return SumKind::gated;
  if (problem.scale_type != KREG_TYPE_NONE || problem.ragged != KREG_RAGGED_NONE) return SumKind::special;
  if (part_type(problem.type) != problem.type) return SumKind::complex;
  if (problem.type == KREG_TYPE_B1 && problem.bit_op == KREG_BIT_OP_XOR) return SumKind::hamming;
  return is_integer(problem.type) && is_integer(problem.b_type) ? SumKind::integer : SumKind::real;
}

struct Input {
  const void* data;
  Format format;
  int32_t zero;
  bool conjugate;
  GroupScales groups;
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

template <>
struct Arithmetic<SumKind::special> : Arithmetic<SumKind::real> {
#ifdef __CUDACC__
  KREG_PLAIN
#else
  [[gnu::noinline]]  // or the host's loops are compiled once for each mix of types
#endif
  static Value load(const Input& input, const Place& at) {
    return input.groups.apply(load_code(input.data, input.format.part, at.element) - input.zero, at.group);
  }
  KREG_PLAIN static Value load(const Input& input, const GatedPlaces& at) { return load(input, at.gate); }
};

// The two sums of one gated result.
struct Gated {
  double gate;
  double partner;

  KREG_PLAIN Gated& operator+=(const Gated& other) {
    gate += other.gate;
    partner += other.partner;
    return *this;
  }
};

template <>
struct Arithmetic<SumKind::gated> {
  using Value = Gated;
  using Single = Arithmetic<SumKind::special>;
  KREG_PLAIN static Value load(const Input& input, const Place& at) {
    const double value = Single::load(input, at);
    return {value, value};
  }
  KREG_PLAIN static Value load(const Input& input, const GatedPlaces& at) {
    return {Single::load(input, at.gate), Single::load(input, at.partner)};
  }
  KREG_PLAIN static Value product(const Value& a, const Value& b) { return {a.gate * b.gate, a.partner * b.partner}; }
  KREG_PLAIN static Value result(const Value& sum) { return sum; }
};

}  // namespace kreg::reference
