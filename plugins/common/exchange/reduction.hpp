// The arithmetic of the reductions, which gives the same bits on host and device.
#pragma once

#include <cmath>
#include <cstring>
#include <limits>

#include "common/exchange/window.hpp"
#include "common/types.hpp"

namespace kreg::collectives {

// Wrapping sums and products do not depend on the sign, so the unsigned type's code serves both.
constexpr kreg_type folded_type(kreg_reduction reduction, kreg_type type) {
  if (reduction == KREG_REDUCTION_MIN || reduction == KREG_REDUCTION_MAX || reduction == KREG_REDUCTION_AVG)
    return type;
  switch (type) {
    case KREG_TYPE_S8: return KREG_TYPE_U8;
    case KREG_TYPE_S32: return KREG_TYPE_U32;
    case KREG_TYPE_S64: return KREG_TYPE_U64;
    default: return type;
  }
}

constexpr bool reduces(kreg_op op) {
  return op == KREG_OP_ALL_REDUCE || op == KREG_OP_REDUCE || op == KREG_OP_REDUCE_SCATTER;
}

// The low bytes of `from`.
template <class To, class From>
KREG_LANE To bits_as(const From& from) {
  static_assert(sizeof(To) <= sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

// How a type is stored, and what it is computed in.
template <class StoredType, class ValueType = StoredType>
struct PlainElement {
  using Stored = StoredType;
  using Value = ValueType;
  KREG_LANE static Value widen(Stored stored) { return stored; }
  KREG_LANE static Stored narrow(Value value) { return static_cast<Stored>(value); }
};

template <kreg_type Type>
struct Element;
// clang-format off
template <> struct Element<KREG_TYPE_S8> : PlainElement<int8_t, int32_t> {};
template <> struct Element<KREG_TYPE_U8> : PlainElement<uint8_t, uint32_t> {};
template <> struct Element<KREG_TYPE_S32> : PlainElement<int32_t> {};
template <> struct Element<KREG_TYPE_U32> : PlainElement<uint32_t> {};
template <> struct Element<KREG_TYPE_S64> : PlainElement<int64_t> {};
template <> struct Element<KREG_TYPE_U64> : PlainElement<uint64_t> {};
template <> struct Element<KREG_TYPE_F32> : PlainElement<float> {};
template <> struct Element<KREG_TYPE_F64> : PlainElement<double> {};
// clang-format on

template <>
struct Element<KREG_TYPE_BF16> {
  using Stored = uint16_t;
  using Value = float;
  KREG_LANE static float widen(uint16_t stored) { return bits_as<float>(uint32_t{stored} << 16); }
  KREG_LANE static uint16_t narrow(float value) {
    const auto bits = bits_as<uint32_t>(value);
    return static_cast<uint16_t>(std::isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
  }
};

template <>
struct Element<KREG_TYPE_F16> {
  using Stored = uint16_t;
  using Value = float;
#ifdef __CUDACC__
  KREG_LANE static float widen(uint16_t stored) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(stored));
    return value;
  }
  KREG_LANE static uint16_t narrow(float value) {
    uint16_t stored;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(stored) : "f"(value));
    return stored;
  }
#else
  static constexpr uint32_t rebias = (127 - 15) << 23;

  static float widen(uint16_t stored) {
    const uint32_t magnitude = stored & 0x7fffU;
    const uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 2 * rebias : rebias);
    const auto subnormal = bits_as<uint32_t>(static_cast<float>(static_cast<int>(magnitude)) * 0x1p-24F);
    return bits_as<float>((stored & 0x8000U) << 16 | (magnitude < 0x400 ? subnormal : normal));
  }
  static uint16_t narrow(float value) {
    if (std::isnan(value)) return 0x7fff;
    const float magnitude = std::fabs(value);
    const auto bits = bits_as<uint32_t>(magnitude);
    const uint32_t normal = (bits - rebias + 0xfff + (bits >> 13 & 1)) >> 13;
    // The last place of one half is that of a subnormal f16, so this sum rounds as wanted.
    const uint32_t subnormal = bits_as<uint32_t>(magnitude + 0.5F) - bits_as<uint32_t>(0.5F);
    const uint32_t code = magnitude < 0x1p-14F ? subnormal : (normal < 0x7c00 ? normal : 0x7c00);
    return static_cast<uint16_t>((bits_as<uint32_t>(value) >> 16 & 0x8000) | code);
  }
#endif
};

