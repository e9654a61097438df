// Reads quantised weights in the tiled layout, and the floats of one byte.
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

  KREG_ALWAYS_INLINE Floats operator()(Words words, int shift) const { return look_up(table, words >> shift); }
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

constexpr int block_depth(int bits) { return KREG_TILED_BLOCK_BYTES * 8 / bits / KREG_TILED_COLUMNS; }

// One batch's weights. A range of the depth starts at a multiple of KREG_TILED_DEPTH.
class QuantizedWeights {
 public:
  static constexpr int width = lanes<float>;
  static constexpr int step = 16;        // of the depth, in which the scales never change
  static constexpr int pair_words = 16;  // in each block, for two columns

  QuantizedWeights(const kreg_problem& problem, const kreg_operands& operands, int64_t batch)
      : problem_(problem), operands_(operands), batch_(batch) {}

  [[nodiscard]] int64_t group_size() const { return problem_.group_size; }

  template <class Visit>
  KREG_ALWAYS_INLINE void with_codes(Visit visit) const {
    switch (problem_.b_type) {
      case KREG_TYPE_S8: return visit(S8Codes{});
      case KREG_TYPE_E4M3: return visit(E4m3Codes{});
      case KREG_TYPE_E2M1: return visit(TableCodes{code_table<KREG_TYPE_E2M1>.data()});
      case KREG_TYPE_NF4: return visit(TableCodes{code_table<KREG_TYPE_NF4>.data()});
      default:
        // One instruction looks up 16 entries, if a vector holds them.
        if constexpr (width == 16) {
          return visit(TableCodes{code_table<KREG_TYPE_U4>.data()});
        } else {
          return visit(U4Codes{});
        }
    }
  }

  // Of an even column and the next.
  template <int bits>
  [[nodiscard]] const uint32_t* words_at(int64_t column, int64_t depth) const {
    const int64_t index = batch_ * problem_.b_batch_stride + kreg_tiled_index(bits, problem_.k, column, depth);
    return static_cast<const uint32_t*>(operands_.b) + index / (32 / bits);
  }

  // A line of `count` columns for each group, such that weight = value * scale + offset. Columns past n get zeros.
  [[gnu::noinline]] void read_groups(float* scales, float* offsets, int64_t count, int64_t column, Range groups) const {
    const int64_t first_line = batch_ * ceil_div(problem_.k, problem_.group_size) + groups.begin;
    const Grid grid{first_line * problem_.n + column, groups.count, problem_.n, std::min(count, problem_.n - column),
                    1};
    const int64_t numbers = groups.count * count;
    if (grid.count < count) {
      clear(scales, numbers);
      clear(offsets, numbers);
    }
    read_floats(scales, count, {operands_.b_group_scales, problem_.scale_type}, grid);
    if (problem_.group_offset == KREG_GROUP_OFFSET_MIN) {
      return read_floats(offsets, count, {operands_.b_group_offsets, problem_.scale_type}, grid);
    }
    const bool has_zeros = problem_.group_offset == KREG_GROUP_OFFSET_ZERO;
    if (has_zeros) read_floats(offsets, count, {operands_.b_group_offsets, KREG_TYPE_U8}, grid);
    const Floats constant = splat(static_cast<float>(operands_.scalars->b_zero));
    for (int64_t i = 0; i < numbers; i += width) {
      store(offsets + i, -(has_zeros ? load(offsets + i) : constant) * load(scales + i));
    }
  }

  // A panel of two vectors' columns, from an even one on. Each of its lines holds the even columns before the odd ones.
  // It writes whole steps, and takes at most `most_depth`.
  template <int most_depth>
  void decode(float* panel, int64_t column, Range depth) const {
    constexpr int most_groups = most_depth / step;
    alignas(line_bytes) float scales[most_groups * 2 * width];
    alignas(line_bytes) float offsets[most_groups * 2 * width];
    const int64_t first = depth.begin / problem_.group_size;
    read_groups(scales, offsets, 2 * width, column, {first, ceil_div(depth.end(), problem_.group_size) - first});
    const Groups groups{scales, offsets, (first + 1) * problem_.group_size - depth.begin};
    with_codes([&](auto codes) { decode(codes, panel, column, depth, groups); });
  }

 private:
  // From the present one on.
  struct Groups {
    const float* scales;
    const float* offsets;
    int64_t end;  // of the present one, within the range of the depth
  };

  struct Sides {
    Floats of[2];
  };

  template <int side>
  static constexpr int of_side(int lane) {
    return 2 * lane + side;
  }

  KREG_ALWAYS_INLINE static Sides sides_of(const float* line) {
    constexpr std::make_index_sequence<width> all;
    return {{shuffle<float, of_side<0>>(load(line), load(line + width), all),
             shuffle<float, of_side<1>>(load(line), load(line + width), all)}};
  }

  // Transposing the words of a vector's worth of pairs costs little, as each holds several codes. Then every shift and
  // mask yields one depth of the even or of the odd columns.
  template <class Codes>
  [[gnu::noinline]] void decode(Codes codes, float* panel, int64_t column, Range depth, Groups groups) const {
    constexpr int bits = Codes::bits;
    constexpr int block_words = KREG_TILED_BLOCK_BYTES / sizeof(uint32_t);
    const uint32_t* pairs[width];
    for (int64_t pair = 0; pair < width; ++pair) {
      pairs[pair] = words_at<bits>(std::min(column + 2 * pair, (problem_.n - 1) / 2 * 2), depth.begin);
    }
    for (int64_t first = 0; first < depth.count; first += block_depth(bits)) {
      alignas(line_bytes) float by_pair[width][pair_words];
      alignas(line_bytes) float by_word[pair_words][width];
      KREG_UNROLL
      for (int pair = 0; pair < width; ++pair) {
        const uint32_t* from = pairs[pair] + first / block_depth(bits) * block_words;
        __builtin_prefetch(from + 4 * block_words);
        std::memcpy(by_pair[pair], from, sizeof by_pair[pair]);
      }
      for (int word = 0; word < pair_words; word += width) {
        transpose(by_word[word], width, &by_pair[0][word], pair_words);
      }
      for (int64_t l = first; l < std::min(first + block_depth(bits), depth.count); l += step) {
        if (l >= groups.end) groups = {groups.scales + 2 * width, groups.offsets + 2 * width, l + problem_.group_size};
        const Sides scales = sides_of(groups.scales);
        const Sides offsets = sides_of(groups.offsets);
        const auto* words = by_word + (l - first) / step * (bits / 4);
        KREG_UNROLL
        for (int i = 0; i < 2 * step; ++i) {
          const auto bit = static_cast<int>(kreg_tiled_index(bits, block_depth(bits), i % 2, i / 2) * bits);
          store(panel + (2 * l + i) * width,
                codes(Words(load(words[bit / 32])), bit % 32) * scales.of[i % 2] + offsets.of[i % 2]);
        }
      }
    }
  }

  const kreg_problem& problem_;
  const kreg_operands& operands_;
  int64_t batch_;
};

}  // namespace KREG_HOST_LEVEL
}  // namespace kreg::cpu
