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

  static constexpr uint32_t power_of_two(int exponent) {
    return is_f16 ? (15 + exponent) << 10 : (127 + exponent) << 7;
  }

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

  // Of the low byte of each half, and too small by the difference of the biases. The magnitude moves into the wider
  // fields, while a carry takes the sign on to the top.
  static KREG_DEVICE uint32_t from_e4m3(uint32_t bytes) {
    constexpr int shift = is_f16 ? 7 : 4;
    constexpr uint32_t carrier = twice(0x8000 - (0x80 << shift)), fields = twice(0x8000 | 0x7f << shift);
    return (bytes * (1 << shift) + carrier) & fields;
  }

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
template <kreg_type Type, class Body>
KREG_DEVICE void with_decoding(Decoding decoding, Body body) {
  if (decoding == Decoding::u4) [[likely]] {
    body(std::integral_constant<Decoding, Decoding::u4>{});
  } else if (decoding == Decoding::u4_less_zero) {
    body(std::integral_constant<Decoding, Decoding::u4_less_zero>{});
  } else if (Type == KREG_TYPE_BF16 && decoding == Decoding::e2m1) {
    if constexpr (Type == KREG_TYPE_BF16) body(std::integral_constant<Decoding, Decoding::e2m1>{});
  } else if (decoding == Decoding::table) {
    body(std::integral_constant<Decoding, Decoding::table>{});
  } else if (decoding == Decoding::s8) {
    body(std::integral_constant<Decoding, Decoding::s8>{});
  } else {
    body(std::integral_constant<Decoding, Decoding::e4m3>{});
  }
}

inline constexpr uint32_t nibble_bases[] = {0x6400, 0x5400};  // 1024 and 64 in f16: see Decoder::values()

// The scales and offsets of a thread's columns, in the kernel's type: [half][scale, offset], each for both sides.
using Factors = Words;

// Converts the groups of a warp's two strips, once for all the lanes that share them, and keeps them in shared memory.
// A step has four segments of two atoms, which differ in their groups only if those are 16 deep.
template <kreg_type Type, Decoding Kind>
class GroupFactors {
 public:
  KREG_DEVICE GroupFactors(const QuantizedParams& params, int warp, int position)
      : format_(params.format),
        shared_(params.shared),
        first_scale_(place_in(shared_.scales, position)),
        first_offset_(place_in(shared_.offsets, position)) {
    const uint32_t own = dynamic_shared_address() + QuantizedConfig::head_bytes + warp * factor_bytes;
    written_ = opaque(own + lane_index() * sizeof(Factors));
    read_ = opaque(own + lane_index() / 4 * sizeof(Factors));
  }

  // The segment that this lane converts.
  static KREG_DEVICE int segment() { return lane_index() / 8; }

  // `row` has the group of that segment's first atom.
  KREG_DEVICE void convert(uint32_t stage, int row) const {
    __syncwarp();
    if (format_.shortcut == 0) [[likely]] {
      convert_usual<usual_scale_type(Type, Kind, 0)>(stage, row);
    } else if (format_.shortcut == 1) {
      convert_usual<usual_scale_type(Type, Kind, 1)>(stage, row);
    } else {
#pragma unroll 1
      for (int odd = has_odd_groups() ? 1 : 0; odd >= 0; --odd)
        store(written_ + odd * odd_atoms, converted<any_type>(stage, row + odd));
    }
    __syncwarp();
  }

