// Reads and writes a run: a few neighbouring columns of one row, in a type and layout known only at run time.
#pragma once

#include "common/device/epilogue/params.hpp"
#include "common/device/ptx/convert.cuh"
#include "common/device/ptx/ptx.cuh"

namespace kreg {

struct RunPlace {
  BatchIndex batch;
  RowIndex row;
  int column;
  int count;  // how many of its columns exist
};

// Moves the bits of a run's elements, each in a Word of its own: 32 bits, or 64 beside f64 sums.
template <class Word>
class RunAccess {
 public:
  static constexpr int length = run_bytes / sizeof(Word);
  using Words = Vector<Word, length>;

  KREG_DEVICE RunAccess(const Tensor& tensor, const RunPlace& place) : RunAccess(tensor, tensor.data, place) {}

  // Of other memory, which is laid out as the tensor is.
  KREG_DEVICE RunAccess(const Tensor& tensor, void* data, const RunPlace& place)
      : tensor_(tensor),
        data_(data),
        place_(place),
        width_(width_of(tensor.type)),
        first_offset_(tensor.view.row_offset(place.batch, place.row) + tensor.view.column_offset(place.column)) {}

  // Bits above an element's width are unspecified, as are elements past `count`.
  KREG_DEVICE Words load() const {
    Words words{};
    if (const char* address = packed_address()) {
      for_width([&](auto width) { words = unpack<width()>(*reinterpret_cast<const Packed<width()>*>(address)); });
    } else {
      for_width([&](auto width) {
        for_each_element([&](int i, int64_t offset) { words[i] = load_element<width()>(offset); });
      });
    }
    return words;
  }

  KREG_DEVICE void store(const Words& words) const {
    if (char* address = packed_address()) {
      for_width([&](auto width) { *reinterpret_cast<Packed<width()>*>(address) = pack<width()>(words); });
    } else {
      for_width([&](auto width) {
        for_each_element([&](int i, int64_t offset) { store_element<width()>(offset, words[i]); });
      });
    }
  }

 private:
  static constexpr int word_bits = sizeof(Word) * 8;

  template <int Width>
  using Packed = Vector<Word, length * Width / word_bits>;

  template <class Body>
  KREG_DEVICE void for_width(Body body) const {
    if (width_ == word_bits) {
      body(std::integral_constant<int, word_bits>{});
    } else if (word_bits == 64 || width_ == 16) {
      body(std::integral_constant<int, word_bits / 2>{});
    } else if constexpr (word_bits == 32) {
      if (width_ == 8) {
        body(std::integral_constant<int, 8>{});
      } else {
        body(std::integral_constant<int, 4>{});
      }
    }
  }

  // One offset at a time, since all of a run's would take 16 registers.
  template <class Body>
  KREG_DEVICE void for_each_element(Body body) const {
    const View& view = tensor_.view;
    const int last_in_block = static_cast<int>((1U << view.block_shift) - 1);
    const int64_t to_next_block = view.block_stride - last_in_block * view.column_stride;
    int64_t offset = first_offset_;
#pragma unroll
    for (int i = 0; i < length; ++i) {
      if (i < place_.count) body(i, offset);
      offset += ((place_.column + i + 1) & last_in_block) == 0 ? to_next_block : view.column_stride;
    }
  }

  // The run's address if it can move in whole vectors, else null.
  KREG_DEVICE char* packed_address() const {
    const int64_t bit = first_offset_ * width_;
    char* address = static_cast<char*>(data_) + (bit >> 3);
    const int alignment = min(length * width_ / 8, 16);
    const bool aligned = (bit & 7) == 0 && (reinterpret_cast<uintptr_t>(address) & (alignment - 1)) == 0;
    return aligned && place_.count == length && tensor_.view.contiguous(place_.column, length) ? address : nullptr;
  }

  template <int Width>
  static KREG_DEVICE Words unpack(Packed<Width> packed) {
    Words words;
#pragma unroll
    for (int i = 0; i < length; ++i) words[i] = packed[i * Width / word_bits] >> (i * Width % word_bits);
    return words;
  }

  template <int Width>
  static KREG_DEVICE Packed<Width> pack(const Words& words) {
    constexpr Word mask = ~Word{0} >> (word_bits - Width);
    Packed<Width> packed{};
#pragma unroll
    for (int i = 0; i < length; ++i) packed[i * Width / word_bits] |= (words[i] & mask) << (i * Width % word_bits);
    return packed;
  }

  template <int Width>
  KREG_DEVICE Word load_element(int64_t offset) const {
    const auto* elements = static_cast<const Unsigned<Width>*>(data_);
    if constexpr (Width == 4) {
      return elements[offset >> 1] >> (offset & 1) * 4;
    } else {
      return elements[offset];
    }
  }

