// For the kernels that load their operands straight into the registers of mma.sync.
#pragma once

#include "common/device/ptx/ptx.cuh"

namespace kreg {

// A predicated load of two or four words by way of L1, which otherwise gives zeros.
template <int Count>
KREG_DEVICE Vector<uint32_t, Count> load_words_if(bool condition, const void* address) {
  Vector<uint32_t, Count> words{};
  if constexpr (Count == 2) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global.v2.b32 {%0, %1}, [%3]; }"
                 : "+r"(words[0]), "+r"(words[1])
                 : "r"(int{condition}), "l"(address));
  } else {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %4, 0; @p ld.global.v4.b32 {%0, %1, %2, %3}, [%5]; }"
                 : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3])
                 : "r"(int{condition}), "l"(address));
  }
  return words;
}

// The warp's words are a matrix of 8 x 8 elements of 16 bits, with a row in each quad.
KREG_DEVICE uint32_t transposed_matrix(uint32_t word) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(word));
  return word;
}

}  // namespace kreg
