// The main of every test program. Cases in TEST_SUITE("gpu") run only where there is a GPU.
#define DOCTEST_CONFIG_IMPLEMENT
#include <dlfcn.h>
#include <doctest/doctest.h>

#include <algorithm>
#include <iostream>
#include <string_view>
#include <vector>

namespace {

constexpr int exit_skipped = 77;

// Asks the driver itself, so that a fault in kreg cannot turn failures into skips.
bool gpu_present() {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (driver == nullptr) return false;
  const auto init = reinterpret_cast<int (*)(unsigned)>(dlsym(driver, "cuInit"));
  const auto get_count = reinterpret_cast<int (*)(int*)>(dlsym(driver, "cuDeviceGetCount"));
  int count = 0;
  return init != nullptr && get_count != nullptr && init(0) == 0 && get_count(&count) == 0 && count > 0;
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string_view> arguments(argv, argv + argc);
  const auto given = [&](std::string_view flag) { return std::count(arguments.begin(), arguments.end(), flag) != 0; };

  doctest::Context context(argc, argv);
  if (!given("--test-suite-exclude=gpu") && !gpu_present()) {
    std::cout << "No GPU: the gpu suite is skipped.\n";
    if (given("--test-suite=gpu") || given("-ts=gpu")) return exit_skipped;
    context.addFilter("test-suite-exclude", "gpu");
  }
  return context.run();
}
