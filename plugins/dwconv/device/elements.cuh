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
    if ((present & 1U << i) != 0) body(i, first);
  }
}

// Of `count` places that lie `spacing` apart from 0 on, a bit for each that is below `end`.
KREG_DEVICE uint32_t places_below(int end, const Divisor& spacing, int count) {
  return (1U << min(spacing.divide(max(end, 0) + spacing.value() - 1).quotient, count)) - 1;
}

// The same from `first` on, for each that lies in an axis of this size.
KREG_DEVICE uint32_t places_within(int first, int size, const Divisor& spacing, int count) {
  return places_below(size - first, spacing, count) & ~places_below(-first, spacing, count);
}

template <kreg_type Type>
KREG_DEVICE float half_of(uint32_t word, int half) {
  float value;
  if (Type == KREG_TYPE_F16 && half == 0)
    asm("{ .reg .b16 l; cvt.u16.u32 l, %1; cvt.f32.f16 %0, l; }" : "=f"(value) : "r"(word));
  if (Type == KREG_TYPE_F16 && half == 1)
    asm("{ .reg .b16 l, h; mov.b32 {l, h}, %1; cvt.f32.f16 %0, h; }" : "=f"(value) : "r"(word));
  if (Type == KREG_TYPE_BF16 && half == 0) asm("shl.b32 %0, %1, 16;" : "=f"(value) : "r"(word));
  if (Type == KREG_TYPE_BF16 && half == 1) asm("and.b32 %0, %1, 0xffff0000;" : "=f"(value) : "r"(word));
  return value;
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

  // One instruction of the same form for either 16-bit type, so that their kernels' PTX compresses as one.
  KREG_DEVICE float operator[](int index) const {
    if constexpr (bits == 16) {
      return half_of<Type>(words[index / per_word], index % per_word);
    } else {
      return to_float<Type>(bits_of(index));
    }
  }
};

template <kreg_type Type>
KREG_DEVICE float load_float(const void* data, int64_t offset) {
  return Packed<Type, 1>::load(data, offset)[0];
}

// Whether 0 <= index < size.
KREG_DEVICE bool within(int index, int size) { return static_cast<uint32_t>(index) < static_cast<uint32_t>(size); }

// Every lane gets the totals.
template <int N>
KREG_DEVICE void add_across_warp(float (&sums)[N]) {
#pragma unroll 1
  for (int distance = 1; distance < warp_size; distance *= 2) {
#pragma unroll
    for (float& sum : sums) sum += __shfl_xor_sync(all_lanes, sum, distance);
  }
}

// The block reads `count` neighbouring elements, several at a time, and calls `use(index, bits)` for each.
template <kreg_type Type, int Batch = 8, class Use>
KREG_DEVICE void for_each_element(const void* data, int64_t offset, int count, Use use) {
  const auto* elements = static_cast<const Element<Type>*>(data) + offset;
  const int threads = blockDim.x;
  // Each later round would wait for memory again.
  constexpr int sector_elements = sector_bytes / element_bytes(Type);
  const int later = Batch * threads + threadIdx.x * sector_elements;
  if (later < count) prefetch_to_l2(elements + later);
#pragma unroll 1
  for (int first = threadIdx.x; first < count; first += Batch * threads) {
    uint32_t bits[Batch];
#pragma unroll
    for (int i = 0; i < Batch; ++i) bits[i] = elements[static_cast<uint32_t>(min(first + i * threads, count - 1))];
#pragma unroll
    for (int i = 0; i < Batch; ++i) {
      if (first + i * threads < count) use(first + i * threads, bits[i]);
    }
  }
}

}  // namespace kreg::dwconv
