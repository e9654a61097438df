// Between the types that are stored and the numbers that are summed: float, double, or uint32_t for a wrapping s32.
#pragma once

#include <limits>

#include "common/types.hpp"
#include "cpu/kernels/vector.hpp"

namespace kreg::cpu {
inline namespace KREG_HOST_LEVEL {

template <kreg_type sum>
using SumOf = std::conditional_t<is_integer(sum), uint32_t, Accumulator<sum>>;

using Halves = Vector<uint16_t, lanes<float>>;

// GCC would widen and narrow these lane by lane. The AVX-512 forms take a mask only because the plain ones set off
// its warning about undefined values.
template <class Raw>
KREG_ALWAYS_INLINE Ints widen(Vector<Raw, lanes<float>> raw) {
#if KREG_X86_LEVEL == 4
  if constexpr (std::is_same_v<Raw, uint16_t>) return Ints(_mm512_maskz_cvtepu16_epi32(-1, __m256i(raw)));
  if constexpr (std::is_same_v<Raw, int8_t>) return Ints(_mm512_maskz_cvtepi8_epi32(-1, __m128i(raw)));
  if constexpr (std::is_same_v<Raw, uint8_t>) return Ints(_mm512_maskz_cvtepu8_epi32(-1, __m128i(raw)));
#elif KREG_X86_LEVEL == 3
  if constexpr (std::is_same_v<Raw, uint16_t>) return Ints(_mm256_cvtepu16_epi32(__m128i(raw)));
  if constexpr (std::is_same_v<Raw, int8_t>) return Ints(_mm256_cvtepi8_epi32(__m128i{bits_as<int64_t>(raw)}));
  if constexpr (std::is_same_v<Raw, uint8_t>) return Ints(_mm256_cvtepu8_epi32(__m128i{bits_as<int64_t>(raw)}));
#endif
  return __builtin_convertvector(raw, Ints);
}

// Each lane must fit.
template <class Raw>
KREG_ALWAYS_INLINE Vector<Raw, lanes<float>> narrow(Ints whole) {
#if KREG_X86_LEVEL == 3
  if constexpr (sizeof(Raw) == 1) {
    const __m128i shorts =
        _mm_packs_epi32(_mm256_castsi256_si128(__m256i(whole)), _mm256_extracti128_si256(__m256i(whole), 1));
    const __m128i bytes = std::is_signed_v<Raw> ? _mm_packs_epi16(shorts, shorts) : _mm_packus_epi16(shorts, shorts);
    return bits_as<Vector<Raw, lanes<float>>>(bytes[0]);
  }
#endif
  return __builtin_convertvector(whole, Vector<Raw, lanes<float>>);
}

// A codec has the `Raw` type of an element in memory, and converts a vector's worth. `zero` is an integer's zero point.
template <class Number, class Float>
struct FloatCodec {
  using Raw = Float;
  using Raws = Vector<Raw, lanes<Number>>;
  static Vector<Number> decode(Raws raw, int32_t /*zero*/) { return __builtin_convertvector(raw, Vector<Number>); }
  static Raws encode(Vector<Number> value, int32_t /*zero*/) { return __builtin_convertvector(value, Raws); }
};

struct Bf16Codec {
  using Raw = uint16_t;
  static Floats decode(Halves raw, int32_t /*zero*/) { return Floats(Words(widen<Raw>(raw)) << 16); }
  static Halves encode(Floats value, int32_t /*zero*/) {
    const auto bits = Words(value);
    const Words rounded = bits + 0x7fff + (bits >> 16 & 1);
    return narrow<Raw>(Ints((value == value ? rounded : bits | 0x400000) >> 16));
  }
};

struct F16Codec {
  using Raw = uint16_t;
#if KREG_X86_LEVEL == 4
  static Floats decode(Halves raw, int32_t /*zero*/) { return _mm512_maskz_cvtph_ps(-1, __m256i(raw)); }
  static Halves encode(Floats value, int32_t /*zero*/) { return Halves(_mm512_maskz_cvtps_ph(-1, value, 0)); }
#elif KREG_X86_LEVEL == 3
  static Floats decode(Halves raw, int32_t /*zero*/) { return _mm256_cvtph_ps(__m128i(raw)); }
  static Halves encode(Floats value, int32_t /*zero*/) { return Halves(_mm256_cvtps_ph(value, 0)); }
#else
  static constexpr uint32_t rebias = (127 - 15) << 23;
  static constexpr uint32_t infinity = 0x7c00;
  static constexpr uint32_t least_normal = 0x400;

  static Floats decode(Halves raw, int32_t /*zero*/) {
    const auto bits = Words(widen<Raw>(raw));
    const Words size = bits & 0x7fff;
    const Words normal = (size << 13) + (size < infinity ? splat(rebias) : splat(2 * rebias));
    const auto subnormal = Words(__builtin_convertvector(Ints(size), Floats) * 0x1p-24F);
    return Floats((size < least_normal ? subnormal : normal) | (bits & 0x8000) << 16);
  }
  static Halves encode(Floats value, int32_t /*zero*/) {
    const Words bits = Words(value) & 0x7fffffff;
    const auto size = Floats(bits);
    const Words normal = (bits - rebias + 0xfff + (bits >> 13 & 1)) >> 13;
    // The last bit of one half is worth as much as that of a subnormal f16, so the sum does the rounding.
    const Words subnormal = Words(size + 0.5F) - Words(splat(0.5F));
    const Words beyond = size == size ? splat(infinity) : splat(infinity | 0x200);
    const Words half = size < 0x1p-14F ? subnormal : (size < 0x1p16F ? normal : beyond);
    return narrow<Raw>(Ints(half | (Words(value) >> 16 & 0x8000)));
  }
#endif
};

// Ties go to even: from 2^23 up, a float has no fraction.
KREG_ALWAYS_INLINE Floats round_to_whole(Floats value) {
  const Words sign = Words(value) & 0x80000000;
  const auto shift = Floats(Words(splat(0x1p23F)) | sign);
  return Floats(Words(value) ^ sign) < 0x1p23F ? value + shift - shift : value;
}

template <class Number, class Integer>
struct IntegerCodec {
  using Raw = Integer;
  using Raws = Vector<Raw, lanes<float>>;

  static Vector<Number> decode(Raws raw, int32_t zero) {
    if constexpr (std::is_integral_v<Number>) {
      return Words(widen<Raw>(raw)) - static_cast<uint32_t>(zero);
    } else {
      return __builtin_convertvector(widen<Raw>(raw), Floats) - static_cast<float>(zero);
    }
  }

  // Whole sums are stored only as s32, and wrap. Floats round, take the zero point, then saturate.
  static Raws encode(Vector<Number> value, int32_t zero) {
    if constexpr (std::is_integral_v<Number>) {
      return narrow<Raw>(Ints(value + static_cast<uint32_t>(zero)));
    } else {
      constexpr int32_t highest = std::numeric_limits<Raw>::max();
      constexpr auto ceiling = static_cast<float>(highest);
      constexpr auto floor = static_cast<float>(std::numeric_limits<Raw>::min());
      const Floats whole = round_to_whole(value == value ? value : 0) + static_cast<float>(zero);
      const Floats inside = whole > floor && whole < ceiling ? whole : floor;
      return narrow<Raw>(whole < ceiling ? __builtin_convertvector(inside, Ints) : highest);
    }
  }
};

// Calls `visit` with the codec of a type. The plan lets through only the types that Number has one for.
template <class Number, class Visit>
KREG_ALWAYS_INLINE void with_codec(kreg_type type, Visit visit) {
  if constexpr (std::is_same_v<Number, double>) {
    if (type == KREG_TYPE_F64) return visit(FloatCodec<double, double>{});
    return visit(FloatCodec<double, float>{});
  } else {
    if constexpr (std::is_same_v<Number, float>) {
      if (type == KREG_TYPE_F32 || type == KREG_TYPE_TF32) return visit(FloatCodec<float, float>{});
      if (type == KREG_TYPE_F16) return visit(F16Codec{});
      if (type == KREG_TYPE_BF16) return visit(Bf16Codec{});
    }
    if (type == KREG_TYPE_S8) return visit(IntegerCodec<Number, int8_t>{});
    if (type == KREG_TYPE_U8) return visit(IntegerCodec<Number, uint8_t>{});
    return visit(IntegerCodec<Number, int32_t>{});
  }
}

// The same for an input whose products are summed as Number, which has fewer types to compile for.
template <class Number, class Visit>
KREG_ALWAYS_INLINE void with_input_codec(kreg_type type, Visit visit) {
  with_codec<Number>(type, [&]<class Codec>(Codec codec) {
    constexpr size_t bytes = sizeof(typename Codec::Raw);
    constexpr bool is_half = std::is_same_v<Number, float> && bytes == 2;
    if constexpr (std::is_integral_v<Number> ? bytes == 1 : is_half || std::is_same_v<typename Codec::Raw, Number>)
      visit(codec);
  });
}

}  // namespace KREG_HOST_LEVEL
}  // namespace kreg::cpu
