// Hopper's transaction barriers, clusters and tensor copies (TMA).
#pragma once

#include "common/device/ptx/ptx.cuh"
#include "common/tensor_map.hpp"

namespace kreg {

// True in one lane. The compiler knows that, and issues the tensor copies under it without a loop over lanes.
KREG_DEVICE bool elect_one() {
  uint32_t elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}

template <int Registers>
KREG_DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}

template <int Registers>
KREG_DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

// ---- Clusters ----

// The same shared address in another block of the cluster.
KREG_DEVICE uint32_t in_block(uint32_t address, int rank) {
  uint32_t remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address), "r"(rank));
  return remote;
}

// Waits for every thread of the cluster that has not exited. It orders no memory, which would take a slow fence.
KREG_DEVICE void meet_cluster() { asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory"); }

// ---- Barriers ----

// Among `Threads`, some warps open the gate for the others. They must not do so again before those have passed.
template <int Threads>
struct Gate {
  int number = 0;

  KREG_DEVICE void open() const { asm volatile("bar.arrive %0, %1;" ::"r"(1 + number), "n"(Threads) : "memory"); }
  KREG_DEVICE void pass() const { asm volatile("bar.sync %0, %1;" ::"r"(1 + number), "n"(Threads) : "memory"); }
};

struct Barrier {
  static constexpr int bytes = 8;
  uint32_t address;

  KREG_DEVICE void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals));
  }

  // The barrier may be another block's.
  KREG_DEVICE void arrive() const {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address) : "memory");
  }

  KREG_DEVICE void arrive_expecting(int copied_bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(copied_bytes) : "memory");
  }

  // Holds the current phase open until this thread's cp.async copies so far have landed.
  KREG_DEVICE void expect_copies() const {
    asm volatile("cp.async.mbarrier.arrive.shared::cta.b64 [%0];" ::"r"(address) : "memory");
  }

  KREG_DEVICE void wait(uint32_t parity) const {
    asm volatile(
        "{ .reg .pred done;\n"
        "retry: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra retry; }" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

// Writes to another block's shared memory, and counts the bytes on a barrier there.
KREG_DEVICE void send_to_block(uint32_t remote, uint4 value, Barrier arrived) {
  asm volatile(
      "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(remote),
      "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w), "r"(arrived.address)
      : "memory");
}

KREG_DEVICE void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

// ---- Tensor copies ----

// A box's first element in a four-axis tensor map, innermost axis first.
struct BoxOrigin {
  int x, y, z, w;
};

KREG_DEVICE void prefetch_tensor_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

KREG_DEVICE void load_box(uint32_t to, const TensorMap& map, BoxOrigin at, Barrier full) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, %6}], "
      "[%2];" ::"r"(to),
      "l"(&map), "r"(full.address), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w)
      : "memory");
}

// For data that nothing reads again: its lines are the first to leave L2. load_box() takes no policy instead, since an
// explicit evict_normal is slower than none.
KREG_DEVICE void stream_box(uint32_t to, const TensorMap& map, BoxOrigin at, Barrier full) {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%3, %4, %5, %6}], [%2], %7;" ::"r"(to),
      "l"(&map), "r"(full.address), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "l"(policy)
      : "memory");
}

// Writes the box, and signals the barrier, at the same addresses in both blocks of a pair.
KREG_DEVICE void load_box_for_pair(uint32_t to, const TensorMap& map, BoxOrigin at, Barrier full) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1, {%3, %4, %5, %6}], [%2], %7;" ::"r"(to),
      "l"(&map), "r"(full.address), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "h"(uint16_t{0b11})
      : "memory");
}

// The first pixel of an im2col box, by the corner of its filter window, and which tap of the window to fetch.
struct WindowOrigin {
  int channel, w, h, d, image;
};
struct Tap {
  uint16_t w, h, d;
};

// Loads one tap's channels for consecutive windows, from a map of two spatial axes or of three.
KREG_DEVICE void load_windows(uint32_t to, const TensorMap& map, bool three_axes, WindowOrigin at, Tap tap,
                              Barrier full) {
  if (three_axes) {
    asm volatile(
        "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};" ::"r"(to),
        "l"(&map), "r"(full.address), "r"(at.channel), "r"(at.w), "r"(at.h), "r"(at.d), "r"(at.image), "h"(tap.w),
        "h"(tap.h), "h"(tap.d)
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(to),
        "l"(&map), "r"(full.address), "r"(at.channel), "r"(at.w), "r"(at.h), "r"(at.image), "h"(tap.w), "h"(tap.h)
        : "memory");
  }
}

// The same into both blocks of a pair.
KREG_DEVICE void load_windows_for_pair(uint32_t to, const TensorMap& map, bool three_axes, WindowOrigin at, Tap tap,
                                       Barrier full) {
  if (three_axes) {
    asm volatile(
        "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes.multicast::cluster"
        " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10}, %11;" ::"r"(to),
        "l"(&map), "r"(full.address), "r"(at.channel), "r"(at.w), "r"(at.h), "r"(at.d), "r"(at.image), "h"(tap.w),
        "h"(tap.h), "h"(tap.d), "h"(uint16_t{0b11})
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes.multicast::cluster"
        " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8}, %9;" ::"r"(to),
        "l"(&map), "r"(full.address), "r"(at.channel), "r"(at.w), "r"(at.h), "r"(at.image), "h"(tap.w), "h"(tap.h),
        "h"(uint16_t{0b11})
        : "memory");
  }
}

// Each thread that wrote shared memory calls this before a tensor copy or wgmma reads it.
KREG_DEVICE void publish_to_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

KREG_DEVICE void store_box(const TensorMap& map, BoxOrigin at, uint32_t from) {
  asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%2, %3, %4, %5}], [%1];" ::"l"(&map),
               "r"(from), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w)
               : "memory");
  asm volatile("cp.async.bulk.commit_group;");
}

// Waits until all but this thread's last `Pending` stores have read their shared memory.
template <int Pending>
KREG_DEVICE void wait_for_box_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

// Stores four 8 x 8 matrices of 16-bit elements in accumulator order; lane l names row l % 8 of matrix l / 8.
KREG_DEVICE void store_matrices(uint32_t row_address, uint32_t m0, uint32_t m1, uint32_t m2, uint32_t m3) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row_address), "r"(m0), "r"(m1),
               "r"(m2), "r"(m3)
               : "memory");
}

}  // namespace kreg
