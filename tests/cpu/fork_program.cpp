// A host that has used OpenMP forks, and only the child loads the plugin. That takes a process of its own.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <kreg/kreg.hpp>

namespace {

constexpr int side = 256;

bool sums_ones(const std::vector<float>& ones) {
  kreg::Device device = kreg::Device::cpu();
  device.processors = 2;
  std::vector<float> out(ones.size());
  kreg::Registry::open().gemm({.type = KREG_TYPE_F32, .m = side, .n = side, .k = side, .plugin = "cpu"}, device,
                              {.a = ones.data(), .b = ones.data(), .out = out.data()});
  return std::count(out.begin(), out.end(), side) == std::ssize(out);
}

}  // namespace

int main() {
  std::vector<float> ones(side * side);
#pragma omp parallel for num_threads(2)
  for (int i = 0; i < side * side; ++i) ones[i] = 1;

  if (fork() == 0) {
    alarm(60);
    _exit(sums_ones(ones) ? 0 : 1);
  }
  int status = -1;
  wait(&status);
  return status == 0 ? 0 : 1;
}
