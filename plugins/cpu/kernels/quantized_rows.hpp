// A product of a few rows with quantised weights, which are read once, in the order in which they lie.
//
// The vectors run along the depth, as the words of the tiled layout do, and the rows are permuted to match. A lane's
// place among its four then decides its group. Zero points and minimums are added apart, times each group's sum of a.
#pragma once

#include "cpu/kernels/quantized.hpp"
#include "cpu/kernels/special_job.hpp"

namespace kreg::cpu {
inline namespace KREG_HOST_LEVEL {

class QuantizedRows {
 public:
  // `left` holds this range of the rows, and zeros up to a multiple of KREG_TILED_DEPTH.
  QuantizedRows(const QuantizedWeights& weights, FewRowsScratch& scratch, const float* left, int64_t pitch,
                int64_t rows, Range depth)
      : weights_(weights), scratch_(scratch), left_(left), pitch_(pitch), rows_(rows), depth_(depth) {}

  // The columns start a strip, and `sums` has room for whole ones.
  void add_product(float* sums, int64_t sums_pitch, Range columns) {
    sum_groups();
    weights_.with_codes([&]<class Codes>(Codes codes) {
      permute_rows<Codes::bits>();
      for (int64_t j = 0; j < columns.count; j += strip) {
        weights_.read_groups(scratch_.scales, scratch_.offsets, strip, columns.begin + j, groups_);
        for (int64_t row = 0; row < rows_; ++row) {
          add_offsets(sums + row * sums_pitch + j, scratch_.group_sums[row]);
          add_strip(codes, sums + row * sums_pitch + j, scratch_.permuted[row], columns.begin + j);
        }
      }
    });
  }

 private:
  static constexpr int width = lanes<float>;
  static constexpr int strip = KREG_TILED_COLUMNS;
  static constexpr int step = QuantizedWeights::step;
  static constexpr int pair_words = QuantizedWeights::pair_words;

  [[nodiscard]] int64_t padded_depth() const { return kreg_tiled_depth(depth_.count); }

  void sum_groups() {
    const int64_t size = weights_.group_size();
    groups_.begin = depth_.begin / size;
    groups_.count = ceil_div(depth_.end(), size) - groups_.begin;
    for (int64_t group = 0, l = 0; group < groups_.count; ++group) {
      const bool is_last = group == groups_.count - 1;
      const int64_t end = is_last ? padded_depth() : (groups_.begin + group + 1) * size - depth_.begin;
      for (int64_t row = 0; row < rows_; ++row) {
        Floats sum{};
        for (int64_t i = l; i < end; i += width) sum += load(left_ + row * pitch_ + i);
        scratch_.group_sums[row][group] = sum_of_lanes<float>(sum);
      }
      for (; l < end; l += step) scratch_.group_of_step[l / step] = static_cast<int>(group);
    }
  }

  // Within each block, into [a column's codes in a word][word].
  template <int bits>
  void permute_rows() {
    constexpr int depth = block_depth(bits);
    for (int64_t row = 0; row < rows_; ++row) {
      for (int64_t l = 0; l < padded_depth(); l += depth) {
        const float* from = left_ + row * pitch_ + l;
        float* to = scratch_.permuted[row] + l;
#pragma GCC unroll 64
        for (int i = 0; i < depth; ++i) {
          const int64_t bit = kreg_tiled_index(bits, depth, 0, i) * bits;
          to[bit % 32 / (2 * bits) * pair_words + bit / 32] = from[i];
        }
      }
    }
  }

  void add_offsets(float* sums, const float* group_sums) const {
    for (int j = 0; j < strip; j += width) {
      Floats sum = load(sums + j);
      for (int64_t group = 0; group < groups_.count; ++group) {
        sum += group_sums[group] * load(scratch_.offsets + group * strip + j);
      }
      store(sums + j, sum);
    }
  }

  // For each column, the scales of a thread's four words in the block that starts at l.
  template <int bits>
  KREG_ALWAYS_INLINE void spread_scales(float (&to)[4][strip], int64_t l) const {
    KREG_UNROLL
    for (int j = 0; j < strip; j += width) {
      Floats words[4];
      KREG_UNROLL
      for (int word = 0; word < 4; ++word) {
        words[word] = load(scratch_.scales + scratch_.group_of_step[l / step + word * 4 / bits] * strip + j);
      }
      transpose_quads<float>(words);
      KREG_UNROLL
      for (int i = 0; i < 4; ++i) store(to[i] + j, words[i]);
    }
  }

  template <class Codes>
  [[gnu::noinline]] void add_strip(Codes codes, float* sums, const float* row, int64_t column) const {
    constexpr int bits = Codes::bits;
    constexpr int per_word = 16 / bits;  // of each column's codes
    constexpr int lead = 4 * KREG_TILED_BLOCK_BYTES / sizeof(uint32_t);
    const uint32_t* block = weights_.words_at<bits>(column, depth_.begin);
    Floats dots[strip]{};
    for (int64_t l = 0; l < depth_.count; l += block_depth(bits), block += KREG_TILED_BLOCK_BYTES / sizeof(uint32_t)) {
      alignas(line_bytes) float scales[4][strip];
      spread_scales<bits>(scales, l);
      asm("" : "+m"(scales));  // loads repeat them for free, where shuffles would not
      for (int word = 0; word < pair_words; word += width) {
        Floats factors[per_word];
        KREG_UNROLL
        for (int i = 0; i < per_word; ++i) factors[i] = load(row + l + i * pair_words + word);
        KREG_UNROLL
        for (int j = 0; j < strip; ++j) {
          const uint32_t* from = block + j / 2 * pair_words + word;
          if (j % 2 == 0) __builtin_prefetch(from + lead);
          const Words words = load(from);
          Floats dot = factors[0] * codes(words, j % 2 * bits);
          KREG_UNROLL
          for (int i = 1; i < per_word; ++i) dot += factors[i] * codes(words, (2 * i + j % 2) * bits);
          dots[j] += dot * repeat_quad(scales[j % 4] + j / 4 * 4);
        }
      }
    }
    KREG_UNROLL
    for (int j = 0; j < strip; ++j) sums[j] += sum_of_lanes<float>(dots[j]);
  }

  const QuantizedWeights& weights_;
  FewRowsScratch& scratch_;
  const float* left_;
  int64_t pitch_;
  int64_t rows_;
  Range depth_;
  Range groups_;
};

}  // namespace KREG_HOST_LEVEL
}  // namespace kreg::cpu
