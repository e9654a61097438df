// Copies a convolution's inputs into channels-last form: from any layout, with padding written out, 4-bit types
// widened, complex filters as real blocks, or a filter transposed.
#pragma once

#include "common/device/ptx/ptx.cuh"
#include "conv/params/helpers.hpp"

namespace kreg {

template <NoConfig>
class Rearrange {
 public:
  using Params = RearrangeParams;
  static constexpr int threads = helper_threads;
  static constexpr int min_blocks = 4;

  static KREG_DEVICE void run(const Params& params) {
    const bool second = blockIdx.x >= params.jobs[0].blocks;
    const CopyJob& job = params.jobs[second ? 1 : 0];
    // Backwards, so that the copy ends where the product starts, and L2 still holds that.
    const int block = (second ? gridDim.x : params.jobs[0].blocks) - 1 - blockIdx.x;
    wait_for_prior_grid();
    switch (job.method) {
      case CopyMethod::gather: return choose_gather(job, block);
      case CopyMethod::regroup: return job.element_bits == 4 ? regroup<true>(job, block) : regroup<false>(job, block);
      case CopyMethod::transpose: return choose_transpose(job, block);
    }
  }

 private:
  using Unit = Vector<uint32_t, 4>;

  static KREG_DEVICE void choose_gather(const CopyJob& job, int block) {
    const int piece_bits = job.element_bits * job.gathering.piece_elements;
    if (job.element_bits == 4) {
      if (piece_bits == 64) return gather<64, true>(job, block);
      return piece_bits == 32 ? gather<32, true>(job, block) : gather<4, true>(job, block);
    }
    if (job.gathering.regular) {
      if (piece_bits == 8) return gather_regular<8>(job, block);
      return piece_bits == 16 ? gather_regular<16>(job, block) : gather_regular<32>(job, block);
    }
    switch (piece_bits) {
      case 8: return gather<8, false>(job, block);
      case 16: return gather<16, false>(job, block);
      case 32: return gather<32, false>(job, block);
      case 64: return gather<64, false>(job, block);
      default: return gather<128, false>(job, block);
    }
  }

  static KREG_DEVICE void choose_transpose(const CopyJob& job, int block) {
    const int vector = job.transposition.vector;
    if (job.element_bits == 8) {
      return vector == 4 ? transpose<uint8_t, 4>(job, block) : transpose<uint8_t, 1>(job, block);
    }
    if (job.element_bits == 32) {
      return vector == 4 ? transpose<uint32_t, 4>(job, block) : transpose<uint32_t, 1>(job, block);
    }
    if (vector == 8) return transpose<uint16_t, 8>(job, block);
    return vector == 4 ? transpose<uint16_t, 4>(job, block) : transpose<uint16_t, 1>(job, block);
  }

  // The source's lines are the first to leave L2, which is better spent on the copy.
  template <class T>
  static KREG_DEVICE T load_once(const T* address) {
    using Bits =
        std::conditional_t<sizeof(T) == 16, uint4, std::conditional_t<sizeof(T) == 8, uint2, Unsigned<sizeof(T) * 8>>>;
    const Bits bits = __ldcs(reinterpret_cast<const Bits*>(address));
    T value;
    memcpy(&value, &bits, sizeof value);
    return value;
  }

  // `fetch` gives a unit of the copy by its number.
  template <int Count, class Fetch>
  static KREG_DEVICE void copy_units(const CopyJob& job, int block, Fetch fetch) {
    const int first = block * Count * threads + threadIdx.x;
    Unit units[Count];
#pragma unroll
    for (int i = 0; i < Count; ++i) units[i] = fetch(min(first + i * threads, job.items - 1));
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      if (first + i * threads < job.items) static_cast<Unit*>(job.to)[first + i * threads] = units[i];
    }
  }

  template <bool Widen>
  static KREG_DEVICE void regroup(const CopyJob& job, int block) {
    using Piece = Vector<uint32_t, Widen ? 2 : 4>;
    copy_units<CopyJob::whole_units_per_thread>(job, block, [&](int number) {
      const Piece piece = load_once(static_cast<const Piece*>(job.from) + job.regrouping.source_unit(number));
      if constexpr (Widen) {
        return widen({{piece[0], piece[1]}}, job.is_signed);
      } else {
        return piece;
      }
    });
  }

  template <int Bits>
  static KREG_DEVICE void gather_regular(const CopyJob& job, int block) {
    constexpr int elements = 128 / Bits;
    using Element = Unsigned<Bits>;
    const Gathering& gathering = job.gathering;
    copy_units<1>(job, block, [&](int number) {
      const Divisor::Result place = gathering.units_per_line.divide(number);
      const Gathering::Anchor anchor = gathering.anchor(gathering.line(place.quotient), place.remainder * elements);
      Unit unit{};
#pragma unroll
      for (int i = 0; i < elements; ++i) {
        const Gathering::Piece piece = gathering.neighbour(anchor, i);
        const uint32_t bits =
            load_if<Bits>(piece.fill == Gathering::Fill::source, static_cast<const Element*>(job.from) + piece.offset) |
            (piece.fill == Gathering::Fill::padding ? static_cast<Element>(gathering.padding_word) : 0);
        unit[i * Bits / 32] |= bits << i * Bits % 32;
      }
      return unit;
    });
  }

  template <int PieceBits, bool Widen>
  static KREG_DEVICE void gather(const CopyJob& job, int block) {
    constexpr int count = PieceBits * (Widen ? 2 : 1) == 128 ? CopyJob::whole_units_per_thread : 1;
    copy_units<count>(job, block, [&](int number) { return gather_unit<PieceBits, Widen>(job, number); });
  }

