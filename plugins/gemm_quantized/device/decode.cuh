// Turns a stage's codes into the tensor cores' first operand. A word here holds two 16-bit floats of the kernel's type.
#pragma once

#include "common/device/multiplier/mma_instruction.cuh"
#include "common/device/ptx/convert.cuh"
#include "gemm_quantized/params.hpp"

namespace kreg {

constexpr uint32_t twice(uint32_t half) { return half * 0x10001; }

// Keeps a value in its register. ptxas would work it out anew in every round, from the thread's index, which is slow to
// read.
KREG_DEVICE uint32_t opaque(uint32_t value) { return __shfl_xor_sync(all_lanes, value, 0); }

// The arithmetic of such words.
template <kreg_type Type>
struct Pairs {
  static constexpr bool is_f16 = Type == KREG_TYPE_F16;
  static constexpr uint32_t minus_zero = twice(0x8000);
  static constexpr uint32_t minus_one = twice(is_f16 ? 0xbc00 : 0xbf80);

  static KREG_DEVICE uint32_t fma(uint32_t a, uint32_t b, uint32_t c) {
    if constexpr (is_f16) {
      asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    } else {
      asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    }
    return a;
  }
  static KREG_DEVICE uint32_t times(uint32_t a, uint32_t b) { return fma(a, b, minus_zero); }
  static KREG_DEVICE uint32_t minus(uint32_t a, uint32_t b) { return fma(b, minus_one, a); }

  // One of the two, in both places. It becomes a modifier of the instruction that reads it.
  static KREG_DEVICE uint32_t both(uint32_t pair, int side) {
    if (side == 0) {
      asm("{ .reg .b16 low, high; mov.b32 {low, high}, %0; mov.b32 %0, {low, low}; }" : "+r"(pair));
    } else {
      asm("{ .reg .b16 low, high; mov.b32 {low, high}, %0; mov.b32 %0, {high, high}; }" : "+r"(pair));
    }
    return pair;
  }
};

// With two constants, the compiler would take two instructions for each of these.
KREG_DEVICE uint32_t masked_xor(uint32_t word, uint32_t mask, uint32_t bits) {
  asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(word) : "r"(mask), "r"(bits));
  return word;
}

// A table has the word for each two codes once in every bank, so that a warp's lookups never conflict.
template <kreg_type Type>
KREG_DEVICE void fill_table(const QuantizedParams& params, int threads) {
  const uint32_t value = from_float<Type>(params.table[lane_index() % 16]);
  for (uint32_t unit = threadIdx.x; unit < table_bytes / sizeof(uint4); unit += threads) {
    const uint32_t codes = unit * sizeof(uint4) / (warp_size * sizeof(uint32_t));
    const uint32_t word = __shfl_sync(all_lanes, value, codes % 16) | __shfl_sync(all_lanes, value, codes / 16) << 16;
    shared_at<uint4>(dynamic_shared_address() + params.shared.table + unit * sizeof(uint4)) = {word, word, word, word};
  }
}

// Calls `body` with the decoding as a constant.
template <class Body>
KREG_DEVICE void with_decoding(Decoding decoding, Body body) {
  if (decoding == Decoding::u4) [[likely]] {
    body(std::integral_constant<Decoding, Decoding::u4>{});
  } else if (decoding == Decoding::table) {
    body(std::integral_constant<Decoding, Decoding::table>{});
  } else if (decoding == Decoding::u4_with_min) {
    body(std::integral_constant<Decoding, Decoding::u4_with_min>{});
  } else if (decoding == Decoding::s8) {
    body(std::integral_constant<Decoding, Decoding::s8>{});
  } else {
    body(std::integral_constant<Decoding, Decoding::e4m3>{});
  }
}

// Decodes one warp's two strips, a chunk at a time.
template <kreg_type Type, Decoding Kind>
class Decoder {
 public:
  static constexpr int blocks = Kind == Decoding::s8 || Kind == Decoding::e4m3 ? 2 : 1;
  static constexpr int chunk_bytes = blocks * KREG_TILED_BLOCK_BYTES;

