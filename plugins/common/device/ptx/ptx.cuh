// Instructions that every architecture has, or can do without.
#pragma once

#include <type_traits>
#include <utility>

#include "common/arithmetic.hpp"

namespace kreg {

inline constexpr unsigned all_lanes = 0xffffffffU;

KREG_DEVICE int lane_index() { return static_cast<int>(threadIdx.x % warp_size); }

// Broadcast, so that the compiler knows it to be uniform and may keep what follows from it in uniform registers.
KREG_DEVICE int uniform(int value) { return __shfl_sync(all_lanes, value, 0); }

// From the lane that has this one's place in that quad. Keeping the low bits of the lane spares a register for each
// quad.
KREG_DEVICE uint32_t from_quad(uint32_t value, int quad) {
  uint32_t fetched;
  asm volatile("shfl.sync.idx.b32 %0, %1, %2, 0x31f, 0xffffffff;" : "=r"(fetched) : "r"(value), "r"(quad * 4));
  return fetched;
}

KREG_DEVICE int warp_index() { return uniform(static_cast<int>(threadIdx.x / warp_size)); }

// A dependent launch starts while the previous kernel still runs. This waits for that kernel's writes, and then lets
// the next kernel start in the same way.
KREG_DEVICE void wait_for_prior_grid() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Unlike a return, which may jump to an exit that lies far off.
KREG_DEVICE void exit_thread() { asm volatile("exit;"); }

// Shared memory goes by its 32-bit address, which the asynchronous instructions want and swizzles can XOR.
KREG_DEVICE uint32_t dynamic_shared_address() {
  extern __shared__ __align__(1024) unsigned char dynamic_shared[];
  return static_cast<uint32_t>(__cvta_generic_to_shared(dynamic_shared));
}

template <class T>
KREG_DEVICE T& shared_at(uint32_t address) {
  return *static_cast<T*>(__cvta_shared_to_generic(address));
}

// The XOR swizzle of TMA and wgmma for rows of 32, 64 or 128 bytes: eight rows' 16-byte units land in different banks.
template <int RowBytes>
KREG_DEVICE constexpr uint32_t swizzled(uint32_t offset) {
  static_assert(RowBytes == 32 || RowBytes == 64 || RowBytes == 128);
  return offset ^ (offset >> 3 & (RowBytes - 16));
}

// Closes a group of cp.async copies. Before sm_80, this and the next do nothing.
KREG_DEVICE void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all but this thread's last `Pending` groups.
template <int Pending>
KREG_DEVICE void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}

// N values that move as one access, or as several of 16 bytes.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector {
  T values[N];

  KREG_DEVICE T& operator[](int index) { return values[index]; }
  KREG_DEVICE const T& operator[](int index) const { return values[index]; }
};

// The narrowest unsigned type of at least so many bits.
template <int Bits>
using Unsigned =
    std::conditional_t<(Bits > 32), uint64_t,
                       std::conditional_t<(Bits > 16), uint32_t, std::conditional_t<(Bits > 8), uint16_t, uint8_t>>>;

// Registers have no run-time index. This branches to one unrolled copy of `body`, which sees the index as a constant.
// Some copy always runs, so that what `body` assigns is not live before the call.
template <int End, int Begin = 0, class Body>
KREG_DEVICE void with_constant(int index, Body body) {
  if constexpr (End - Begin == 1) {
    asm volatile("");  // keeps the branch from becoming a select for every register
    body(Begin);
  } else if constexpr (End - Begin > 1) {
    constexpr int middle = (Begin + End) / 2;
    if (index < middle) {
      with_constant<middle, Begin>(index, body);
    } else {
      with_constant<End, middle>(index, body);
    }
  }
}

// Keeps the compiler from putting off a value's arithmetic, or repeating it, where the value is used.
template <class T>
KREG_DEVICE T settled(T value) {
  uint32_t words[sizeof(T) / 4];
  memcpy(words, &value, sizeof words);
#pragma unroll
  for (uint32_t& word : words) asm volatile("" : "+r"(word));
  memcpy(&value, words, sizeof words);
  return value;
}

