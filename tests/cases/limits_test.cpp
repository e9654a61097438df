// Problems at the edges of what is valid. Inputs are all ones unless a case sets them.
#include <array>
#include <map>

#include "trial.hpp"

namespace kreg::test {
namespace {

ON_EACH_DEVICE("the column sums of no rows are zeros, in a graph too") {
  constexpr size_t bytes = 8 * sizeof(float);
  harness::Machine& machine = *rig.machine;
  const harness::Memory sums = machine.allocate(harness::Side::device, bytes);
  const harness::Memory seen = machine.allocate(harness::Side::host, bytes);
  const Problem no_rows{.m = 0, .n = 3, .k = 5, .batch = 2, .column_sums = 1};
  const harness::Work run = [&] {
    rig.registry.gemm(no_rows, rig.device, {.column_sums = sums.get()}, {}, machine.stream());
  };
  for (const harness::Work& work : {run, machine.record(run)}) {
    machine.fill(sums.get(), std::byte{1}, bytes);
    work();
    machine.copy(seen.get(), sums.get(), bytes);
    machine.synchronize();
    for (size_t i = 0; i < bytes; ++i) CHECK(std::to_integer<int>(seen.get()[i]) == (i < 6 * sizeof(float) ? 0 : 1));
  }
}

// How many products meet in each element of the output, along one axis and in one channel.
std::map<int64_t, int> terms_along(const Problem& conv, int axis) {
  std::map<int64_t, int> terms;
  for (int64_t y = 0; y < kreg_output_size(&conv, axis); ++y) {
    for (int64_t tap = 0; tap < conv.filter[axis]; ++tap) {
      const int64_t x = y * conv.stride[axis] - conv.pad[axis] + tap * conv.dilation[axis];
      if (x >= 0 && x < conv.size[axis]) ++terms[std::array{y, x, tap}.at(conv.pass)];
    }
  }
  return terms;
}

void expect_terms(Trial& trial) {
  const Problem& conv = trial.problem();
  trial.expect([&](At at) {
    int64_t terms = std::array{conv.c / conv.groups, conv.k / conv.groups, conv.n}.at(conv.pass);
    for (int axis = 0; axis < conv.axes; ++axis) terms *= terms_along(conv, axis)[at[2 + axis]];
    return static_cast<double>(terms);
  });
}

// On a GPU, `conv` declines a reach of 2^29 and `dwconv` one of 2^30. The last length is the core's own limit.
ON_EACH_DEVICE("the longest strides, padding and dilations give the right sums") {
  for (const int64_t length : {(1 << 28) - 1, (1 << 29) - 8, INT32_MAX}) {
    for (std::string shape :
         {"size=3,9 filter=2,2 stride=1,L pad=0,L", "size=3,9 filter=3,2 stride=2,L pad=L,L dilation=L,1",
          "size=5,4 filter=2,3 stride=L,L pad=L,1 dilation=L,1",
          "size=4,3,4 filter=2,3,1 stride=L,2,L pad=0,L,L dilation=1,L,L"}) {
      for (size_t at = 0; (at = shape.find('L')) != std::string::npos;) shape.replace(at, 1, std::to_string(length));
      for (const char* channels : {"op=conv c=16 k=8 ", "op=dwconv c=3 "}) {
        for_each_trial(rig, channels + shape + " n=2 pass=fprop,dgrad,wgrad layout=nchw,nhwc type=f16,f32",
                       expect_terms);
      }
    }
  }
}

}  // namespace
}  // namespace kreg::test