// One element's reduction over the ranks, which are added in order.
template <kreg_reduction Reduction, kreg_type Type>
class Reducer {
 public:
  using Stored = typename Element<Type>::Stored;

  KREG_LANE void add(Stored stored, Stored scalar) {
    const Value value = Element<Type>::widen(stored);
    if constexpr (Reduction == KREG_REDUCTION_PROD) {
      result_ = times(result_, value);
    } else if constexpr (Reduction == KREG_REDUCTION_MIN) {
      result_ = value < result_ || is_nan(result_) ? value : result_;
    } else if constexpr (Reduction == KREG_REDUCTION_MAX) {
      result_ = value > result_ || is_nan(result_) ? value : result_;
    } else if constexpr (Reduction == KREG_REDUCTION_PREMULSUM) {
      result_ = plus(result_, times(value, Element<Type>::widen(scalar)));
    } else {
      result_ = plus(result_, value);
      if constexpr (may_overflow) shrunk_ = plus(shrunk_, shrink(value));
    }
  }

  [[nodiscard]] KREG_LANE Stored finish(int ranks) const {
    const auto count = static_cast<Value>(ranks);
    if constexpr (Reduction != KREG_REDUCTION_AVG) {
      return Element<Type>::narrow(result_);
    } else if constexpr (may_overflow && integral) {
      return integer_mean(ranks);
    } else if constexpr (may_overflow) {
      const bool finite = std::isfinite(result_);
      return Element<Type>::narrow((finite ? result_ : shrunk_) / count * (finite ? 1 : max_ranks));
    } else {
      return Element<Type>::narrow(result_ / count);
    }
  }

 private:
  using Value = typename Element<Type>::Value;
  using Limits = std::numeric_limits<Value>;

  static constexpr bool integral = is_integer(Type);
  // Such an average also keeps a sum of the values divided by max_ranks, which cannot overflow.
  static constexpr bool may_overflow =
      Reduction == KREG_REDUCTION_AVG && (integral ? sizeof(Stored) == sizeof(Value) : Type != KREG_TYPE_F16);
  static constexpr Value identity = Reduction == KREG_REDUCTION_PROD  ? 1
                                    : Reduction == KREG_REDUCTION_MIN ? (integral ? Limits::max() : Limits::quiet_NaN())
                                    : Reduction == KREG_REDUCTION_MAX ? (integral ? Limits::min() : Limits::quiet_NaN())
                                                                      : static_cast<Value>(-0.0);

  KREG_LANE static bool is_nan(Value value) {
    if constexpr (integral) {
      return false;
    } else {
      return std::isnan(value);
    }
  }

  KREG_LANE static Value plus(Value left, Value right) {
    if constexpr (integral) {
      return static_cast<Value>(static_cast<std::make_unsigned_t<Value>>(left) + right);
    } else {
      return left + right;
    }
  }

  // Rounded by itself: never fused into the sum that follows. The host's code is built without contraction.
  KREG_LANE static Value times(Value left, Value right) {
    if constexpr (integral) {
      return static_cast<Value>(static_cast<std::make_unsigned_t<Value>>(left) * right);
#ifdef __CUDACC__
    } else if constexpr (sizeof(Value) == sizeof(float)) {
      return __fmul_rn(left, right);
    } else {
      return __dmul_rn(left, right);
#else
    } else {
      return left * right;
#endif
    }
  }

  KREG_LANE static Value shrink(Value value) {
    if constexpr (integral) {
      return value / max_ranks;
    } else {
      return times(value, Value{1} / max_ranks);
    }
  }

  // The shrunk sum gives the mean roughly. What that leaves of the true sum is small, so the wrapped sum gives it
  // exactly.
  [[nodiscard]] KREG_LANE Value integer_mean(int ranks) const {
    const Value rough = shrunk_ / ranks * max_ranks;
    const auto rest = static_cast<int>(plus(result_, times(rough, -ranks)));
    const Value mean = rough + rest / ranks;
    if constexpr (std::is_signed_v<Value>) {
      // A remainder of the other sign means that the true mean lies nearer to zero.
      if (mean > 0 && rest % ranks < 0) return mean - 1;
      if (mean < 0 && rest % ranks > 0) return mean + 1;
    }
    return mean;
  }

  Value result_ = identity;
  Value shrunk_ = identity;
};

}  // namespace kreg::collectives