// Four matrices of 8 rows by 16 bytes. Each lane gives the address of one row.
template <bool Transposed>
KREG_DEVICE Vector<uint32_t, 4> load_matrices(uint32_t row_address) {
  Vector<uint32_t, 4> words;
#define KREG_LDMATRIX(suffix)                                                            \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" suffix ".shared.b16 {%0,%1,%2,%3}, [%4];" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])          \
               : "r"(row_address)                                                        \
               : "memory")
  if constexpr (Transposed) {
    KREG_LDMATRIX(".trans");
  } else {
    KREG_LDMATRIX("");
  }
#undef KREG_LDMATRIX
  return words;
}

// A zero that takes its register only from here on. A plain one would move up ahead of the branches that lead here.
KREG_DEVICE uint32_t fresh_zero() {
  uint32_t zero;
  asm volatile("mov.b32 %0, 0;" : "=r"(zero));
  return zero;
}

// The same for the lane's index. From a plain one, the compiler works out dozens of addresses ahead of an epilogue's
// loop, for which only wgmma's warps have the registers.
KREG_DEVICE int fresh_lane_index() {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  return lane_index();
#else
  uint32_t thread;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
  return static_cast<int>(thread % warp_size);
#endif
}

template <class To, class From>
KREG_DEVICE To bits_as(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// A predicated store to global memory. Left to itself, the compiler branches around a store and what feeds it, and so
// exposes the latency of each in turn.
template <class T>
KREG_DEVICE void store_if(bool condition, void* address, T value) {
  if constexpr (std::is_same_v<T, uint2>) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v2.b32 [%1], {%2, %3}; }" ::"r"(int{condition}),
                 "l"(address), "r"(value.x), "r"(value.y));
  } else if constexpr (std::is_same_v<T, uint4>) {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v4.b32 [%1], {%2, %3, %4, %5}; }" ::"r"(int{condition}),
        "l"(address), "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w));
  } else {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.b%3 [%1], %2; }" ::"r"(int{condition}),
                 "l"(address), "r"(uint32_t{value}), "n"(sizeof(T) * 8));
  }
}

// The same for a float or a double in shared memory.
template <class T>
KREG_DEVICE void store_shared_if(bool condition, uint32_t address, T value) {
  if constexpr (std::is_same_v<T, float>) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.shared.f32 [%1], %2; }" ::"r"(int{condition}),
                 "r"(address), "f"(value)
                 : "memory");
  } else {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.shared.f64 [%1], %2; }" ::"r"(int{condition}),
                 "r"(address), "d"(value)
                 : "memory");
  }
}

// The same for a copy of 16 bytes into shared memory, as part of the next group. Before sm_80 it is done on return.
KREG_DEVICE void copy_unit_if(bool condition, uint32_t to, uintptr_t from) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %0, 0; @p cp.async.cg.shared.global [%1], [%2], 16; }" ::"r"(int{condition}),
      "r"(to), "l"(from)
      : "memory");
#else
  if (condition) shared_at<uint4>(to) = *reinterpret_cast<const uint4*>(from);
#endif
}

// The same for a load of up to 32 bits, which otherwise gives 0.
template <int Bits>
KREG_DEVICE uint32_t load_if(bool condition, const void* address) {
  uint32_t value = 0;
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; @p ld.global.u%3 %0, [%2]; }"
               : "+r"(value)
               : "r"(int{condition}), "l"(address), "n"(Bits));
  return value;
}

KREG_DEVICE void prefetch_to_l2(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

KREG_DEVICE int load_acquire(const int* address) {
  int value;
  asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(value) : "l"(address) : "memory");
  return value;
}

KREG_DEVICE uint64_t load_acquire(const uint64_t* address) {
  uint64_t value;
  asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(address) : "memory");
  return value;
}

// Makes the relaxed accesses before it acquire, and those after it release. Unlike __threadfence(), it joins no total
// order, which is slower.
KREG_DEVICE void fence_device() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }

KREG_DEVICE void store_release(int* address, int value) {
  asm volatile("st.release.gpu.global.s32 [%0], %1;" ::"l"(address), "r"(value) : "memory");
}

}  // namespace kreg
