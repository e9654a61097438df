#include "harness/cuda_driver.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <kreg/kreg.hpp>
#include <string>

#include "harness/machine.hpp"

namespace kreg::harness::cuda {
namespace {

// Illegal addresses and instructions, traps and their like: cuda.h says of each that the context is lost.
bool is_sticky(Result result) {
  constexpr std::array sticky{226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911};
  return std::find(sticky.begin(), sticky.end(), result) != sticky.end();
}

}  // namespace

void* symbol(const char* name) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw Error(KREG_NO_DEVICE, "the CUDA driver, libcuda.so.1, cannot be opened");
  void* address = dlsym(library, name);
  if (address == nullptr) throw Error(KREG_NO_DEVICE, std::string("the CUDA driver is too old: it lacks ") + name);
  return address;
}

void fail(const char* name, Result result) {
  const char* error = nullptr;
  driver().error_name.unchecked(result, &error);
  const std::string what = error != nullptr ? error : "error " + std::to_string(result);
  if (is_sticky(result)) throw DeviceFault(what);
  throw Error(result == out_of_memory ? KREG_OUT_OF_MEMORY : KREG_DEVICE_ERROR, std::string(name) + ": " + what);
}

const Driver& driver() {
  static const Driver functions;
  return functions;
}

}  // namespace kreg::harness::cuda
