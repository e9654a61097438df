// Measured times, and the file that keeps them: see docs/costs.md.
#pragma once

#include <kreg/kreg.hpp>

namespace kreg::fitting {

struct Timing {
  std::string kernel;
  int64_t variant;
  double us;
};

// The measured candidates of one problem.
struct Sample {
  Sample(const std::string& words, const kreg_device& device);

  [[nodiscard]] const Problem& problem() const { return *workload[0].problem; }
  // A quarter of all problems are never fitted to, so that a fit can be judged by them.
  [[nodiscard]] bool is_held_out() const;

  Workload workload;
  std::string words;
  kreg_device device;
  std::vector<Timing> timings;
};

std::vector<Sample> read_times(const std::string& path);
// The samples are of this device. It replaces a file of times, but no other kind.
void write_times(const std::string& path, const kreg_device& device, const std::vector<Sample>& samples);

}  // namespace kreg::fitting
