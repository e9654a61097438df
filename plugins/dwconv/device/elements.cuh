#pragma once

#include "common/device/ptx/convert.cuh"
#include "common/device/ptx/ptx.cuh"
#include "dwconv/device/params.hpp"

namespace kreg::dwconv {

template <kreg_type Type>
using Element = Unsigned<kreg_type_bits(Type)>;

// Makes the compiler keep a value in a register, where it would otherwise work it out again inside a hot loop.
template <class T>
KREG_DEVICE T pinned(T value) {
  if constexpr (sizeof(T) == 8) {
    asm volatile("" : "+l"(value));
  } else {
    asm volatile("" : "+r"(value));
  }
  return value;
}

// Calls `body(i, first + i * stride)` for each set bit i of `present`, on global memory. The running address costs two
// instructions an access; left to itself, the compiler spends six.
template <int Count, class T, class Body>
KREG_DEVICE void for_each_present(T* first, int stride, uint32_t present, Body body) {
#pragma unroll
  for (int i = 0; i < Count; ++i, first += stride) {
    first = pinned(first);
    __builtin_assume(__isGlobal(first));
    if ((present >> i & 1) != 0) body(i, first);
  }
}

// N neighbouring elements as they are stored, which move as one access.
template <kreg_type Type, int N>
struct Packed {
  static constexpr int bits = kreg_type_bits(Type);
  static constexpr int per_word = N * bits < 32 ? N : 32 / bits;
  using Word = Unsigned<per_word * bits>;  // in memory; in a register, a narrow one would be paired with another
  using Stored = Vector<Word, N / per_word>;

  uint32_t words[N / per_word];

  static KREG_DEVICE Packed load(const void* data, int64_t offset = 0) {
    const Stored stored = *reinterpret_cast<const Stored*>(static_cast<const Element<Type>*>(data) + offset);
    Packed packed;
#pragma unroll
    for (int i = 0; i < N / per_word; ++i) packed.words[i] = stored[i];
    return packed;
  }

  KREG_DEVICE void store(void* data, int64_t offset = 0) const {
    Stored stored;
#pragma unroll
    for (int i = 0; i < N / per_word; ++i) stored[i] = static_cast<Word>(words[i]);
    *reinterpret_cast<Stored*>(static_cast<Element<Type>*>(data) + offset) = stored;
  }

  // The bits above the element's are unspecified.
  KREG_DEVICE uint32_t bits_of(int index) const { return words[index / per_word] >> (index % per_word * bits); }
  KREG_DEVICE float operator[](int index) const { return to_float<Type>(bits_of(index)); }
};

template <kreg_type Type>
KREG_DEVICE float load_float(const void* data, int64_t offset) {
  return Packed<Type, 1>::load(data, offset)[0];
}

// Whether 0 <= index < size.
KREG_DEVICE bool within(int index, int size) { return static_cast<uint32_t>(index) < static_cast<uint32_t>(size); }

// The block reads `count` neighbouring elements, several at a time, and calls `use(index, bits)` for each.
template <kreg_type Type, class Use>
KREG_DEVICE void for_each_element(const void* data, int64_t offset, int count, Use use) {
  constexpr int batch = 8;
  const auto* elements = static_cast<const Element<Type>*>(data) + offset;
  const int threads = blockDim.x;
#pragma unroll 1
  for (int first = threadIdx.x; first < count; first += batch * threads) {
    uint32_t bits[batch];
#pragma unroll
    for (int i = 0; i < batch; ++i) bits[i] = elements[static_cast<uint32_t>(min(first + i * threads, count - 1))];
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      if (first + i * threads < count) use(first + i * threads, bits[i]);
    }
  }
}

}  // namespace kreg::dwconv