  template <int PieceBits, bool Widen>
  static KREG_DEVICE Unit gather_unit(const CopyJob& job, int number) {
    constexpr int packed_bits = PieceBits * (Widen ? 2 : 1);
    constexpr int pieces = 128 / packed_bits;
    const Gathering& gathering = job.gathering;
    const Divisor::Result place = gathering.units_per_line.divide(number);
    const Gathering::Source line = gathering.line(place.quotient);

    Unit unit{};
#pragma unroll 4
    for (int i = 0; i < pieces; ++i) {
      const Gathering::Piece piece = gathering.piece(line, (place.remainder * pieces + i) * gathering.piece_elements);
      Unit words;
      for (uint32_t& word : words.values) word = piece.fill == Gathering::Fill::padding ? gathering.padding_word : 0;
      if (piece.fill == Gathering::Fill::source) words = load_piece<PieceBits, Widen>(job, piece.offset);
      if (packed_bits == 64 && gathering.block_axis != Gathering::none) {
        words = line.second_row ? Unit{{words[1], words[0]}} : Unit{{words[0], words[1] ^ 0x80000000U}};
      }
      unit = shifted_in<packed_bits>(unit, words);
    }
    return unit;
  }

  // Moves `unit` down by `Bits`, and fills its top with the lowest bits of `piece`.
  template <int Bits>
  static KREG_DEVICE Unit shifted_in(const Unit& unit, const Unit& piece) {
    const auto word = [&](int index) { return index < 4 ? unit[index] : piece[index - 4]; };
    Unit result;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      result[i] = Bits < 32 ? __funnelshift_r(word(i), word(i + 1), Bits) : word(i + Bits / 32);
    return result;
  }

  template <int PieceBits, bool Widen>
  static KREG_DEVICE Unit load_piece(const CopyJob& job, int64_t offset) {
    const char* address = static_cast<const char*>(job.from) + (offset * job.element_bits >> 3);
    Unit words{};
    if constexpr (PieceBits <= 32) {
      words[0] = *reinterpret_cast<const Unsigned<PieceBits>*>(address) >> (PieceBits == 4 ? (offset & 1) * 4 : 0);
    } else if constexpr (PieceBits == 64) {
      const uint2 pair = *reinterpret_cast<const uint2*>(address);
      words = {{pair.x, pair.y}};
    } else {
      words = *reinterpret_cast<const Unit*>(address);
    }
    return Widen ? widen(words, job.is_signed) : words;
  }

  // The 16 nibbles of the first two words, as bytes.
  static KREG_DEVICE Unit widen(const Unit& nibbles, bool is_signed) {
    const uint32_t sign_spread = is_signed ? 0x1e : 0;
    Unit bytes;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t low = __byte_perm(nibbles[i / 2], nibbles[i / 2] >> 4, i % 2 == 0 ? 0x5140 : 0x7362) & 0x0f0f0f0f;
      bytes[i] = low | (low & 0x08080808) * sign_spread;
    }
    return bytes;
  }

  // A thread turns one unit's rows by `Columns` columns around in its registers. A warp then reads eight vectors side
  // by side from each row, and writes 64 bytes of each line.
  template <class Element, int Columns>
  static KREG_DEVICE void transpose(const CopyJob& job, int block) {
    constexpr int rows = unit_bytes / sizeof(Element);
    constexpr int block_units = Transposition::block_units;
    const Transposition& shape = job.transposition;
    const Divisor::Result place = shape.blocks_per_line.divide(block);
    const int unit = place.remainder * block_units + threadIdx.x % block_units;
    const int vector = place.quotient * (threads / block_units) + threadIdx.x / block_units;
    if (unit >= shape.units_per_line || vector >= job.items) return;

    const Divisor::Result matrix = shape.vectors_per_row.divide(vector);
    const Element* from =
        static_cast<const Element*>(job.from) + (times(matrix.quotient, shape.rows) + unit * rows) * shape.columns +
        (Columns == 1 ? shape.sampling.source_pixel(matrix.remainder) : times(matrix.remainder, Columns));
    constexpr int bits = sizeof(Element) * 8;
    using Row = Vector<Unsigned<(bits * Columns < 32 ? bits : 32)>, ceil_div(bits * Columns, 32)>;
    Row loaded[rows];
#pragma unroll
    for (int row = 0; row < rows; ++row, from += shape.columns) {
      loaded[row] = {};
      if (unit * rows + row < shape.rows) loaded[row] = load_once(reinterpret_cast<const Row*>(from));
    }

    Unit* to = static_cast<Unit*>(job.to) + times(vector, Columns) * shape.units_per_line + unit;
#pragma unroll
    for (int column = 0; column < Columns; ++column, to += shape.units_per_line) {
      // Joins this column's element of two rows, in the lowest bytes.
      const auto pair = [&](int row) {
        const int byte = column * bits / 8 % 4;
        const int selector = bits == 8 ? 0x40 + byte * 0x11 : 0x5410 + byte * 0x1111;
        return __byte_perm(loaded[row][column * bits / 32], loaded[row + 1][column * bits / 32], selector);
      };
      Unit line;
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        if constexpr (bits == 8) line[word] = __byte_perm(pair(word * 4), pair(word * 4 + 2), 0x5410);
        if constexpr (bits == 16) line[word] = pair(word * 2);
        if constexpr (bits == 32) line[word] = loaded[word][column];
      }
      *to = line;
    }
  }
};

}  // namespace kreg
