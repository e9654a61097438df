// The widest vector of the level being compiled. Only this file and codec.hpp know an instruction set.
#pragma once

#if KREG_X86_LEVEL >= 3
#include <immintrin.h>
#endif

#include <cstdint>
#include <cstring>
#include <utility>

// A sanitizer's checks take minutes to compile once they are multiplied out.
#ifdef __SANITIZE_ADDRESS__
#define KREG_ALWAYS_INLINE inline
#define KREG_UNROLL
#else
#define KREG_ALWAYS_INLINE [[gnu::always_inline]] inline
#define KREG_UNROLL _Pragma("GCC unroll 32")
#endif

namespace kreg::cpu {
inline namespace KREG_HOST_LEVEL {

#if KREG_X86_LEVEL == 4
inline constexpr int vector_bytes = 64;
#elif KREG_X86_LEVEL == 3
inline constexpr int vector_bytes = 32;
#else
inline constexpr int vector_bytes = 16;
#endif

template <class T, int count>
struct VectorType {
  typedef T Type __attribute__((vector_size(count * sizeof(T))));
};

template <class T>
inline constexpr int lanes = vector_bytes / sizeof(T);

template <class T, int count = lanes<T>>
using Vector = typename VectorType<T, count>::Type;

using Floats = Vector<float>;
using Ints = Vector<int32_t>;
using Words = Vector<uint32_t>;

template <class To, class From>
KREG_ALWAYS_INLINE To bits_as(From from) {
  return __builtin_bit_cast(To, from);
}

template <class T>
KREG_ALWAYS_INLINE Vector<T> splat(T value) {
  return value - Vector<T>{};  // adding to zero would cost an instruction, since it loses the sign of -0
}

template <class T, int count = lanes<T>>
KREG_ALWAYS_INLINE Vector<T, count> load(const T* from) {
  Vector<T, count> vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class T, class V>
KREG_ALWAYS_INLINE void store(T* to, V vector) {
  std::memcpy(to, &vector, sizeof vector);
}

#if KREG_X86_LEVEL == 4
KREG_ALWAYS_INLINE uint64_t first_bytes(size_t bytes) { return _bzhi_u64(~uint64_t{0}, bytes); }
#elif KREG_X86_LEVEL == 3
KREG_ALWAYS_INLINE __m256i first_bytes(size_t bytes) {
  return bits_as<__m256i>(Ints{0, 4, 8, 12, 16, 20, 24, 28} < static_cast<int32_t>(bytes));
}
#endif

// Touches only the first `wanted` elements. The other lanes are zeros.
template <class T, int count = lanes<T>>
KREG_ALWAYS_INLINE Vector<T, count> load_first(const T* from, int64_t wanted) {
  Vector<T, count> vector{};
  const size_t bytes = wanted * sizeof(T);
#if KREG_X86_LEVEL == 4
  const __m512i loaded = _mm512_maskz_loadu_epi8(first_bytes(bytes), from);
  std::memcpy(&vector, &loaded, sizeof vector);
#else
#if KREG_X86_LEVEL >= 3
  if constexpr (sizeof vector == vector_bytes) {
    return bits_as<Vector<T, count>>(_mm256_maskload_epi32(reinterpret_cast<const int*>(from), first_bytes(bytes)));
  }
#endif
  std::memcpy(&vector, from, bytes);
#endif
  return vector;
}

template <class T, class V>
KREG_ALWAYS_INLINE void store_first(T* to, V vector, int64_t wanted) {
  const size_t bytes = wanted * sizeof(T);
#if KREG_X86_LEVEL == 4
  if constexpr (sizeof vector == 64) _mm512_mask_storeu_epi8(to, first_bytes(bytes), bits_as<__m512i>(vector));
  if constexpr (sizeof vector == 32) _mm256_mask_storeu_epi8(to, first_bytes(bytes), bits_as<__m256i>(vector));
  if constexpr (sizeof vector == 16) _mm_mask_storeu_epi8(to, first_bytes(bytes), bits_as<__m128i>(vector));
#else
  // AVX2's masked store is microcoded on AMD's processors.
  KREG_UNROLL
  for (size_t lane = 0; lane < sizeof vector / sizeof(T); ++lane) {
    if (lane * sizeof(T) < bytes) to[lane] = vector[lane];
  }
#endif
}

// The same four floats in every 16 bytes.
KREG_ALWAYS_INLINE Floats repeat_quad(const float* from) {
#if KREG_X86_LEVEL == 4
  return _mm512_maskz_broadcast_f32x4(-1, _mm_loadu_ps(from));
#elif KREG_X86_LEVEL == 3
  return _mm256_broadcast_ps(reinterpret_cast<const __m128*>(from));
#else
  return load(from);
#endif
}

// Each lane's entry in a table of 16, by the lane's lowest four bits.
KREG_ALWAYS_INLINE Floats look_up(const float* table, Words index) {
#if KREG_X86_LEVEL == 4
  return _mm512_maskz_permutexvar_ps(-1, __m512i(index), load(table));
#elif KREG_X86_LEVEL == 3
  return _mm256_blendv_ps(_mm256_permutevar8x32_ps(load(table), __m256i(index)),
                          _mm256_permutevar8x32_ps(load(table + 8), __m256i(index)), Floats(index << 28));
#else
  return Floats{table[index[0] & 15], table[index[1] & 15], table[index[2] & 15], table[index[3] & 15]};
#endif
}

KREG_ALWAYS_INLINE bool is_zero(Words bits) {
#if KREG_X86_LEVEL == 4
  return _mm512_test_epi32_mask(__m512i(bits), __m512i(bits)) == 0;
#elif KREG_X86_LEVEL == 3
  return _mm256_testz_si256(__m256i(bits), __m256i(bits)) != 0;
#else
  const auto halves = Vector<uint64_t>(bits);
  return (halves[0] | halves[1]) == 0;
#endif
}

// Lane i of the result is lane pick(i) of `first` and `second` set end to end.
template <class T, auto pick, size_t... lane>
KREG_ALWAYS_INLINE Vector<T> shuffle(Vector<T> first, Vector<T> second, std::index_sequence<lane...> /*lanes*/) {
#ifdef __clang__
  return __builtin_shufflevector(first, second, pick(lane)...);
#else
  return __builtin_shuffle(first, second, decltype(first < second){pick(lane)...});
#endif
}

template <int distance>
constexpr int partner(int lane) {
  return lane ^ distance;
}

template <class T, int distance = lanes<T> / 2>
KREG_ALWAYS_INLINE T sum_of_lanes(Vector<T> vector) {
  if constexpr (distance == 0) {
    return vector[0];
  } else {
    constexpr std::make_index_sequence<lanes<T>> all;
    return sum_of_lanes<T, distance / 2>(vector + shuffle<T, partner<distance>>(vector, vector, all));
  }
}

// Shuffles within 16 bytes are the cheap ones.
template <class T>
inline constexpr int lanes_per_quad = 16 / sizeof(T);

template <class T, int half>
constexpr int interleaved(int lane) {
  constexpr int quad = lanes_per_quad<T>;
  return lane / quad * quad + half * quad / 2 + lane % quad / 2 + lane % 2 * lanes<T>;
}

template <class T, int distance, int half>
constexpr int exchanged(int lane) {
  return (lane & ~distance) + half * distance + ((lane & distance) != 0 ? lanes<T> : 0);
}

template <class T, int distance = lanes_per_quad<T>>
KREG_ALWAYS_INLINE void exchange_quads(Vector<T> (&rows)[lanes<T>]) {
  if constexpr (distance < lanes<T>) {
    constexpr std::make_index_sequence<lanes<T>> all;
    KREG_UNROLL
    for (int i = 0; i < lanes<T>; ++i) {
      if ((i & distance) != 0) continue;
      const Vector<T> upper = rows[i];
      rows[i] = shuffle<T, exchanged<T, distance, 0>>(upper, rows[i | distance], all);
      rows[i | distance] = shuffle<T, exchanged<T, distance, 1>>(upper, rows[i | distance], all);
    }
    exchange_quads<T, 2 * distance>(rows);
  }
}

// Transposes each square of 16 bytes a side.
template <class T, size_t count>
KREG_ALWAYS_INLINE void transpose_quads(Vector<T> (&rows)[count]) {
  constexpr int quad = lanes_per_quad<T>;
  constexpr std::make_index_sequence<lanes<T>> all;
  KREG_UNROLL
  for (int round = 0; round < quad / 2; ++round) {
    Vector<T> mixed[count];
    KREG_UNROLL
    for (size_t i = 0; i < count; i += 2) {
      const size_t upper = i / quad * quad + i % quad / 2;
      mixed[i] = shuffle<T, interleaved<T, 0>>(rows[upper], rows[upper + quad / 2], all);
      mixed[i + 1] = shuffle<T, interleaved<T, 1>>(rows[upper], rows[upper + quad / 2], all);
    }
    KREG_UNROLL
    for (size_t i = 0; i < count; ++i) rows[i] = mixed[i];
  }
}

// Transposes a square, one vector wide.
template <class T>
[[gnu::noinline]] void transpose(T* to, int64_t to_pitch, const T* from, int64_t from_pitch) {
  Vector<T> rows[lanes<T>];
  KREG_UNROLL
  for (int i = 0; i < lanes<T>; ++i) rows[i] = load(from + i * from_pitch);
  transpose_quads<T>(rows);
  exchange_quads<T>(rows);
  KREG_UNROLL
  for (int i = 0; i < lanes<T>; ++i) store(to + i * to_pitch, rows[i]);
}

}  // namespace KREG_HOST_LEVEL
}  // namespace kreg::cpu
