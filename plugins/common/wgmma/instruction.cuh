// The wgmma instruction, for every type and width.
#pragma once

#include "common/device/ptx.cuh"
#include "common/wgmma/config.hpp"

namespace kreg {

// Orders this thread's earlier accesses to the sums before the wgmmas that follow.
KREG_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
KREG_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int Pending>
KREG_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// The compiler does not know that the sums arrive late. This keeps their uses behind the wait.
template <class Sum, int N>
KREG_DEVICE void pin(Sum (&sums)[N]) {
#pragma unroll
  for (Sum& sum : sums) {
    if constexpr (std::is_integral_v<Sum>) {
      asm volatile("" : "+r"(sum));
    } else {
      asm volatile("" : "+f"(sum));
    }
  }
}

// A shared address as descriptors hold it. In a cluster it carries the block's rank above the bits that they have room
// for. The broadcast lets the compiler derive a stage's descriptors in uniform registers, where wgmma reads them.
KREG_DEVICE uint32_t descriptor_address(uint32_t address) {
  return __shfl_sync(all_lanes, (address & 0x3ffff) >> 4, 0);
}

// Describes to wgmma the operand tile at a descriptor_address(), from row or column `first` on, at one instruction's
// depth.
template <OperandTile Operand>
KREG_DEVICE uint64_t describe(uint32_t address, int first, int atom_step) {
  static_assert(Operand.valid());
  constexpr uint64_t swizzle = Operand.line_bytes == 128 ? 1 : Operand.line_bytes == 64 ? 2 : 3;
  constexpr uint64_t eight_lines = 8 * Operand.line_bytes;
  constexpr uint32_t next_panel = Operand.k_major ? 0 : Operand.panel_bytes();

  int offset;
  if constexpr (Operand.k_major) {
    const int byte = atom_step * WgmmaConfig::atom_depth_bytes;
    offset = byte / Operand.line_bytes * Operand.panel_bytes() + byte % Operand.line_bytes + first * Operand.line_bytes;
  } else {
    offset = first / Operand.line_elements() * Operand.panel_bytes() + atom_step * 16 * Operand.line_bytes;
  }
  const uint32_t low = address + (offset >> 4) + (next_panel >> 4 << 16);
  return swizzle << 62 | eight_lines >> 4 << 32 | low;
}

// The instruction's text before and after its register operands.
template <WgmmaConfig Config>
struct WgmmaText {
  struct Text {
    char letters[80]{};
    int length = 0;

    constexpr Text& operator<<(const char* words) {
      while (*words != 0) letters[length++] = *words++;
      return *this;
    }
    constexpr Text& operator<<(int number) {
      if (number >= 10) *this << number / 10;
      letters[length++] = static_cast<char>('0' + number % 10);
      return *this;
    }
  };

  static constexpr const char* name(kreg_type type) {
    switch (type) {
      case KREG_TYPE_F16: return ".f16";
      case KREG_TYPE_BF16: return ".bf16";
      case KREG_TYPE_TF32: return ".tf32";
      case KREG_TYPE_E4M3: return ".e4m3";
      case KREG_TYPE_E5M2: return ".e5m2";
      case KREG_TYPE_S8: return ".s8";
      case KREG_TYPE_U8: return ".u8";
      default: return ".b1";
    }
  }

  static constexpr int bits = kreg_type_bits(Config.a_type);
  static constexpr bool integer = is_integer(Config.a_type);

