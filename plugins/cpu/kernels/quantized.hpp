// Decodes quantised weights in the tiled layout.
//
// There, a pair of columns has 16 words for each block of the depth. Transposing the words of a vector's worth of pairs
// costs little, as each holds several codes. Then every shift and mask yields one depth of the even or the odd columns.
#pragma once

#include <kreg/quantized.h>

#include "cpu/kernels/access.hpp"

namespace kreg::cpu {
inline namespace KREG_HOST_LEVEL {

// The values of the bytes in the lanes' low bits.
template <kreg_type type>
KREG_ALWAYS_INLINE Floats fp8_values(Words bytes) {
  constexpr bool is_e4m3 = type == KREG_TYPE_E4M3;
  constexpr int mantissa_bits = is_e4m3 ? 3 : 2;
  constexpr uint32_t rebias = (127 - (is_e4m3 ? 7 : 15)) << 23;
  constexpr uint32_t first_not_finite = is_e4m3 ? 0x7f : 0x7c;
  constexpr float least = is_e4m3 ? 0x1p-9F : 0x1p-16F;
  const Words size = bytes & 0x7f;
  const Words fields = size << (23 - mantissa_bits);
  const Words normal = Ints(size) < first_not_finite ? fields + rebias : fields | 0x7f800000;
  const auto subnormal = Words(__builtin_convertvector(Ints(size), Floats) * least);
  return Floats((Ints(size) < 1 << mantissa_bits ? subnormal : normal) | (bytes & 0x80) << 24);
}

template <kreg_type type>
struct Fp8Codec {
  using Raw = uint8_t;
  static Floats decode(Vector<Raw, lanes<float>> raw, int32_t /*zero*/) {
    return fp8_values<type>(Words(widen<Raw>(raw)));
  }
};

struct E8m0Codec {
  using Raw = uint8_t;
  static Floats decode(Vector<Raw, lanes<float>> raw, int32_t /*zero*/) {
    const Ints exponent = widen<Raw>(raw);
    // The two ends are 2^-127, which is subnormal, and a NaN.
    return Floats(exponent << 23 | (exponent == 0 || exponent == 255 ? 0x400000 : 0));
  }
};

// read_grid, for the floats of a byte too.
[[gnu::noinline]] inline void read_floats(float* to, int64_t pitch, const Input& input, const Grid& grid) {
  const auto read = [&]<class Codec>(Codec /*codec*/) {
    const auto* from = static_cast<const uint8_t*>(input.data) + grid.offset;
    for (int64_t line = 0; line < grid.lines; ++line) {
      read_run<Codec>(to + line * pitch, from + line * grid.line_step, 1, grid.count, 0);
    }
  };
  switch (input.type) {
    case KREG_TYPE_E4M3: return read(Fp8Codec<KREG_TYPE_E4M3>{});
    case KREG_TYPE_E5M2: return read(Fp8Codec<KREG_TYPE_E5M2>{});
    case KREG_TYPE_E8M0: return read(E8m0Codec{});
    default: return read_grid(to, pitch, input, grid);
  }
}

template <kreg_type type>
inline constexpr auto code_table = [] {
  std::array<float, 16> table{};
  for (int code = 0; code < 16; ++code) {
    table[code] = type == KREG_TYPE_U4 ? static_cast<float>(code) : kreg_table_value(type, code);
  }
  return table;
}();

// Each kind of code has its `bits`, and gives the values of those that lie `shift` bits up in some words.

struct TableCodes {
  static constexpr int bits = 4;
  const float* table;

  KREG_ALWAYS_INLINE Floats operator()(Words words, int shift) const {
    const Words index = words >> shift;
#if KREG_X86_LEVEL == 4
    return _mm512_maskz_permutexvar_ps(-1, __m512i(index), load(table));
#elif KREG_X86_LEVEL == 3
    return _mm256_blendv_ps(_mm256_permutevar8x32_ps(load(table), __m256i(index)),
                            _mm256_permutevar8x32_ps(load(table + 8), __m256i(index)), Floats(index << 28));
#else
    return Floats{table[index[0] & 15], table[index[1] & 15], table[index[2] & 15], table[index[3] & 15]};
#endif
  }
};

struct U4Codes {
  static constexpr int bits = 4;
  KREG_ALWAYS_INLINE Floats operator()(Words words, int shift) const {
    return __builtin_convertvector(Ints(words >> shift & 15), Floats);
  }
};

struct S8Codes {
  static constexpr int bits = 8;
  KREG_ALWAYS_INLINE Floats operator()(Words words, int shift) const {
    return __builtin_convertvector(Ints(words << (24 - shift)) >> 24, Floats);
  }
};

struct E4m3Codes {
  static constexpr int bits = 8;
  KREG_ALWAYS_INLINE Floats operator()(Words words, int shift) const {
    return fp8_values<KREG_TYPE_E4M3>(words >> shift);
  }
};

// One batch's weights, a panel of two vectors' columns at a time. A panel starts at an even column, and holds its even
// columns before its odd ones. A range of the depth starts at a multiple of KREG_TILED_DEPTH.
class QuantizedWeights {
 public:
  static constexpr int width = lanes<float>;
  static constexpr int step = 16;  // of the depth, in which the scales never change

  QuantizedWeights(const kreg_problem& problem, const kreg_operands& operands, int64_t batch)
      : problem_(problem), operands_(operands), batch_(batch) {}

  // Writes whole steps.
  void decode(float* panel, int64_t column, Range depth) const {
    with_codes([&](auto codes) { decode(codes, panel, column, depth); });
  }

  // Adds the product with one row, which has zeros up to a whole step.
  void add_product(float* sums, const float* row, int64_t column, Range depth) const {
    with_codes([&](auto codes) { add_product(codes, sums, row, column, depth); });
  }

 private:
  static constexpr int pair_words = 16;

  // weight = value * scale + offset, for the even and the odd columns.
  struct Group {
    Floats scales[2];
    Floats offsets[2];
  };

  template <class Visit>
  KREG_ALWAYS_INLINE void with_codes(Visit visit) const {
    switch (problem_.b_type) {
      case KREG_TYPE_S8: return visit(S8Codes{});
      case KREG_TYPE_E4M3: return visit(E4m3Codes{});
      case KREG_TYPE_E2M1: return visit(TableCodes{code_table<KREG_TYPE_E2M1>.data()});
      case KREG_TYPE_NF4: return visit(TableCodes{code_table<KREG_TYPE_NF4>.data()});
      default:
        // One instruction looks up 16 entries, if a vector holds them.
        if constexpr (width == 16)
          return visit(TableCodes{code_table<KREG_TYPE_U4>.data()});
        else
          return visit(U4Codes{});
    }
  }

  template <int side>
  static constexpr int of_side(int lane) {
    return 2 * lane + side;
  }

  void read_sides(Floats (&sides)[2], const Input& input, int64_t column, int64_t group) const {
    const int64_t first = (batch_ * ceil_div(problem_.k, problem_.group_size) + group) * problem_.n + column;
    // Each group's lie a line of the matrix apart, where no prefetcher follows.
    __builtin_prefetch(static_cast<const char*>(input.data) + (first + 4 * width) * kreg_type_bits(input.type) / 8, 0,
                       2);
    float line[2 * width]{};
    read_floats(line, 0, input, {first, 1, 0, std::min<int64_t>(2 * width, problem_.n - column), 1});
    constexpr std::make_index_sequence<width> all;
    sides[0] = shuffle<float, of_side<0>>(load(line), load(line + width), all);
    sides[1] = shuffle<float, of_side<1>>(load(line), load(line + width), all);
  }

  [[gnu::noinline]] void read_group(Group& to, int64_t column, int64_t group) const {
    read_sides(to.scales, {operands_.b_group_scales, problem_.scale_type}, column, group);
    if (problem_.group_offset == KREG_GROUP_OFFSET_MIN) {
      return read_sides(to.offsets, {operands_.b_group_offsets, problem_.scale_type}, column, group);
    }
    Floats zeros[2];
    zeros[0] = zeros[1] = splat(static_cast<float>(operands_.scalars->b_zero));
    if (problem_.group_offset == KREG_GROUP_OFFSET_ZERO) {
      read_sides(zeros, {operands_.b_group_offsets, KREG_TYPE_U8}, column, group);
    }
    for (int side = 0; side < 2; ++side) to.offsets[side] = -zeros[side] * to.scales[side];
  }

  // Calls visit(l, within, side, weights) for each depth l + within of the range, counted from its start. The second
  // and third are known at compile time.
  template <class Codes, class Visit>
  KREG_ALWAYS_INLINE void for_each_weight(Codes codes, int64_t column, Range depth, Visit visit) const {
    constexpr int bits = Codes::bits;
    constexpr int block_depth = KREG_TILED_BLOCK_BYTES * 8 / bits / KREG_TILED_COLUMNS;
    constexpr int lead = 4 * KREG_TILED_BLOCK_BYTES;
    const char* pairs[width];
    for (int64_t pair = 0; pair < width; ++pair) {
      const int64_t present = std::min(column + 2 * pair, (problem_.n - 1) / 2 * 2);
      const int64_t index = batch_ * problem_.b_batch_stride + kreg_tiled_index(bits, problem_.k, present, depth.begin);
      pairs[pair] = static_cast<const char*>(operands_.b) + index * bits / 8;
    }

    Group group{};
    int64_t next_group = depth.begin / problem_.group_size;
    for (int64_t block = 0; block * block_depth < depth.count; ++block) {
      alignas(line_bytes) float by_pair[width][pair_words];
      alignas(line_bytes) float by_word[pair_words][width];
      KREG_UNROLL
      for (int pair = 0; pair < width; ++pair) {
        const char* from = pairs[pair] + block * KREG_TILED_BLOCK_BYTES;
        __builtin_prefetch(from + lead);
        std::memcpy(by_pair[pair], from, sizeof by_pair[pair]);
      }
      for (int word = 0; word < pair_words; word += width)
        transpose(by_word[word], width, &by_pair[0][word], pair_words);

      const int64_t first = block * block_depth;
      for (int64_t l = first; l < std::min(first + block_depth, depth.count); l += step) {
        if (depth.begin + l >= next_group * problem_.group_size) read_group(group, column, next_group++);
        const auto* words = by_word + kreg_tiled_index(bits, block_depth, 0, l - first) * bits / 32;
        const Group own = group;  // in registers
        KREG_UNROLL
        for (int i = 0; i < 2 * step; ++i) {
          const int side = i % 2;
          const auto bit = static_cast<int>(kreg_tiled_index(bits, block_depth, side, i / 2) * bits);
          visit(l, i / 2, side, codes(Words(load(words[bit / 32])), bit % 32) * own.scales[side] + own.offsets[side]);
        }
      }
    }
  }

  template <class Codes>
  [[gnu::noinline]] void decode(Codes codes, float* panel, int64_t column, Range depth) const {
    for_each_weight(
        codes, column, depth, [=](int64_t l, int within, int side, Floats weights) __attribute__((always_inline)) {
          store(panel + ((l + within) * 2 + side) * width, weights);
        });
  }

  template <class Codes>
  [[gnu::noinline]] void add_product(Codes codes, float* sums, const float* row, int64_t column, Range depth) const {
    constexpr int chains = width == 16 ? 4 : 2;  // so that an addition need not wait for the one before
    Floats partial[2][chains]{};
    for_each_weight(
        codes, column, depth, [&](int64_t l, int within, int side, Floats weights) __attribute__((always_inline)) {
          partial[side][within % chains] += row[l + within] * weights;
        });
    KREG_UNROLL
    for (int i = 0; i < 2 * chains; ++i) {
      store(sums + i / chains * width, load(sums + i / chains * width) + partial[i / chains][i % chains]);
    }
  }

  const kreg_problem& problem_;
  const kreg_operands& operands_;
  int64_t batch_;
};

}  // namespace KREG_HOST_LEVEL
}  // namespace kreg::cpu