  template <int Width>
  KREG_DEVICE void store_element(int64_t offset, Word bits) const {
    if constexpr (Width == 4) {
      // The other half of the byte may be another thread's.
      const uintptr_t nibble = reinterpret_cast<uintptr_t>(data_) * 2 + offset;
      const uintptr_t word = nibble / 8 * 4;
      const uint32_t shift = nibble % 8 * 4;
      asm volatile("red.global.and.b32 [%0], %1; red.global.or.b32 [%0], %2;" ::"l"(word), "r"(~(0xfU << shift)),
                   "r"((bits & 0xfU) << shift)
                   : "memory");
    } else {
      static_cast<Unsigned<Width>*>(data_)[offset] = static_cast<Unsigned<Width>>(bits);
    }
  }

  const Tensor& tensor_;
  void* data_;
  const RunPlace& place_;
  int width_;
  int64_t first_offset_;
};

template <class Out, class In, int N, class Function>
KREG_DEVICE Vector<Out, N> transformed(const Vector<In, N>& in, Function function) {
  Vector<Out, N> out;
#pragma unroll
  for (int i = 0; i < N; ++i) out[i] = function(in[i]);
  return out;
}

template <class T>
using Run = Vector<T, run_bytes / sizeof(T)>;

KREG_DEVICE Run<float> decode(kreg_type type, const Run<uint32_t>& words) {
  switch (type) {
    case KREG_TYPE_F32:
    case KREG_TYPE_TF32: return transformed<float>(words, to_float<KREG_TYPE_F32>);
    case KREG_TYPE_F16: return transformed<float>(words, to_float<KREG_TYPE_F16>);
    case KREG_TYPE_BF16: return transformed<float>(words, to_float<KREG_TYPE_BF16>);
    case KREG_TYPE_E4M3: return transformed<float>(words, to_float<KREG_TYPE_E4M3>);
    case KREG_TYPE_E5M2: return transformed<float>(words, to_float<KREG_TYPE_E5M2>);
    default:
      return transformed<float>(words, [width = width_of(type), is_signed = is_signed_integer(type)](uint32_t bits) {
        return static_cast<float>(to_integer(bits, width, is_signed));
      });
  }
}

KREG_DEVICE Run<double> decode(kreg_type type, const Run<uint64_t>& words) {
  return transformed<double>(words, [type](uint64_t bits) {
    return type == KREG_TYPE_F64 ? __longlong_as_double(bits) : double{__uint_as_float(static_cast<uint32_t>(bits))};
  });
}

// NaN converts to 0 before the zero point is added.
KREG_DEVICE uint32_t quantize(float value, const Quantizer& quantizer) {
  return max(quantizer.lowest, min(__float2int_rn(value), quantizer.highest)) + quantizer.zero;
}

// To s32, where a value past the type's range may come back into it with the zero point.
KREG_DEVICE uint32_t quantize_wide(float value, const Quantizer& quantizer) {
  constexpr float far = 0x1p33F;
  const int64_t whole = isnan(value) ? 0 : __float2ll_rn(fminf(fmaxf(value, -far), far));
  return static_cast<uint32_t>(max(int64_t{INT32_MIN}, min(whole + quantizer.zero, int64_t{INT32_MAX})));
}

KREG_DEVICE Run<uint32_t> encode(kreg_type type, const Quantizer& quantizer, const Run<float>& values) {
  switch (type) {
    case KREG_TYPE_F32: return transformed<uint32_t>(values, from_float<KREG_TYPE_F32>);
    case KREG_TYPE_F16: return transformed<uint32_t>(values, from_float<KREG_TYPE_F16>);
    case KREG_TYPE_BF16: return transformed<uint32_t>(values, from_float<KREG_TYPE_BF16>);
    case KREG_TYPE_TF32: return transformed<uint32_t>(values, from_float<KREG_TYPE_TF32>);
    case KREG_TYPE_E4M3: return transformed<uint32_t>(values, from_float<KREG_TYPE_E4M3>);
    case KREG_TYPE_E5M2: return transformed<uint32_t>(values, from_float<KREG_TYPE_E5M2>);
    case KREG_TYPE_S32:
      return transformed<uint32_t>(values, [&](float value) { return quantize_wide(value, quantizer); });
    default: return transformed<uint32_t>(values, [&](float value) { return quantize(value, quantizer); });
  }
}

KREG_DEVICE Run<uint64_t> encode(kreg_type type, const Quantizer&, const Run<double>& values) {
  return transformed<uint64_t>(values, [type](double value) {
    return type == KREG_TYPE_F64 ? static_cast<uint64_t>(__double_as_longlong(value))
                                 : uint64_t{__float_as_uint(static_cast<float>(value))};
  });
}

}  // namespace kreg
