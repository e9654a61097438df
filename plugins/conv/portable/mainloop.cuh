#pragma once

#include "common/device/pipeline/portable.cuh"

namespace kreg {

template <PortableConfig Config, class Loader>
using PortableMainloop = std::conditional_t<Config.instruction == Instruction::mma, MmaMainloop<Config, Loader>,
                                            SimtMainloop<Config, Loader>>;

// `base + count * Bytes` as one instruction, which the compiler would otherwise unfold into registers of its own.
template <int Bytes>
KREG_DEVICE const char* moved_by(const void* base, uint32_t count) {
  const char* address;
  asm("mad.wide.u32 %0, %1, %2, %3;" : "=l"(address) : "r"(count), "n"(Bytes), "l"(base));
  return address;
}

}  // namespace kreg