  // Leaves the factors as they are for an odd atom that shares its group.
  KREG_DEVICE void load(int atom, Factors& factors) const {
    const uint32_t address = read_ + atom % 2 * odd_atoms + atom / 2 * segment_bytes;
    if (atom % 2 == 0) {
      asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(factors[0]), "=r"(factors[1]), "=r"(factors[2]), "=r"(factors[3])
                   : "r"(address)
                   : "memory");
    } else {
      asm volatile("{ .reg .pred p; setp.ne.b32 p, %4, 0; @p ld.shared.v4.b32 {%0, %1, %2, %3}, [%5]; }"
                   : "+r"(factors[0]), "+r"(factors[1]), "+r"(factors[2]), "+r"(factors[3])
                   : "r"(int{has_odd_groups()}), "r"(address)
                   : "memory");
    }
  }

 private:
  using Math = Pairs<Type>;
  using Halves = Vector<uint32_t, 2>;
  static constexpr bool is_f16 = Math::is_f16;
  static constexpr Exponents exponents = exponents_of(Type, Kind);
  static constexpr kreg_type any_type = KREG_TYPE_NONE;
  static constexpr int odd_atoms = factor_bytes / 2;
  static constexpr int segment_bytes = 8 * sizeof(Factors);

  KREG_DEVICE bool has_odd_groups() const { return format_.group_atoms.value() == 1; }

  // In PTX, like the loads: nvcc 13.0 never finishes compiling a plain copy to or from an opaque() address.
  static KREG_DEVICE void store(uint32_t address, const Factors& factors) {
    asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(factors[0]), "r"(factors[1]),
                 "r"(factors[2]), "r"(factors[3])
                 : "memory");
  }

  static KREG_DEVICE uint32_t place_in(const StagedGroups& staged, int position) {
    return opaque(staged.start + (position * strip_columns + lane_index() % 8 * 2) * staged.element_bytes);
  }

  template <kreg_type Scale>
  KREG_DEVICE void convert_usual(uint32_t stage, int row) const {
    const Factors even = converted<Scale>(stage, row);
    if constexpr (Scale == KREG_TYPE_E4M3) store(written_ + odd_atoms, converted<Scale>(stage, row + 1));
    store(written_, even);
  }

  template <kreg_type Scale>
  KREG_DEVICE Factors converted(uint32_t stage, int row) const {
    Halves scales =
        floats_at<true, Scale>(stage + first_scale_ + row * shared_.scales.row_bytes, shared_.scales.half_bytes);
    Halves offsets{};
    const uint32_t first_offset = stage + first_offset_ + row * shared_.offsets.row_bytes;
    const bool has_mins =
        Scale == any_type && (Kind == Decoding::u4 || Kind == Decoding::s8) && format_.offset == KREG_GROUP_OFFSET_MIN;
    constexpr uint32_t first_base = twice(nibble_bases[0]);
    const bool has_zeros = Kind == Decoding::u4_less_zero && format_.offset == KREG_GROUP_OFFSET_ZERO;
    if (has_mins) offsets = floats_at<false, any_type>(first_offset, shared_.offsets.half_bytes);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      uint32_t &scale = scales[half], &offset = offsets[half];
      uint32_t zeros = twice(format_.zero);
      if (has_zeros) zeros = two_bytes_at(first_offset + half * shared_.offsets.half_bytes);
      if constexpr (is_f16) {
        constexpr uint32_t second_less_960 = 0x63800000;
        if (Kind == Decoding::u4_less_zero) offset = Math::minus(first_base | zeros, second_less_960);
      } else if constexpr (Kind != Decoding::table) {
        constexpr uint32_t one = Math::power_of_two(0);
        scale = Math::times(scale, twice(Math::power_of_two(exponents.scale)));
        if (has_mins) offset = Math::times(offset, twice(Math::power_of_two(exponents.scale - exponents.code)));
        if (Kind == Decoding::u4) offset = Math::fma(zeros | Math::minus_zero, scale, offset);
        if (Kind == Decoding::u4_less_zero) offset = Math::times(zeros, one | Math::power_of_two(4) << 16);
        if (Kind <= Decoding::u4_less_zero) scale = Math::times(scale, one | Math::power_of_two(-4) << 16);
      }
    }
    return {{scales[0], offsets[0], scales[1], offsets[1]}};
  }

  // Scales or minimums, in the kernel's type.
  template <bool AreScales, kreg_type Scale>
  KREG_DEVICE Halves floats_at(uint32_t first, int half_bytes) const {
    constexpr float factor = AreScales && is_f16 ? 1 << exponents.scale % 32 : 1;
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
    const auto of_e4m3 = [](uint32_t bytes) {
      constexpr int shortfall = exponents_of(Type, Decoding::e4m3).code;
      const uint32_t pair = Math::times(Math::from_e4m3(bytes), twice(Math::power_of_two(shortfall)));
      return factor == 1 ? pair : Math::times(pair, pair_from_floats<Type>(factor, factor));
    };

    const auto is = [&](kreg_type type) {
      return Scale != any_type ? type == Scale : (format_.scale_type_bit >> type & 1) != 0;
    };
    if (is(KREG_TYPE_BF16)) return by([&](uint32_t at) { return of_bf16(shared_at<uint32_t>(at)); });
    if (is(KREG_TYPE_F16)) return by([&](uint32_t at) { return of_f16(shared_at<uint32_t>(at)); });
    if (!AreScales || is(KREG_TYPE_F32)) {
      return by([&](uint32_t at) {
        const float2 pair = shared_at<float2>(at);
        return rounded(pair.x, pair.y);
      });
    }
    if (is(KREG_TYPE_E4M3)) return by([&](uint32_t at) { return of_e4m3(two_bytes_at(at)); });
    return by([&](uint32_t at) { return of_bf16(two_bytes_at(at) << 7); });  // an e8m0 is a bf16's exponent
  }

  // Each in the low byte of its half.
  static KREG_DEVICE uint32_t two_bytes_at(uint32_t address) {
    return __byte_perm(shared_at<uint16_t>(address), 0, 0x4140);
  }

  const Format& format_;
  const SharedLayout& shared_;
  uint32_t first_scale_, first_offset_;  // this lane's, from the start of a stage
  uint32_t written_, read_;
};

// Decodes a warp's two strips, a segment at a time. It fetches from shared memory one segment ahead.
template <kreg_type Type, Decoding Kind>
class Decoder {
 public:
  static constexpr int boxes = Kind == Decoding::s8 || Kind == Decoding::e4m3 ? 2 : 1;
  static constexpr int segments = step_atoms / 2;

