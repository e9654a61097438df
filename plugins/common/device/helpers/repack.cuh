#pragma once

#include "common/device/helpers/rows.hpp"
#include "common/device/ptx/convert.cuh"
#include "common/device/ptx/ptx.cuh"

namespace kreg {

// Each thread makes one 16-byte unit of the packed copy.
template <NoConfig>
struct Repack {
  using Params = RepackParams;
  static constexpr int threads = helper_threads;
  static constexpr int min_blocks = 4;

  using Unit = Vector<uint32_t, 4>;

  struct Source {
    int64_t row_offset;
    int column;       // the unit's first, in the packed row
    bool second_row;  // of a complex block
  };

  static KREG_DEVICE void run(const Params& params) {
    const uint32_t thread = blockIdx.x * threads + threadIdx.x;
    // Two threads stay side by side in either order, so that they write a whole sector.
    const int pair = thread / 2;
    const Divisor::Result inner = (params.down_columns ? params.rows : params.unit_pairs_per_row).divide(pair);
    const Divisor::Result outer =
        (params.down_columns ? params.unit_pairs_per_row : params.rows).divide(inner.quotient);
    const int row = params.down_columns ? inner.remainder : outer.remainder;
    const int unit = (params.down_columns ? outer.remainder : inner.remainder) * 2 + thread % 2;
    const Divisor::Result batch = params.inner_batches.divide(outer.quotient);
    const int blocks = params.complex == ComplexForm::blocks ? 1 : 0;
    const int bits = width_of(params.from.type);
    const Source source{
        params.from.view.row_offset({batch.quotient, batch.remainder}, params.row_radix.split(row >> blocks)),
        unit * (bits == 4 ? 16 : 128 / bits), (row & blocks) != 0};
    wait_for_prior_grid();
    if (thread >= params.units) return;

    Unit packed;
    switch (bits) {
      case 1: packed = make_unit<1, 1>(params, source); break;
      case 4: packed = make_unit<4, 8>(params, source); break;
      case 8: packed = make_unit<8, 8>(params, source); break;
      case 16: packed = make_unit<16, 16>(params, source); break;
      case 32: packed = make_unit<32, 32>(params, source); break;
      default: packed = make_unit<64, 64>(params, source); break;
    }
    const int packed_row = outer.quotient * params.rows.value() + row;
    static_cast<Unit*>(params.to)[packed_row * params.unit_pairs_per_row.value() * 2 + unit] = packed;
  }

  template <int Bits, int PackedBits>
  static KREG_DEVICE Unit make_unit(const Params& params, const Source& source) {
    constexpr int count = 128 / PackedBits;
    const View& view = params.from.view;
    const auto address = reinterpret_cast<uintptr_t>(params.from.data);
    const int64_t bit = (source.row_offset + view.column_offset(source.column)) * Bits + address % 4 * 8;
    const int shift = bit & 31;

    // A misaligned unit is cut from whole words, which must not reach past either end of the row.
    const int margin = shift == 0 ? 0 : ceil_div(32, Bits);
    Unit unit =
        params.complex == ComplexForm::none && view.contiguous(source.column, count) && source.column >= margin &&
                source.column <= params.columns - count - margin
            ? cut<count * Bits / 32>(static_cast<const char*>(params.from.data) - address % 4 + (bit >> 5) * 4, shift)
            : gather<Bits, count>(params, source);
    if constexpr (Bits == 4) unit = widen(unit, is_signed_integer(params.from.type));
    return unit;
  }

  template <int Words>
  static KREG_DEVICE Unit cut(const char* address, int shift) {
    uint32_t words[Words + 1] = {};
#pragma unroll
    for (int i = 0; i <= Words; ++i) {
      if (i < Words || shift != 0) words[i] = reinterpret_cast<const uint32_t*>(address)[i];
    }
    Unit unit{};
#pragma unroll
    for (int i = 0; i < Words; ++i) unit[i] = __funnelshift_r(words[i], words[i + 1], shift);
    return unit;
  }

  template <int Bits>
  static KREG_DEVICE Unsigned<Bits> element(const Params& params, const Source& source, int column) {
    using Element = Unsigned<Bits>;
    const auto* elements = static_cast<const Element*>(params.from.data);
    if (column >= params.columns) return 0;
    if (Bits >= 16 && params.complex != ComplexForm::none) {
      const bool imaginary = (column % 2 != 0) != source.second_row;
      const bool negated = params.complex == ComplexForm::blocks && !source.second_row;
      const Element sign = imaginary && negated != params.conjugate ? Element{1} << (Bits - 1) : 0;
      return sign ^ elements[source.row_offset + params.from.view.column_offset(column / 2) +
                             (imaginary ? params.imaginary_offset : 0)];
    }
    const int64_t offset = source.row_offset + params.from.view.column_offset(column);
    if constexpr (Bits < 8) {
      return elements[offset * Bits >> 3] >> (offset * Bits & 7) & ((1 << Bits) - 1);
    } else {
      return elements[offset];
    }
  }

  template <int Bits, int Count>
  static KREG_DEVICE Unit gather(const Params& params, const Source& source) {
    using Word = Unsigned<(Bits > 32 ? 64 : 32)>;
    constexpr int per_word = sizeof(Word) * 8 / Bits;
    Vector<Word, sizeof(Unit) / sizeof(Word)> words{};
#pragma unroll
    for (int word = 0; word < Count / per_word; ++word) {
#pragma unroll 4
      for (int i = 0; i < per_word; ++i) {
        words[word] |= Word{element<Bits>(params, source, source.column + word * per_word + i)} << i * Bits;
      }
    }
    return reinterpret_cast<const Unit&>(words);
  }

  // The 16 nibbles of the first two words, as bytes.
  static KREG_DEVICE Unit widen(const Unit& nibbles, bool is_signed) {
    Unit bytes;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t word = nibbles[i / 2];
      bytes[i] = __byte_perm(word, word >> 4, i % 2 == 0 ? 0x5140 : 0x7362) & 0x0f0f0f0f;
      if (is_signed) bytes[i] |= (bytes[i] & 0x08080808) * 0x1e;
    }
    return bytes;
  }
};

}  // namespace kreg
