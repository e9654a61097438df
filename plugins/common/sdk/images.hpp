// Hands a plugin's embedded device code to the driver.
#pragma once

#include "common/sdk/table.hpp"

struct CUkern_st;

namespace kreg {

// Of the CUDA that the driver supports, as CUDA_VERSION counts it.
int driver_version();

// Puts the kernel's code on the GPU, where it stays for the life of the process.
CUkern_st* load_kernel(const Kernel& kernel, int ordinal);

}  // namespace kreg