  KREG_DEVICE Decoder(const QuantizedParams& params, int warp, int position)
      : shared_(params.shared),
        groups_(params, warp, position),
        first_code_(opaque(shared_.codes + position * box_line_bytes + lane_index() * sizeof(Words))),
        table_(opaque(dynamic_shared_address() + shared_.table + lane_index() * sizeof(uint32_t))),
        zero_(Kind == Decoding::s8 ? twice(byte_base + 128 + params.format.zero)
                                   : bases + params.format.zero * (1 | 16 << 16)) {}

  static KREG_DEVICE int segment() { return GroupFactors<Type, Kind>::segment(); }

  // See GroupFactors::convert().
  KREG_DEVICE void begin(uint32_t stage, int row) {
    start_ = stage + first_code_;
    load_block(0);
    groups_.convert(stage, row);
    groups_.load(0, factors_[0]);
  }

  // Gives each half's operand. For each atom of the step, in order.
  KREG_DEVICE void decode(int atom, Words (&weights)[2]) {
    constexpr int block_atoms = panel_atoms / boxes;
    if (atom % block_atoms == block_atoms - 2 && atom + 2 < step_atoms) load_block(atom / block_atoms + 1);
    if (atom % 2 == 0) {
      if (atom + 2 < step_atoms) groups_.load(atom + 2, factors_[atom / 2 + 1]);
    } else {
      groups_.load(atom, factors_[atom / 2]);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint32_t word = codes_[atom / block_atoms][half][atom % block_atoms * boxes + (boxes == 2 ? i / 2 : 0)];
        const uint32_t scale = Math::both(factors_[atom / 2][2 * half], i % 2),
                       offset = Math::both(factors_[atom / 2][2 * half + 1], i % 2);
        const uint32_t value = values(word, i);
        if constexpr (Kind == Decoding::u4_less_zero) {
          weights[half][i] = Math::times(Math::minus(value, offset), scale);
        } else if constexpr (Kind == Decoding::s8 || (Kind == Decoding::u4 && is_f16)) {
          weights[half][i] = Math::fma(Math::minus(value, Math::both(zero_, i % 2)), scale, offset);
        } else if constexpr (Kind == Decoding::u4) {
          weights[half][i] = Math::fma(value, scale, offset);
        } else {
          weights[half][i] = Math::times(value, scale);
        }
      }
    }
  }

 private:
  using Math = Pairs<Type>;
  static constexpr bool is_f16 = Math::is_f16;
  static constexpr uint32_t bases = nibble_bases[0] | nibble_bases[1] << 16;
  static constexpr uint32_t byte_base = is_f16 ? Math::power_of_two(10 - exponents_of(Type, Decoding::s8).code) : 0;

  KREG_DEVICE void load_block(int block) {
    const uint32_t first = start_ + block / 2 * 2 * shared_.half_bytes + block % 2 * KREG_TILED_BLOCK_BYTES;
#pragma unroll
    for (int half = 0; half < 2; ++half) codes_[block][half] = shared_at<Words>(first + half * shared_.half_bytes);
  }

  // Word i of an atom's operand, which has the column of side i % 2, before its scale.
  //
  // The low byte of a bf16 counts steps of 2^-133, through the subnormal numbers and on into the first normal ones. So
  // a mask is all that an integer needs, and the second side's scale allows for a nibble that stays where it is. f16
  // lacks the range for that. There a code goes into the mantissa of a base whose last place it fits.
  KREG_DEVICE uint32_t values(uint32_t word, int i) const {
    const int side = i % 2;
    if constexpr (Kind <= Decoding::u4_less_zero) {
      const uint32_t bytes = word >> i / 2 * 8, mask = twice(0xf << 4 * side);
      constexpr uint32_t first = twice(nibble_bases[0]), second = twice(nibble_bases[1]);
      return is_f16 ? masked_xor(bytes, mask, side == 0 ? first : second) : bytes & mask;
    } else if constexpr (Kind == Decoding::s8) {
      return masked_xor(word >> side * 8, twice(0xff), twice(byte_base | 0x80));
    } else if constexpr (Kind == Decoding::e4m3) {
      return Math::from_e4m3(__byte_perm(word, 0, 0x4240 + side * 0x101));
    } else if constexpr (Kind == Decoding::e2m1) {
      // One multiplication puts the magnitude into the wider fields, and a second copy's sign on top.
      const uint32_t codes = word >> i / 2 * 8 & twice(0xf << 4 * side);
      return codes * ((1U << 6 | 1U << 12) >> 4 * side) & twice(0x81c0);
    } else {
      // dp4a weighs two high nibbles by 8 and 128, which makes the 128 bytes of an entry for each of the 256 pairs.
      const uint32_t high_nibbles = (side == 0 ? word << 4 : word) & 0xf0f0f0f0;
      return shared_at<uint32_t>(__dp4a(high_nibbles, 0x00800008U << i / 2 * 8, table_));
    }
  }

  const SharedLayout& shared_;
  GroupFactors<Type, Kind> groups_;
  uint32_t first_code_, start_;  // this thread's, from the start of a stage and in the present one
  uint32_t table_, zero_;
  Words codes_[2 * boxes][2];
  Factors factors_[segments];
};

}  // namespace kreg
