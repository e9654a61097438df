// Puts the mock in the CUDA driver's place, for the whole of the program that includes this.
#pragma once

#include <dlfcn.h>

#include "fixtures/mock_driver.hpp"
#include "support/paths.hpp"

namespace kreg::test {

// Loaded before main, so that every later request for its soname finds it.
inline MockDriver& mock = *reinterpret_cast<decltype(&mock_driver)>(
    dlsym(dlopen((fixture_dir("core") / "libmock_driver.so").c_str(), RTLD_NOW), "mock_driver"))();

}  // namespace kreg::test