  KREG_DEVICE Decoder(const QuantizedParams& params, int position)
      : format_(params.format),
        shared_(params.shared),
        first_code_(opaque(shared_.codes + position * shared_.strip_bytes + lane_index() * sizeof(Words))),
        first_scale_(place_in(shared_.scales, position)),
        first_offset_(place_in(shared_.offsets, position)),
        table_(opaque(dynamic_shared_address() + shared_.table + lane_index() * sizeof(uint32_t))) {
    if constexpr (Kind == Decoding::s8) {
      const float zero = is_f16 ? 9 + format_.zero / lift : format_.zero;
      zero_ = pair_from_floats<Type>(zero, zero);
    } else {
      zero_ = nibble_zeros(twice(format_.zero));
    }
#pragma unroll
    for (int i = 0; i < 2 * chunk_atoms; ++i) offsets_[i % 2][i / 2] = Kind == Decoding::u4 ? zero_ : 0;
  }

  KREG_DEVICE void load_codes(uint32_t stage, int chunk) {
    const uint32_t start = stage + first_code_ + chunk * chunk_bytes;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int block = 0; block < blocks; ++block)
        codes_[half][block] = shared_at<Words>(start + half * shared_.half_bytes + block * KREG_TILED_BLOCK_BYTES);
    }
  }

  // A quad's lanes have the same columns, so each converts the group of one atom, which is in this `row` of the stage.
  KREG_DEVICE void load_groups(uint32_t stage, int row) {
    const uint32_t scales = stage + first_scale_ + row * shared_.scales.row_bytes;
    share(floats_at<true>(scales, shared_.scales.half_bytes), scales_);
    if (Kind == Decoding::e4m3 || Kind == Decoding::table || !format_.has_offsets) return;
    const uint32_t offsets = stage + first_offset_ + row * shared_.offsets.row_bytes;
    if constexpr (Kind == Decoding::u4) {
      const auto zeros = [](uint32_t at) { return nibble_zeros(__byte_perm(shared_at<uint16_t>(at), 0, 0x4140)); };
      share({{zeros(offsets), zeros(offsets + shared_.offsets.half_bytes)}}, offsets_);
    } else {
      share(floats_at<false>(offsets, shared_.offsets.half_bytes), offsets_);
    }
  }

  // Word i has the column of side i % 2.
  KREG_DEVICE Words weights(int half, int atom) const {
    Words words;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t scale = Math::both(scales_[half][atom], i % 2);
      const uint32_t offset = Math::both(offsets_[half][atom], i % 2);
      const uint32_t word =
          blocks == 1 ? codes_[half][0][atom] : codes_[half][atom / 2 % blocks][atom % 2 * 2 + i / 2];
      if constexpr (Kind == Decoding::u4) {
        words[i] = Math::times(Math::minus(nibbles(word, i), offset), scale);
      } else if constexpr (Kind == Decoding::u4_with_min) {
        words[i] = Math::fma(Math::minus(nibbles(word, i), Math::both(zero_, i % 2)), scale, offset);
      } else if constexpr (Kind == Decoding::s8) {
        words[i] = Math::fma(Math::minus(signed_bytes(word >> i % 2 * 8), zero_), scale, offset);
      } else if constexpr (Kind == Decoding::e4m3) {
        words[i] = Math::times(float_bytes(word, i % 2), scale);
      } else {
        words[i] = Math::times(looked_up(word, i), scale);
      }
    }
    return words;
  }

 private:
  using Math = Pairs<Type>;
  using Halves = Vector<uint32_t, 2>;
  static constexpr bool is_f16 = Math::is_f16;
  static constexpr float lift = lift_of(Type, Kind);

  // ---- Codes ----

  // In the mantissa of a base whose last place it fits, a code is base + code. f16 has room for the second nibble of a
  // byte where it lies, which saves a shift: its bases are 1024 and 64, and bf16's is 128.
  static constexpr uint32_t nibble_base = twice(is_f16 ? 0x6400 : 0x4300);

  static KREG_DEVICE uint32_t nibbles(uint32_t word, int i) {
    if (is_f16 && i % 2 == 1) return masked_xor(word >> (i - 1) * 4, twice(0xf0), twice(0x5400));
    return masked_xor(word >> i * 4, twice(0xf), nibble_base);
  }

  // Each side's base plus its zero, which is at most 128.
  static KREG_DEVICE uint32_t nibble_zeros(uint32_t zeros) {
    constexpr uint32_t second_less_960 = 0x63800000;
    return is_f16 ? Math::minus(nibble_base | zeros, second_less_960) : nibble_base + zeros;
  }

  // In f16, 9 + code / lift. bf16 lacks a bit for that: the low seven go onto 128, from which the sign bit takes 128 or
  // 256.
  static KREG_DEVICE uint32_t signed_bytes(uint32_t word) {
    if constexpr (is_f16) return masked_xor(word, twice(0xff), twice(0x4880));
    return Math::minus(masked_xor(word, twice(0x7f), twice(0x4300)), masked_xor(word, twice(0x80), twice(0x4300)));
  }

  // Moves the magnitude into the wider fields, where it lacks the difference of the biases, while a carry takes the
  // sign on to the top.
  static KREG_DEVICE uint32_t float_bytes(uint32_t word, int side) {
    constexpr int shift = is_f16 ? 7 : 4;
    constexpr uint32_t carrier = twice(0x8000 - (0x80 << shift)), fields = twice(0x8000 | 0x7f << shift);
    const uint32_t moved = __byte_perm(word, 0, 0x4240 + side * 0x101) * (1 << shift) + carrier;
    const uint32_t small = moved & fields;
    return is_f16 ? small : Math::times(small, twice(0x7b80));  // 2^120
  }

  // dp4a weighs two high nibbles by 8 and 128, which makes the 128 bytes of an entry for each of the 256 pairs.
  KREG_DEVICE uint32_t looked_up(uint32_t word, int i) const {
    const uint32_t high_nibbles = (i % 2 == 0 ? word << 4 : word) & 0xf0f0f0f0;
    return shared_at<uint32_t>(__dp4a(high_nibbles, 0x00800008U << i / 2 * 8, table_));
  }

  // ---- Scales and offsets ----

  static KREG_DEVICE uint32_t place_in(const StagedGroups& staged, int position) {
    return opaque(staged.start + (position * strip_columns + lane_index() / 4 * 2) * staged.element_bytes);
  }

  // Scales or minimums, in the kernel's type.
  template <bool AreScales>
  KREG_DEVICE Halves floats_at(uint32_t first, int half_bytes) const {
    constexpr float factor = AreScales ? lift : 1;
    const auto by = [&](auto load) { return Halves{{load(first), load(first + half_bytes)}}; };
    const auto rounded = [&](float first, float second) {
      return pair_from_floats<Type>(first * factor, second * factor);
    };
    const auto of_f16 = [&](uint32_t pair) {
      if (!is_f16) return rounded(f16_to_float(pair), f16_to_float(pair >> 16));
      return factor == 1 ? pair : Math::times(pair, rounded(1, 1));
    };
    const auto of_bf16 = [&](uint32_t pair) {
      return is_f16 ? rounded(__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000)) : pair;
    };
    // 0 is subnormal, and 255 is NaN.
    const auto of_e8m0 = [](uint32_t exponent) {
      const float power = __uint_as_float(max(exponent << 23, 1U << 22));
      return fmaf(power, 0.0F, power);
    };

    const auto is = [&](kreg_type type) { return (format_.scale_type_bit >> type & 1) != 0; };
    if (is(KREG_TYPE_BF16)) return by([&](uint32_t at) { return of_bf16(shared_at<uint32_t>(at)); });
    if (is(KREG_TYPE_F16)) return by([&](uint32_t at) { return of_f16(shared_at<uint32_t>(at)); });
    if (!AreScales || is(KREG_TYPE_F32)) {
      return by([&](uint32_t at) {
        const float2 pair = shared_at<float2>(at);
        return rounded(pair.x, pair.y);
      });
    }
    if (is(KREG_TYPE_E4M3))
      return by([&](uint32_t at) { return of_f16(fp8_pair_to_f16<KREG_TYPE_E4M3>(shared_at<uint16_t>(at), 0)); });
    return by([&](uint32_t at) { return rounded(of_e8m0(shared_at<uint8_t>(at)), of_e8m0(shared_at<uint8_t>(at + 1))); });
  }

  static KREG_DEVICE void share(const Halves& own, uint32_t (&all)[2][chunk_atoms]) {
#pragma unroll
    for (int i = 0; i < 2 * chunk_atoms; ++i) all[i % 2][i / 2] = __shfl_sync(all_lanes, own[i % 2], i / 2, chunk_atoms);
  }

  const Format& format_;
  const SharedLayout& shared_;
  uint32_t first_code_, first_scale_, first_offset_;  // this thread's, from the start of a stage
  uint32_t table_, zero_;
  Words codes_[2][blocks];
  uint32_t scales_[2][chunk_atoms], offsets_[2][chunk_atoms];  // each for both sides
};

}  // namespace kreg
