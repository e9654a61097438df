// Moves a thread's units of one operand into shared memory: by cp.async, or by way of registers.
#pragma once

#include "common/device/ptx/convert.cuh"
#include "common/device/ptx/ptx.cuh"
#include "common/device/stages/operand.hpp"

namespace kreg {

// Where a unit comes from. One that does not exist arrives as zeros, and its address may be anything.
struct Source {
  const void* address;
  uint32_t exists;  // unless 0, so that a bit of a mask needs no shift
};

// The cell of a gathered tile that holds a narrow element: an f32, or an s32.
template <kreg_type Type>
KREG_DEVICE uint32_t widened(uint32_t bits) {
  if constexpr (is_integer(Type)) {
    return to_integer(bits, kreg_type_bits(Type), is_signed_integer(Type));
  } else {
    return __float_as_uint(to_float<Type>(bits));
  }
}

// Only whole 16-byte copies can bypass L1. Narrower ones gain from it, since their neighbours follow.
template <int Bytes>
KREG_DEVICE void copy_async(uint32_t to, Source from) {
  if constexpr (Bytes == 16) {
    asm volatile(
        "{ .reg .pred absent; setp.eq.u32 absent, %2, 0; cp.async.cg.shared.global.L2::128B [%0], [%1], 16, absent; "
        "}" ::"r"(to),
        "l"(from.address), "r"(from.exists));
  } else {
    asm volatile(
        "{ .reg .pred absent; setp.eq.u32 absent, %2, 0; cp.async.ca.shared.global.L2::128B [%0], [%1], %3, absent; "
        "}" ::"r"(to),
        "l"(from.address), "r"(from.exists), "n"(Bytes));
  }
}

template <StagedOperand Operand, bool Async>
class Copies {
 public:
  static_assert(Operand.valid());

  KREG_DEVICE explicit Copies(Spot first_unit) : offset_(StagedOperand(Operand).offset(first_unit)) {}

  // Starts one of `shares` shares of the copies into `tile`.
  template <class Reader>
  KREG_DEVICE void start(Reader& reader, uint32_t tile, int share, int shares) {
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
      if (pass * shares / passes != share) continue;
      const Source source = reader.source(pass);
      if constexpr (Async) {
        copy_async<Operand.unit_bytes>(address(tile, pass), source);
      } else {
        held_[pass] = {};
        if (source.exists) held_[pass] = __ldca(static_cast<const Unit*>(source.address));
      }
    }
  }

  // Stores what waits in registers.
  template <class Reader>
  KREG_DEVICE void deposit(const Reader& reader, uint32_t tile) const {
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
      if constexpr (widens) {
        shared_at<uint32_t>(address(tile, pass)) = reader.widen(held_[pass]);
      } else {
        shared_at<Unit>(address(tile, pass)) = held_[pass];
      }
    }
  }

  // All of it at once, with nothing left waiting.
  template <class Reader>
  KREG_DEVICE void copy_step(Reader& reader, uint32_t tile) {
    start(reader, tile, 0, 1);
    deposit(reader, tile);
    reader.advance();
  }

 private:
  static constexpr int passes = Operand.passes();
  static constexpr bool widens = Operand.widens();
  using Unit = std::conditional_t<Operand.unit_bytes == 16, uint4, Unsigned<Operand.unit_bytes * 8>>;

  KREG_DEVICE uint32_t address(uint32_t tile, int pass) const {
    constexpr StagedOperand operand = Operand;
    return tile + operand.moved(offset_, operand.pass_offset(pass));
  }

  uint32_t offset_;
  Unit held_[Async ? 1 : passes];
};

}  // namespace kreg