  static constexpr Text opcode = Text{} << "wgmma.mma_async.sync.aligned.m64n" << Config.tile.n << "k"
                                        << WgmmaConfig::atom_depth_bytes * 8 / bits << (integer ? ".s32" : ".f32")
                                        << name(Config.a_type) << name(Config.b_type) << (bits == 1 ? ".and.popc" : "");
  // Float types take a sign for each operand, and 16-bit ones also a flag that transposes it.
  static constexpr Text modifiers = Text{} << (integer ? "" : ", 1, 1")
                                           << (bits != 16         ? ""
                                               : Config.a_k_major ? ", 0"
                                                                  : ", 1")
                                           << (bits != 16         ? ""
                                               : Config.b_k_major ? ", 0"
                                                                  : ", 1");
};

// The "C" constraint splices in a constant string, which has to be an array of its own.
template <auto Text, class = std::make_index_sequence<Text.length>>
struct Spliced;
template <auto Text, size_t... Index>
struct Spliced<Text, std::index_sequence<Index...>> {
  static constexpr char letters[] = {Text.letters[Index]..., ' ', 0};
};

// Inline PTX cannot loop over its operands, so each count of sums is spelled out.
#define KREG_BIND_4(as, i) as(sums[i]), as(sums[(i) + 1]), as(sums[(i) + 2]), as(sums[(i) + 3])
#define KREG_SUMS_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define KREG_SUMS_32 KREG_SUMS_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define KREG_SUMS_48 KREG_SUMS_32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define KREG_SUMS_64 KREG_SUMS_48 ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define KREG_SUMS_80 KREG_SUMS_64 ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"
#define KREG_SUMS_96 KREG_SUMS_80 ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define KREG_SUMS_112 \
  KREG_SUMS_96 ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111"
#define KREG_SUMS_128 \
  KREG_SUMS_112 ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define KREG_BIND_16(as) KREG_BIND_4(as, 0), KREG_BIND_4(as, 4), KREG_BIND_4(as, 8), KREG_BIND_4(as, 12)
#define KREG_BIND_32(as) \
  KREG_BIND_16(as), KREG_BIND_4(as, 16), KREG_BIND_4(as, 20), KREG_BIND_4(as, 24), KREG_BIND_4(as, 28)
#define KREG_BIND_48(as) \
  KREG_BIND_32(as), KREG_BIND_4(as, 32), KREG_BIND_4(as, 36), KREG_BIND_4(as, 40), KREG_BIND_4(as, 44)
#define KREG_BIND_64(as) \
  KREG_BIND_48(as), KREG_BIND_4(as, 48), KREG_BIND_4(as, 52), KREG_BIND_4(as, 56), KREG_BIND_4(as, 60)
#define KREG_BIND_80(as) \
  KREG_BIND_64(as), KREG_BIND_4(as, 64), KREG_BIND_4(as, 68), KREG_BIND_4(as, 72), KREG_BIND_4(as, 76)
#define KREG_BIND_96(as) \
  KREG_BIND_80(as), KREG_BIND_4(as, 80), KREG_BIND_4(as, 84), KREG_BIND_4(as, 88), KREG_BIND_4(as, 92)
#define KREG_BIND_112(as) \
  KREG_BIND_96(as), KREG_BIND_4(as, 96), KREG_BIND_4(as, 100), KREG_BIND_4(as, 104), KREG_BIND_4(as, 108)
#define KREG_BIND_128(as) \
  KREG_BIND_112(as), KREG_BIND_4(as, 112), KREG_BIND_4(as, 116), KREG_BIND_4(as, 120), KREG_BIND_4(as, 124)

#define KREG_WGMMA_AS(as, count, b_at, keep_at, opcode_at, modifiers_at)                                    \
  asm volatile("{ .reg .pred keep; setp.ne.b32 keep, %" #keep_at ", 0;\n%" #opcode_at "{" KREG_SUMS_##count \
               "}, %" #count ", %" #b_at ", keep %" #modifiers_at "; }"                                     \
               : KREG_BIND_##count(as)                                                                      \
               : "l"(a), "l"(b), "r"(int{accumulate}), "C"(Spliced<Text::opcode>::letters),                 \
                 "C"(Spliced<Text::modifiers>::letters))

#define KREG_WGMMA(count, ...)                   \
  if constexpr (N == (count) && Text::integer) { \
    KREG_WGMMA_AS("+r", count, __VA_ARGS__);     \
  } else if constexpr (N == (count)) {           \
    KREG_WGMMA_AS("+f", count, __VA_ARGS__);     \
  }

// Starts sums = a * b, plus the old sums if `accumulate`, for 64 rows and the tile's whole width.
template <WgmmaConfig Config, class Sum, int N>
KREG_DEVICE void wgmma(Sum (&sums)[N], uint64_t a, uint64_t b, bool accumulate) {
  static_assert(N == Config.tile.n / 2 && N % 16 == 0 && N <= 128);
  using Text = WgmmaText<Config>;
  KREG_WGMMA(16, 17, 18, 19, 20)
  KREG_WGMMA(32, 33, 34, 35, 36)
  KREG_WGMMA(48, 49, 50, 51, 52)
  KREG_WGMMA(64, 65, 66, 67, 68)
  KREG_WGMMA(80, 81, 82, 83, 84)
  KREG_WGMMA(96, 97, 98, 99, 100)
  KREG_WGMMA(112, 113, 114, 115, 116)
  KREG_WGMMA(128, 129, 130, 131, 132)
}

}  // namespace kreg
