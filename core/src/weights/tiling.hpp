// Moves the codes of a strip between the tiled layout and a byte for each.
#pragma once

#include <kreg/quantized.h>
#include <kreg/weights.h>

#include <array>
#include <vector>

namespace kreg::core {

class StripCodes {
 public:
  explicit StripCodes(const kreg_weights& form)
      : bits_(kreg_type_bits(form.b_type)),
        depth_(kreg_tiled_depth(form.k)),
        pitch_(depth_ | KREG_TILED_DEPTH),  // an odd count of cache lines, so that the columns use different sets
        codes_(KREG_TILED_COLUMNS * pitch_) {
    for (int64_t column = 0; column < KREG_TILED_COLUMNS; ++column) {
      for (int64_t depth = 0; depth < KREG_TILED_DEPTH; ++depth) {
        places_.at(kreg_tiled_index(bits_, form.k, column, depth)) = column * pitch_ + depth;
      }
    }
  }

  // Padding is 0 until it is written.
  uint8_t* column(int64_t index) { return &codes_[index * pitch_]; }
  [[nodiscard]] int64_t tiled_bytes() const { return kreg_tiled_bytes(bits_, KREG_TILED_COLUMNS, depth_); }

  void write_tiled(uint8_t* __restrict bytes) const {
    for (int64_t first = 0; first < depth_; first += KREG_TILED_DEPTH) {
      const uint8_t* const codes = &codes_[first];
      if (bits_ == 8) {
        for (const int64_t place : places_) *bytes++ = codes[place];
      } else {
        for (size_t i = 0; i < places_.size(); i += 2) *bytes++ = codes[places_[i]] | codes[places_[i + 1]] << 4;
      }
    }
  }

  void read_tiled(const uint8_t* bytes) {
    for (int64_t first = 0; first < depth_; first += KREG_TILED_DEPTH) {
      uint8_t* const __restrict codes = &codes_[first];
      if (bits_ == 8) {
        for (const int64_t place : places_) codes[place] = *bytes++;
      } else {
        for (size_t i = 0; i < places_.size(); i += 2, ++bytes) {
          codes[places_[i]] = *bytes & 15;
          codes[places_[i + 1]] = *bytes >> 4;
        }
      }
    }
  }

 private:
  int bits_;
  int64_t depth_;
  int64_t pitch_;
  std::vector<uint8_t> codes_;
  // Where in `codes_` each of the strip's first codes belongs. The pattern repeats with each KREG_TILED_DEPTH.
  std::array<int64_t, size_t{KREG_TILED_COLUMNS} * KREG_TILED_DEPTH> places_{};
};

}  // namespace kreg::core
